"""Pods that break their rules about other pods."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from berth.engine.arrays import Mask
from berth.engine.census import Query
from berth.engine.indexes import selects
from berth.engine.nodes import Nodes
from berth.engine.topology import Topology
from berth.model.pod import Pod
from berth.model.shape import Shape
from berth.plugins.pod_topology_spread import Counted, own_rules
from berth.rebalancer.strategies.base import Objection, Scoped, Strategy, least_important_first


class RemovePodsViolatingInterPodAntiAffinity(Strategy):
    mends_a_rule = True

    def objections(self) -> Iterator[Objection]:
        shy = ((pod, node) for pod, node in self.pods() if pod.shape.anti_affinity)
        crowded = [each for each in shy if self._unwanted(*each)]
        # One pod among many that it cannot stand goes before any of the many.
        for pod, node in sorted(least_important_first(crowded), key=lambda each: -self._unwanted(*each)):
            if self._unwanted(pod, node):
                yield Objection(pod, node)

    def _unwanted(self, pod: Pod, node: str) -> int:
        total = 0
        for pods, topology in self.nodes.remember(_repelled, pod.shape):
            if there := self.cluster.count(pods, topology).at(self.nodes.rows[node]):
                total += there - selects(pods.selectors[0], pod, self.cluster.namespace_labels)
        return total


def _repelled(nodes: Nodes, shape: Shape) -> list[tuple[Query, Topology]]:
    return [(Query((term.pods,), False, False), nodes.topology(term.topology_key)) for term in shape.anti_affinity]


class SpreadArgs(Scoped, frozen=True):
    constraints: tuple[Literal["DoNotSchedule", "ScheduleAnyway"], ...] = ("DoNotSchedule",)
    topology_balance_node_fit: bool = True  # berth always asks the engine; the evictor's nodeFit can say otherwise


class RemovePodsViolatingTopologySpreadConstraint(Strategy):
    Args = SpreadArgs

    def objections(self) -> Iterator[Objection]:
        members: defaultdict[Counted, list[tuple[Pod, str]]] = defaultdict(list)
        for pod, node in self.pods():
            for counted in self._rules(pod) if pod.shape.spread else ():
                members[counted].append((pod, node))
        for counted, pods in members.items():
            yield from self._level(counted, least_important_first(pods))

    def _rules(self, pod: Pod) -> list[Counted]:
        if not pod.shape.spread:
            return []
        rules, wanted = own_rules(self.nodes, pod), self.args.constraints
        both = [*(rules.hard if "DoNotSchedule" in wanted else ()), *(rules.soft if "ScheduleAnyway" in wanted else ())]
        return [each for each in both if each.rule.selector.matches(pod.labels)]

    def _level(self, counted: Counted, pods: list[tuple[Pod, str]]) -> Iterator[Objection]:
        """Always from the fullest domain, until the skew is allowed."""
        counts, rows, residents = (
            self.cluster.count(counted.pods, counted.eligible),
            self.nodes.rows,
            self.cluster.residents,
        )
        while pods := [each for each in pods if each[0].uid in residents and residents[each[0].uid].node == each[1]]:
            pod, node = pods.pop(max(range(len(pods)), key=lambda at: counts.at(rows[pods[at][1]])))
            here, fewest = counts.at(rows[node]), counts.fewest()
            if here - fewest <= counted.rule.max_skew:
                return
            column = counts.by_node()
            # From below the top, only a move to the very bottom makes the skew any less.
            most = here - 2 if here == counts.most() else fewest
            yield Objection(pod, node, (column <= most) & counted.eligible.labelled, -column)

    def tolerable(self, pod: Pod, node: str) -> Mask | None:
        tolerable, row = None, self.nodes.rows[node]
        for counted in self._rules(pod) if self.covers(pod) else ():
            counts, ids = self.cluster.count(counted.pods, counted.eligible), counted.topology.ids
            lowest = min(counts.fewest(), counts.at(row) - 1)
            within = counts.most() - lowest <= counted.rule.max_skew
            harmless = counts.at_most(max(counts.at(row) - 1, lowest + counted.rule.max_skew - 1 if within else 0)) | (
                ids == ids[row]
            )
            tolerable = harmless if tolerable is None else tolerable & harmless
        return tolerable
