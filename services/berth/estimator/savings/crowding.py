"""Rules about single hosts, as numbers: anti-affinity, host ports, and spread over hosts.

Each pod on a node crowds some others. One that is crowded by 1 or more is not offered that node.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from berth.engine.arrays import Floats
from berth.engine.state.cluster import Cluster
from berth.engine.state.indexes import SelectorIndex
from berth.model.pod import Pod
from berth.model.selectors import HOSTNAME, PodSelector


class Marks(NamedTuple):
    has: tuple[int, ...]  # the rules of a pod
    counted_by: tuple[int, ...]  # the rules that count it


class Crowding:
    def __init__(self, cluster: Cluster, pods: Iterable[Pod]) -> None:
        self._ids: dict[Hashable, int] = {}
        self._weights: list[float] = []  # by rule: 1 over the most pods that it lets onto a node
        self._counting: SelectorIndex[int] = SelectorIndex(cluster.namespace_labels)
        self._marks: dict[str, Marks | None] = {}  # by UID
        for pod in pods:
            self._rules_of(pod)

    def marks_of(self, pod: Pod) -> Marks | None:
        if pod.uid not in self._marks:
            self._marks[pod.uid] = self.marks([pod])
        return self._marks[pod.uid]

    def marks(self, pods: Sequence[Pod]) -> Marks | None:
        """Of pods that share a node. None if no rule is about them."""
        has = [rule for pod in pods for rule in self._rules_of(pod)]
        counted_by = [rule for pod in pods for rule in (*self._counting.matching(pod), *self._ports_of(pod))]
        return Marks(tuple(has), tuple(counted_by)) if has or counted_by else None

    def between(self, present: Sequence[Marks | None], coming: Sequence[Marks | None]) -> Floats:
        """How much each that is present crowds each that is coming."""
        having: dict[int, list[int]] = {}
        counted: dict[int, list[int]] = {}
        for column, marks in enumerate(coming):
            if marks:
                for rule in marks.has:
                    having.setdefault(rule, []).append(column)
                for rule in marks.counted_by:
                    counted.setdefault(rule, []).append(column)
        crowding = np.zeros((len(present), len(coming)))
        for row, marks in enumerate(present):
            if marks:
                for rules, columns in ((marks.has, counted), (marks.counted_by, having)):
                    for rule in rules:
                        for column in columns.get(rule, ()):
                            crowding[row, column] = max(crowding[row, column], self._weights[rule])
        return crowding

    def _rules_of(self, pod: Pod) -> list[int]:
        shape = pod.shape
        rules = [self._rule(term.pods, 1) for term in shape.anti_affinity if term.topology_key == HOSTNAME]
        for rule in shape.spread:  # the node that is drained is an empty domain, so the skew is a node's own count
            if rule.hard and rule.topology_key == HOSTNAME:
                rules.append(self._rule(PodSelector(rule.selector, (pod.namespace,)), rule.max_skew))
        return rules + self._ports_of(pod)

    def _ports_of(self, pod: Pod) -> list[int]:
        return [self._id((port.protocol, port.port), 1) for port in pod.shape.host_ports]

    def _rule(self, selector: PodSelector, most_on_a_node: int) -> int:
        rule = selector, most_on_a_node
        if rule not in self._ids:
            self._counting.add(selector, self._id(rule, most_on_a_node))
        return self._ids[rule]

    def _id(self, rule: Hashable, most_on_a_node: int) -> int:
        if rule not in self._ids:
            self._ids[rule] = len(self._weights)
            self._weights.append(1 / most_on_a_node)
        return self._ids[rule]
