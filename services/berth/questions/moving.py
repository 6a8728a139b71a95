"""The moves that MakeRoomForPending would make, for the questions that only mention them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from berth.controllers.admission import BUILT_IN_PRIORITIES
from berth.engine.arrays import Mask
from berth.manifests.reader import Reader
from berth.model.decision import ExtenderResults
from berth.model.errors import BadInput
from berth.model.pod import Pod
from berth.model.selectors import parse_selector
from berth.model.strict import convert
from berth.moves.defragmenter import STEPS_FOR_A_PLAN, Defragmenter, Helped
from berth.moves.limits import Allowance
from berth.moves.movable import Permissions
from berth.moves.policy_schema import MakeRoomRules, PolicyJson, make_room_rules
from berth.questions.answers import PlannedMove
from berth.questions.world import World


def priorities_of(world: World) -> Mapping[str, int]:
    """By the name of the PriorityClass."""
    priorities = {pod.priority_class: pod.priority for pod in world.pods.samples() if pod.priority_class}
    return BUILT_IN_PRIORITIES | priorities | written_priorities(world.reader)


def written_priorities(reader: Reader) -> dict[str, int]:
    return {name: found.written.value for name, found in reader.found.get("PriorityClass", {}).items()}


def planned_moves(helped: Helped) -> list[PlannedMove]:
    return [PlannedMove(pod=move.pod.key, source=move.source, target=move.target) for move in helped.moves]


class Mover:
    """It goes by the DeschedulerPolicy among the objects, if that enables the strategy, or else by the defaults.

    What it finds is carried out in the world's cluster.
    """

    def __init__(
        self, world: World, *, served: bool, steps: float = STEPS_FOR_A_PLAN, sources: Mask | None = None
    ) -> None:
        """With `sources`, pods are moved only off those nodes."""
        self._world, self._served, self._steps, self._sources = world, served, steps, sources
        self.has_searched = False  # some pod needed moves, and was not plainly beyond help

    @property
    def is_enabled(self) -> bool:
        """Whether the policy has the strategy. Raises BadInput."""
        return bool(make_room_rules(self._policy()))

    def moves_for(self, pending: Sequence[Pod], only_on: Mask | None = None) -> list[Helped]:
        """A policy that cannot be used is `rebalance`'s to refuse. Here it only means that no moves are offered."""
        try:
            return list(self._moves_for(pending, only_on))
        except BadInput as error:
            self._world.warnings.append(f"no moves were looked for, since the DeschedulerPolicy is faulty: {error}")
            return []

    def _moves_for(self, pending: Sequence[Pod], only_on: Mask | None) -> Iterator[Helped]:
        world, nodes = self._world, self._world.cluster.nodes
        policy = self._policy()
        if not (all_rules := make_room_rules(policy)):
            policy, all_rules = PolicyJson(), (MakeRoomRules(),)
        policy_nodes = nodes.selected(parse_selector(policy.node_selector)) & nodes.where(lambda node: node.ready)
        allowance = Allowance(world.cluster, policy.limits)
        for rules in all_rules:
            permissions = Permissions(rules, priorities_of(world), self._is_ours, allowance.objection)
            defragmenter = Defragmenter(
                world.engine, world.now, permissions, policy_nodes, self._ask_extenders, self._steps, self._sources
            )
            for outcome in defragmenter.help_all(pending, only_on):
                if isinstance(outcome, Helped):
                    allowance.spend(outcome.evictees)
                    yield outcome
            world.warnings += defragmenter.warnings
            self.has_searched |= defragmenter.has_searched

    def _policy(self) -> PolicyJson:
        policies = self._world.reader.policies
        return convert(policies[-1][1], PolicyJson) if policies else PolicyJson()

    def _is_ours(self, pod: Pod) -> bool:
        return not self._served or pod.scheduler_name in self._world.engine.profiles.by_name

    def _ask_extenders(self, pod: Pod) -> ExtenderResults | None:
        return self._world.extender_results([pod]).get(pod.uid)
