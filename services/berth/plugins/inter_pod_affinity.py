from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from berth.engine.arrays import Mask, Scores
from berth.engine.framework.plugin import Cycle, Filter, Score
from berth.engine.framework.verdict import EVERYWHERE, Rejection, Verdict, first_only
from berth.engine.kernels import kernels
from berth.engine.state.cluster import Cluster
from berth.engine.state.indexes import selects
from berth.engine.state.nodes import Nodes
from berth.engine.state.pod_counts import ANTI_AFFINITY, PREFERRED, PodQuery
from berth.engine.state.topology import Counts, Topology
from berth.model.decision import ClusterEvent
from berth.model.pod import Pod
from berth.model.shape import PodTerm
from berth.model.strict import Strict

_NOT_NEAR = "node(s) didn't match pod affinity rules"
_TOO_NEAR = "node(s) didn't match pod anti-affinity rules"
_UNWELCOME = "node(s) didn't satisfy existing pods anti-affinity rules"


class AffinityArgs(Strict, frozen=True):
    hard_pod_affinity_weight: Annotated[int, Meta(ge=0, le=100)] = 1
    ignore_preferred_terms_of_existing_pods: bool = False


class Counted(NamedTuple):
    pods: PodQuery
    topology: Topology
    weight: int


class InterPodAffinity(Filter, Score):
    """Keeps pods near to, or apart from, other pods: by the pod's own terms, and by those of the pods there."""

    Args = AffinityArgs
    wakes_on = ClusterEvent.DEPARTURES | ClusterEvent.OBJECTS
    reads = "shape", "namespace", "count_finished"

    def labels_read(self, pod: Pod, cluster: Cluster) -> list[str]:
        own = [key for term in pod.shape.affinity for key in term.pods.labels.keys]
        return [*own, *(key for key in pod.labels if key in cluster.pod_counts.repelling_label_keys)]

    def beyond_preemption(self, cycle: Cycle, below: int) -> Mask:
        """A node is, if its domain has more of the pods that keep this one away than could be removed from it."""
        cluster, nodes, hopeless = cycle.cluster, cycle.nodes, ~cycle.nodes.all
        for pods, topology, _ in nodes.remember(_counted, cycle.pod.shape.anti_affinity):
            in_domain = cluster.count(pods, topology, cycle.finished_since).by_node()
            hopeless = hopeless | (in_domain > cluster.pod_counts.selector_count(pods).preemptible(below, nodes))
        for term_count in cluster.pod_counts.terms_selecting(cycle.pod):
            if term_count.kind == ANTI_AFFINITY:
                hopeless = hopeless | (term_count.by_domain(nodes).by_node() > term_count.preemptible(below, nodes))
        return hopeless

    def filter(self, cycle: Cycle) -> Verdict:
        shape, cluster, nodes = cycle.pod.shape, cycle.cluster, cycle.nodes
        term_counts = cycle.state[self.name] = cluster.pod_counts.terms_selecting(cycle.pod)
        if not (term_counts or shape.affinity or shape.anti_affinity):
            return EVERYWHERE
        parts: list[tuple[Mask, str]] = [(self._near(cycle), _NOT_NEAR)] if shape.affinity else []
        for pods, topology, _ in nodes.remember(_counted, shape.anti_affinity) if shape.anti_affinity else ():
            if counts := cluster.count(pods, topology, cycle.finished_since):
                parts.append((counts.at_most(0), _TOO_NEAR))
        for term_count in term_counts:
            if term_count.kind == ANTI_AFFINITY:
                parts.append((term_count.by_domain(nodes).at_most(0), _UNWELCOME))
        if not parts:
            return EVERYWHERE
        passes = parts[0][0] if len(parts) == 1 else kernels.all_of([mask for mask, _ in parts])
        return Verdict(passes, partial(_rejections, parts))

    def _near(self, cycle: Cycle) -> Mask:
        terms, cluster = cycle.pod.shape.affinity, cycle.cluster
        pods = PodQuery(tuple(term.pods for term in terms), reserved=False)
        counts = [cluster.count(pods, cycle.nodes.topology(term.topology_key)) for term in terms]
        # The first of a set of pods that want each other may start anywhere that has the labels.
        if not any(counts) and all(selects(term.pods, cycle.pod, cluster.namespace_labels) for term in terms):
            return kernels.all_of([count.topology.labelled for count in counts])
        return np.asarray(~np.logical_or.reduce([count.at_most(0) for count in counts]))

    def score(self, cycle: Cycle, feasible: Mask) -> Scores | None:
        preferences, cluster = cycle.pod.shape.pod_preferences, cycle.cluster
        term_counts = cycle.state.get(self.name)
        if term_counts is None:  # its filter is turned off
            term_counts = cluster.pod_counts.terms_selecting(cycle.pod)
        if not preferences and (not term_counts or self.args.ignore_preferred_terms_of_existing_pods):
            return None
        weighted_counts: list[tuple[Counts, float]] = []
        for pods, topology, weight in cycle.nodes.remember(_counted, preferences) if preferences else ():
            if counts := cluster.count(pods, topology, cycle.finished_since if weight < 0 else None):
                weighted_counts.append((counts, weight))
        for term_count in term_counts:
            if term_count.kind != ANTI_AFFINITY:
                weight = term_count.term.weight if term_count.kind == PREFERRED else self.args.hard_pod_affinity_weight
                weighted_counts.append((term_count.by_domain(cycle.nodes), weight))
        return kernels.normalize(weighted_counts, 0.0, feasible) if weighted_counts else None


def _counted(nodes: Nodes, terms: tuple[PodTerm, ...]) -> list[Counted]:
    return [Counted(PodQuery((term.pods,)), nodes.topology(term.topology_key), term.weight) for term in terms]


def _rejections(parts: list[tuple[Mask, str]]) -> Iterable[Rejection]:
    return first_only(Rejection(~mask, reason, reason != _NOT_NEAR) for mask, reason in parts)
