"""Cuts an answer down to the pods that -n and -l select. It was worked out for the whole cluster."""

from __future__ import annotations

from typing import TYPE_CHECKING

from berth.model.errors import suggestion
from berth.questions.answers import EstimateAnswer, RebalanceAnswer, SimulateAnswer

if TYPE_CHECKING:
    from berth.questions.world import World


def narrow_simulation(world: World, answer: SimulateAnswer) -> SimulateAnswer:
    if not world.scope.narrows:
        return answer
    selection = _Selection(world)
    for plan in (answer, *(answer.outages or ())):
        plan.placements = [placement for placement in plan.placements if placement.pod in selection]
        plan.unschedulable = [entry for entry in plan.unschedulable if entry.pod in selection]
        plan.preempted = [victim for victim in plan.preempted if victim.pod in selection or victim.by in selection]
    answer.warnings = [*(answer.warnings or ()), *selection.warnings]
    return answer


def narrow_estimate(world: World, answer: EstimateAnswer) -> EstimateAnswer:
    """The nodes stay as they are, since pods share them."""
    if not world.scope.narrows:
        return answer
    selection, placed = _Selection(world), len(answer.placements)
    for plan in (answer, *(answer.outages or ())):
        plan.placements = [placement for placement in plan.placements if placement.pod in selection]
        plan.unschedulable = [entry for entry in plan.unschedulable if entry.pod in selection]
        for drain in plan.scale_down or ():
            drain.moves = [move for move in drain.moves if move.pod in selection]
    answer.warnings = [*(answer.warnings or ()), *selection.warnings]
    if answer.scale_up and (others := placed - len(answer.placements)):
        answer.warnings.append(f"the nodes to add are for the whole cluster, with {others} pod(s) that are not shown")
    return answer


def narrow_rebalance(world: World, answer: RebalanceAnswer) -> RebalanceAnswer:
    if not world.scope.narrows:
        return answer
    selection = _Selection(world)
    answer.evictions = [
        eviction
        for eviction in answer.evictions
        if eviction.pod in selection or (eviction.for_pod and eviction.for_pod in selection)
    ]
    answer.reservations = [held for held in answer.reservations or () if held.pod in selection] or None
    answer.kept = [kept for kept in answer.kept if kept.pod in selection]
    answer.warnings = [*answer.warnings, *selection.warnings]
    return answer


def empty_scope_warnings(world: World) -> list[str]:
    """A misspelt namespace or label must not pass for a cluster without trouble."""
    return _Selection(world).warnings if world.scope.narrows else []


class _Selection:
    def __init__(self, world: World) -> None:
        self._world, self._scope, self._pods = world, world.scope, world.pods

    def __contains__(self, key: str) -> bool:
        if pod := self._pods.get(key):
            return self._scope.includes(pod)
        return self._scope.only_namespace in ("", key.partition("/")[0])  # better shown than hidden

    @property
    def warnings(self) -> list[str]:
        if any(self._world.pods_in_scope()):
            return []
        wanted, namespaces = self._scope.only_namespace, self._pods.by_namespace
        if wanted and wanted not in namespaces:
            return [f'there is no pod in the namespace "{wanted}"{suggestion(wanted, namespaces)}']
        return ["no pod matches the selector"]
