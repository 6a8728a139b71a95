"""Pods on nodes that they would no longer be put on."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from berth.engine.arrays import Floats, Mask
from berth.engine.nodes import Nodes
from berth.model.node import Taint
from berth.model.pod import Pod
from berth.model.shape import Shape, Toleration
from berth.model.wire.selectors import PREFERRED, REQUIRED
from berth.plugins.node_affinity import preference_weights
from berth.rebalancer.strategies.base import Objection, Scoped, Strategy

AffinityType = Literal[
    "requiredDuringSchedulingIgnoredDuringExecution", "preferredDuringSchedulingIgnoredDuringExecution"
]


class AffinityArgs(Scoped, frozen=True, kw_only=True):
    node_affinity_type: Annotated[tuple[AffinityType, ...], Meta(min_length=1)]


class RemovePodsViolatingNodeAffinity(Strategy):
    Args = AffinityArgs
    mends_a_rule = True

    def objections(self) -> Iterator[Objection]:
        for pod, node in self.pods():
            shape, row, weights = pod.shape, self.nodes.rows[node], self._weights(pod)
            has_rule = shape.node_terms is not None or shape.node_selector.requirements
            if has_rule and REQUIRED in self.args.node_affinity_type and not self.nodes.wanted_by(shape)[row]:
                yield Objection(pod, node, None, weights)
            elif weights is not None and (better := weights > weights[row]).any():
                yield Objection(pod, node, better, weights)

    def tolerable(self, pod: Pod, node: str) -> Mask | None:
        weights = self._weights(pod)
        return None if weights is None or not self.covers(pod) else weights >= weights[self.nodes.rows[node]]

    def _weights(self, pod: Pod) -> Floats | None:
        wanted = pod.shape.node_preferences and PREFERRED in self.args.node_affinity_type
        return self.nodes.remember(preference_weights, pod.shape.node_preferences) if wanted else None


class TaintArgs(Scoped, frozen=True):
    include_prefer_no_schedule: bool = False
    excluded_taints: tuple[str, ...] = ()
    included_taints: tuple[str, ...] = ()


class RemovePodsViolatingNodeTaints(Strategy):
    Args = TaintArgs
    mends_a_rule = True

    def objections(self) -> Iterator[Objection]:
        for pod, node in self.pods(~self.nodes.remember(self._clear_for, ())):
            if not (clear := self.nodes.remember(self._clear_for, pod.shape.tolerations))[self.nodes.rows[node]]:
                yield Objection(pod, node, clear)

    def tolerable(self, pod: Pod, node: str) -> Mask | None:
        return self.nodes.remember(self._clear_for, pod.shape.tolerations) if self.covers(pod) else None

    def _clear_for(self, nodes: Nodes, tolerations: tuple[Toleration, ...]) -> Mask:
        clear = np.ones(len(nodes), np.bool_)
        for taint, rows in nodes.taints.items():
            if self._minds(taint) and not Shape(tolerations=tolerations).tolerates(taint):
                clear[rows] = False
        return clear

    def _minds(self, taint: Taint) -> bool:
        args, names = self.args, {taint.key, f"{taint.key}={taint.value}"}
        effect = taint.effect == "NoSchedule" or (
            taint.effect == "PreferNoSchedule" and args.include_prefer_no_schedule
        )
        return bool(
            effect
            and names.isdisjoint(args.excluded_taints)
            and (not args.included_taints or names & {*args.included_taints})
        )
