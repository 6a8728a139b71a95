"""Pods that are near pods which their required anti-affinity forbids."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from berth.engine.arrays import Floats
from berth.engine.state.cluster import Cluster
from berth.engine.state.indexes import selects
from berth.engine.state.nodes import Nodes
from berth.engine.state.pod_counts import ANTI_AFFINITY, PodQuery
from berth.engine.state.topology import Topology
from berth.model.pod import Pod
from berth.model.shape import Shape
from berth.moves.policy_schema import Scoped
from berth.rebalancer.measure import Penalty, Rank
from berth.rebalancer.strategies.base import Strategy, StrategyContext, Violation, least_important_first


class RemovePodsViolatingInterPodAntiAffinity(Strategy):
    def __init__(self, args: Scoped, context: StrategyContext) -> None:
        super().__init__(args, context)
        self.penalties = [_Conflicts(self.name, self.cluster)]
        with_terms = [resident for resident in self.initial_pods() if resident.pod.shape.anti_affinity]
        # The filters keep a move from making a new conflict. If they are off, the next plan finds it.
        self._in_conflict = self.in_node_order(
            resident for resident in with_terms if self._unwanted(resident.pod, resident.node)
        )

    def violations(self) -> Iterator[Violation]:
        violating = [(pod, node) for pod, node in self._in_conflict if self._is_on(pod, node)]
        # One pod among many that it cannot stand goes before any of the many.
        for pod, node in sorted(least_important_first(violating), key=lambda entry: -self._unwanted(*entry)):
            if self._unwanted(pod, node):
                yield Violation(pod, node, self.penalties[0])

    def _is_on(self, pod: Pod, node: str) -> bool:
        resident = self.cluster.residents.get(pod.uid)
        return resident is not None and resident.node == node

    def _unwanted(self, pod: Pod, node: str) -> int:
        """How many other pods its terms select in its domains."""
        total = 0
        for pods, topology in self.nodes.remember(_repelled, pod.shape):
            if there := self.cluster.count(pods, topology).at(self.nodes.rows[node]):
                itself = 1 if selects(pods.selectors[0], pod, self.cluster.namespace_labels) else 0
                total += there - itself
        return total


class _Conflicts(Penalty):
    """One for each term of a pod, and each other pod that it selects in the same domain."""

    def __init__(self, strategy: str, cluster: Cluster) -> None:
        super().__init__(strategy, Rank.HARD_RULE, enforced_by="InterPodAffinity")
        self._cluster = cluster

    def cost(self, pod: Pod) -> Floats | None:
        cluster, nodes = self._cluster, self._cluster.nodes
        counts = [cluster.count(pods, topology) for pods, topology in nodes.remember(_repelled, pod.shape)]
        terms = cluster.pod_counts.terms_selecting(pod)
        counts += [term.by_domain(nodes) for term in terms if term.kind == ANTI_AFFINITY and term.by_node]
        return np.asarray(sum(count.by_node() for count in counts)) if counts else None


def _repelled(nodes: Nodes, shape: Shape) -> list[tuple[PodQuery, Topology]]:
    return [(PodQuery((term.pods,), False, False), nodes.topology(term.topology_key)) for term in shape.anti_affinity]
