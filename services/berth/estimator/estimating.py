"""`estimate`: the nodes with which the pending pods run, and every rollout and drain finishes.

The state at the end is planned first, all pods at once, since that packs best. But a rollout or a drain goes in steps,
and can stall on the way to a state that fits: a surge pod must run beside the old ones. So the steps are then rehearsed
with the planned nodes there, as `check` would, and each stall buys what its pods need.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from msgspec import Raw

from berth.controllers.disturbance import Disturbance
from berth.engine.placement.options import Options
from berth.estimator.answer import Estimate
from berth.estimator.catalog.prices import Rates
from berth.estimator.extender_verdicts import ExtenderFilters
from berth.estimator.goals import Goals
from berth.estimator.survey import no_groups_given, survey, uncounted_node_claims
from berth.estimator.vetting import Vetting
from berth.estimator.with_moves import with_moves
from berth.model.decision import Decision, Placed
from berth.model.pod import Pod
from berth.model.quantity import amounts
from berth.model.resource_claims import QUOTA_SUFFIX
from berth.questions.answers import EstimateAnswer, GroupIncrease, NewNode
from berth.questions.requests import EstimateRequest
from berth.questions.simulate import placements_of
from berth.questions.what_if import left_out, needs_controllers, rehearse, under_each_disturbance
from berth.questions.world import World


def estimate(world: World, request: EstimateRequest) -> EstimateAnswer:
    goals = Goals(
        limits=amounts(request.limits),
        prefer_priority=request.prefer_priority,
        seconds=request.solver_seconds,
        rates=Rates.parse(request.price) if request.price else None,
    )
    for resource in sorted(goals.limits):
        if resource in world.cluster.extended_resources.classes or resource.endswith(QUOTA_SUFFIX):
            world.warnings.append(f"the limit of {resource} does not count the devices of ResourceSlices")
    world.warnings += uncounted_node_claims(world.cluster)  # before a disturbance takes nodes away
    answer = under_each_disturbance(world, request, partial(_estimate, world, goals, scale_down=request.scale_down))
    answer.no_groups_given = no_groups_given(world.cluster)
    return answer


def _estimate(world: World, goals: Goals, disturbance: Disturbance, *, scale_down: bool) -> EstimateAnswer:
    with extender_filters(world) as extenders:
        with world.cluster.what_if():
            end = rehearse(world, disturbance, _as_if_all_ran) if needs_controllers(world, disturbance) else None
            pods = [placed.pod for placed in end.api.placed.values()] if end else world.pending
            planned = Estimate(world, goals, pods, extenders, groups_from_files(world))
            answer = planned.answer(scale_down=scale_down)
            if not (end and end.takes_steps):
                answer.unschedulable += left_out(world, end) if end else []
                if answer.scale_up and not end:
                    replan = partial(Estimate, world, goals, extenders=extenders, pools=planned.pools)
                    answer.with_moves = with_moves(world, answer, pods, replan)
                return answer
            assignments = planned.assignments()
        with world.cluster.what_if():
            return _Steps(world, goals, extenders, answer, assignments).answer(disturbance)


def _as_if_all_ran(pods: list[Pod]) -> list[Decision]:
    """It shows which pods the controllers would make, and which they would delete."""
    return [Placed(pod, "") for pod in pods]


class _Steps:
    def __init__(
        self,
        world: World,
        goals: Goals,
        extenders: ExtenderFilters | None,
        at_the_end: EstimateAnswer,
        assignments: Mapping[str, str],
    ) -> None:
        self._world, self._goals, self._extenders, self._at_the_end = world, goals, extenders, at_the_end
        self._pools = survey(world.engine, world.now, world.warnings, Vetting(groups_from_files(world)), goals.rates)
        # berth reserves planned nodes only for pods that wait already. The others go where the scheduler puts them.
        self._hints = {pod.uid: assignments[pod.uid] for pod in world.pending if pod.uid in assignments}
        self._added = Counter[str]()  # by group
        self._new_nodes: dict[str, NewNode] = {}
        self._beyond_help: dict[str, dict[str, str] | None] = {}  # by a pod's key: why no group helps it
        self._take(at_the_end)

    def answer(self, disturbance: Disturbance) -> EstimateAnswer:
        rehearsal = rehearse(self._world, disturbance, self._schedule, add_nodes=self._add_nodes)
        unschedulable = left_out(self._world, rehearsal)
        for entry in unschedulable:
            entry.groups = self._beyond_help.get(entry.pod)
        added = [(pool, self._added[pool.name]) for pool in self._pools if self._added[pool.name]]
        scale_up = [GroupIncrease(pool.name, count) for pool, count in added]
        scale_down = self._at_the_end.scale_down
        return EstimateAnswer(
            scale_up=scale_up,
            new_nodes=list(self._new_nodes.values()),
            placements=placements_of(rehearsal.placed()),
            unschedulable=unschedulable,
            price_per_hour=round(sum(pool.price * count for pool, count in added), 6),
            lower_bound=self._at_the_end.lower_bound,
            scale_down=[] if scale_down and scale_up != self._at_the_end.scale_up else scale_down,
        )

    def _schedule(self, pods: list[Pod]) -> list[Decision]:
        return self._plan(pods, self._hints)

    def _plan(self, pods: Sequence[Pod], hints: Mapping[str, str]) -> list[Decision]:
        world = self._world
        options = Options(extender_results=world.extender_results(pods), hints=hints, preempt=False)
        return world.engine.plan(pods, world.now, options)

    def _add_nodes(self, waiting: list[Pod]) -> list[Placed]:
        if all(pod.key in self._beyond_help for pod in waiting):
            return []
        planned = Estimate(self._world, self._goals, waiting, self._extenders, pools=self._pools)
        assignments, answer = planned.assignments(), planned.answer()
        self._beyond_help |= {entry.pod: entry.groups for entry in answer.unschedulable}
        self._take(answer)
        decisions = self._plan([pod for pod in waiting if pod.uid in assignments], assignments)
        return [decision for decision in decisions if isinstance(decision, Placed)]

    def _take(self, answer: EstimateAnswer) -> None:
        """Its nodes join. Those that were booting have joined already."""
        cluster, pools = self._world.cluster, {pool.name: pool for pool in self._pools}
        self._added.update({increase.group: increase.add for increase in answer.scale_up})
        for node in answer.new_nodes:
            self._new_nodes[node.name] = node
            if node.name not in cluster.nodes.rows:
                pools[node.group].join(cluster, node.name)
                pools[node.group].members += filter(None, [cluster.nodes.get(node.name)])


@contextlib.contextmanager
def extender_filters(world: World) -> Iterator[ExtenderFilters | None]:
    if not (world.call_extenders and world.config.extenders):
        yield None
        return
    from berth.estimator.extender_calls import ExtenderCalls  # aiohttp is slow to import
    from berth.extenders.payloads import pod_json

    async def manifest_of(pod: Pod) -> object:
        found = world.reader.found.get("Pod", {}).get(pod.key)
        return Raw(found.raw) if found and len(found.raw) else pod_json(pod)

    with ExtenderCalls(world.config.extenders, manifest_of, world.warnings) as extenders:
        yield extenders


def groups_from_files(world: World) -> set[str]:
    return {
        found.written.metadata.name
        for kind in ("NodeGroup", "MachineDeployment")
        for found in world.reader.found.get(kind, {}).values()
        if not found.existing
    }
