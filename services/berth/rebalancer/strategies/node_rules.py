"""Pods on nodes that they would no longer be put on."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from berth.engine.arrays import Floats, Mask
from berth.engine.state.nodes import Nodes
from berth.model.node import Taint
from berth.model.pod import Pod
from berth.model.shape import NodePreference, Shape, Toleration
from berth.model.wire.selectors import PREFERRED, REQUIRED
from berth.moves.policy_schema import Scoped
from berth.plugins.node_affinity import preference_weights
from berth.rebalancer.measure import PodPenalty, Rank
from berth.rebalancer.strategies.base import Strategy, StrategyContext, Violation

AffinityType = Literal[
    "requiredDuringSchedulingIgnoredDuringExecution", "preferredDuringSchedulingIgnoredDuringExecution"
]


class AffinityArgs(Scoped, frozen=True, kw_only=True):
    node_affinity_type: Annotated[tuple[AffinityType, ...], Meta(min_length=1)]


class RemovePodsViolatingNodeAffinity(Strategy):
    Args = AffinityArgs

    def __init__(self, args: AffinityArgs, context: StrategyContext) -> None:
        super().__init__(args, context)
        self._required = PodPenalty(self.name, Rank.HARD_RULE, self._unmatched, enforced_by="NodeAffinity")
        self._preferred = PodPenalty(self.name, Rank.NODE_PREFERENCE, self._forgone_weight)
        self.penalties = [self._required, self._preferred]

    def violations(self) -> Iterator[Violation]:
        for pod, node in self.pods():
            row = self.nodes.rows[node]
            if (unmatched := self._unmatched(pod)) is not None and unmatched[row]:
                yield Violation(pod, node, self._required)
            elif (forgone := self._forgone_weight(pod)) is not None and forgone[row]:
                yield Violation(pod, node, self._preferred, forgone < forgone[row])

    def _unmatched(self, pod: Pod) -> Floats | None:
        has_rule = pod.shape.node_terms is not None or pod.shape.node_selector.requirements
        if has_rule and REQUIRED in self.args.node_affinity_type and self.covers(pod):
            return self.nodes.remember(_unmatched, pod.shape)
        return None

    def _forgone_weight(self, pod: Pod) -> Floats | None:
        if pod.shape.node_preferences and PREFERRED in self.args.node_affinity_type and self.covers(pod):
            return self.nodes.remember(_forgone_weight, pod.shape.node_preferences)
        return None


def _unmatched(nodes: Nodes, shape: Shape) -> Floats:
    return np.asarray(~nodes.wanted_by(shape), np.float64)


def _forgone_weight(nodes: Nodes, preferences: tuple[NodePreference, ...]) -> Floats:
    """How far each node falls short of the one that the pod likes best."""
    weights = preference_weights(nodes, preferences)
    return np.asarray(weights.max(initial=0) - weights)


class TaintArgs(Scoped, frozen=True):
    include_prefer_no_schedule: bool = False
    excluded_taints: tuple[str, ...] = ()
    included_taints: tuple[str, ...] = ()


class RemovePodsViolatingNodeTaints(Strategy):
    Args = TaintArgs

    def __init__(self, args: TaintArgs, context: StrategyContext) -> None:
        super().__init__(args, context)
        hard, soft = partial(self._cost, "NoSchedule"), partial(self._cost, "PreferNoSchedule")
        self._hard = PodPenalty(self.name, Rank.HARD_RULE, hard, enforced_by="TaintToleration")
        self._soft = PodPenalty(self.name, Rank.SOFT_TAINT, soft)
        self.penalties = [self._hard, self._soft] if args.include_prefer_no_schedule else [self._hard]

    def violations(self) -> Iterator[Violation]:
        for pod, node in self.pods(~self.nodes.remember(self._clear_for, ())):
            row, tolerations = self.nodes.rows[node], pod.shape.tolerations
            if not (clear := self.nodes.remember(self._clear_for, tolerations))[row]:
                is_hard = self.nodes.remember(self._tainted_for, "NoSchedule", tolerations)[row]
                yield Violation(pod, node, self._hard if is_hard else self._soft, clear)

    def _cost(self, effect: str, pod: Pod) -> Floats | None:
        return self.nodes.remember(self._tainted_for, effect, pod.shape.tolerations) if self.covers(pod) else None

    def _clear_for(self, nodes: Nodes, tolerations: tuple[Toleration, ...]) -> Mask:
        clear = self._tainted_for(nodes, "NoSchedule", tolerations) == 0
        if self.args.include_prefer_no_schedule:
            clear &= self._tainted_for(nodes, "PreferNoSchedule", tolerations) == 0
        return np.asarray(clear)

    def _tainted_for(self, nodes: Nodes, effect: str, tolerations: tuple[Toleration, ...]) -> Floats:
        """1 for each node with a taint of this effect that the policy minds and that is not tolerated."""
        shape = Shape(tolerations=tolerations)
        tainted = nodes.count_taints(
            lambda taint: taint.effect == effect and self._minds(taint) and not shape.tolerates(taint)
        )
        return tainted.clip(max=1)

    def _minds(self, taint: Taint) -> bool:
        names = {taint.key, f"{taint.key}={taint.value}"}
        included = not self.args.included_taints or not names.isdisjoint(self.args.included_taints)
        return included and names.isdisjoint(self.args.excluded_taints)
