from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from berth.engine.arrays import Mask, Scores
from berth.engine.framework.plugin import Cycle, Filter, Score
from berth.engine.framework.verdict import EVERYWHERE, Rejection, Verdict, first_only
from berth.engine.kernels import kernels
from berth.engine.kernels.recipe import Attraction, FilterFormula, Limit, ScoreFormula
from berth.engine.state.cluster import Cluster
from berth.engine.state.indexes import selects
from berth.engine.state.nodes import Nodes
from berth.engine.state.pod_counts import ANTI_AFFINITY, PREFERRED, AffinityTermCount, PodQuery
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
        repelling = cluster.pod_counts.repelling_label_keys()
        return [*own, *(key for key in pod.labels if key in repelling)]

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
        shape = cycle.pod.shape
        term_counts = cycle.state[self.name] = cycle.cluster.pod_counts.terms_selecting(cycle.pod)
        if not (term_counts or shape.affinity or shape.anti_affinity):
            return EVERYWHERE
        parts: list[tuple[Mask, str]] = [(_near(cycle), _NOT_NEAR)] if shape.affinity else []
        parts += [(counts.at_most(0), reason) for counts, reason in _repelling(cycle, term_counts) if counts]
        if not parts:
            return EVERYWHERE
        passes = parts[0][0] if len(parts) == 1 else kernels.all_of([mask for mask, _ in parts])
        return Verdict(passes, partial(_rejections, parts))

    def filter_formulas(self, cycle: Cycle) -> list[FilterFormula]:
        """They pass no node for the first of a set of pods that want each other, which leaves that one to `filter`."""
        term_counts = cycle.state[self.name] = cycle.cluster.pod_counts.terms_selecting(cycle.pod)
        near = [Limit(counts, 0, inverted=True) for counts in _wanted(cycle)] if cycle.pod.shape.affinity else []
        return [*near, *[Limit(counts, 0) for counts, _ in _repelling(cycle, term_counts)]]

    def score(self, cycle: Cycle, feasible: Mask) -> Scores | None:
        if (attraction := self._attraction(cycle)) is None:
            return None
        weighted_counts = [(counts, weight) for counts, weight in attraction.weighted_counts if counts]
        return kernels.normalize(weighted_counts, 0.0, feasible) if weighted_counts else None

    def score_formulas(self, cycle: Cycle) -> list[ScoreFormula]:
        return [attraction] if (attraction := self._attraction(cycle)) else []

    def _attraction(self, cycle: Cycle) -> Attraction | None:
        preferences, cluster = cycle.pod.shape.pod_preferences, cycle.cluster
        term_counts = cycle.state.get(self.name)
        if term_counts is None:  # its filter is turned off
            term_counts = cluster.pod_counts.terms_selecting(cycle.pod)
        if not preferences and (not term_counts or self.args.ignore_preferred_terms_of_existing_pods):
            return None
        weighted = []
        for pods, topology, weight in cycle.nodes.remember(_counted, preferences) if preferences else ():
            weighted.append((cluster.count(pods, topology, cycle.finished_since if weight < 0 else None), weight))
        for term_count in term_counts:
            if term_count.kind != ANTI_AFFINITY:
                weight = term_count.term.weight if term_count.kind == PREFERRED else self.args.hard_pod_affinity_weight
                weighted.append((term_count.by_domain(cycle.nodes), weight))
        return Attraction(tuple(weighted)) if weighted else None


def _wanted(cycle: Cycle) -> list[Counts]:
    """The pods that meet all of the pod's required affinity, in each term's topology."""
    terms = cycle.pod.shape.affinity
    pods = PodQuery(tuple(term.pods for term in terms), reserved=False)
    return [cycle.cluster.count(pods, cycle.nodes.topology(term.topology_key)) for term in terms]


def _near(cycle: Cycle) -> Mask:
    terms, counts = cycle.pod.shape.affinity, _wanted(cycle)
    # The first of a set of pods that want each other may start anywhere that has the labels.
    if not any(counts) and all(selects(term.pods, cycle.pod, cycle.cluster.namespace_labels) for term in terms):
        return kernels.all_of([count.topology.labelled for count in counts])
    return np.asarray(~np.logical_or.reduce([count.at_most(0) for count in counts]))


def _repelling(cycle: Cycle, term_counts: list[AffinityTermCount]) -> Iterator[tuple[Counts, str]]:
    """The pods that this one may not share a domain with, and why."""
    terms, nodes = cycle.pod.shape.anti_affinity, cycle.nodes
    for pods, topology, _ in nodes.remember(_counted, terms) if terms else ():
        yield cycle.cluster.count(pods, topology, cycle.finished_since), _TOO_NEAR
    for term_count in term_counts:
        if term_count.kind == ANTI_AFFINITY:
            yield term_count.by_domain(nodes), _UNWELCOME


def _counted(nodes: Nodes, terms: tuple[PodTerm, ...]) -> list[Counted]:
    return [Counted(PodQuery((term.pods,)), nodes.topology(term.topology_key), term.weight) for term in terms]


def _rejections(parts: list[tuple[Mask, str]]) -> Iterable[Rejection]:
    return first_only(Rejection(~mask, reason, reason != _NOT_NEAR) for mask, reason in parts)
