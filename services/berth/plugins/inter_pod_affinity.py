from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from berth.engine.arrays import Mask, Scores
from berth.engine.census import ATTRACTS, PREFERS, REPELS, Query
from berth.engine.indexes import selects
from berth.engine.kernels import kernels
from berth.engine.nodes import Nodes
from berth.engine.plugin import Cycle, Filter, Score
from berth.engine.topology import Counts, Topology
from berth.engine.verdict import EVERYWHERE, Rejection, Verdict, first_only
from berth.model.decision import Wake
from berth.model.shape import PodTerm
from berth.model.strict import Strict

_NOT_NEAR = "node(s) didn't match pod affinity rules"
_TOO_NEAR = "node(s) didn't match pod anti-affinity rules"
_UNWELCOME = "node(s) didn't satisfy existing pods anti-affinity rules"


class AffinityArgs(Strict, frozen=True):
    hard_pod_affinity_weight: Annotated[int, Meta(ge=0, le=100)] = 1
    ignore_preferred_terms_of_existing_pods: bool = False


class Counted(NamedTuple):
    pods: Query
    topology: Topology
    weight: int


class InterPodAffinity(Filter, Score):
    """Keeps pods near to, or apart from, other pods: by the pod's own terms, and by those of the pods there."""

    Args = AffinityArgs
    wakes_on = Wake.DEPARTURES | Wake.OBJECTS

    def filter(self, cycle: Cycle) -> Verdict:
        shape, cluster, nodes = cycle.pod.shape, cycle.cluster, cycle.nodes
        stances = cycle.state[self.name] = cluster.census.stances_toward(cycle.pod)
        if not (stances or shape.affinity or shape.anti_affinity):
            return EVERYWHERE
        parts: list[tuple[Mask, str]] = [(self._near(cycle), _NOT_NEAR)] if shape.affinity else []
        for pods, topology, _ in nodes.remember(_counted, shape.anti_affinity) if shape.anti_affinity else ():
            if counts := cluster.count(pods, topology, cycle.finished_since):
                parts.append((counts.at_most(0), _TOO_NEAR))
        for stance in stances:
            if stance[0] == REPELS:
                parts.append((_bearers(cycle, stance).at_most(0), _UNWELCOME))
        if not parts:
            return EVERYWHERE
        passes = parts[0][0]
        for mask, _ in parts[1:]:
            passes = passes & mask
        return Verdict(passes, partial(_rejections, parts))

    def _near(self, cycle: Cycle) -> Mask:
        terms, cluster = cycle.pod.shape.affinity, cycle.cluster
        pods = Query(tuple(term.pods for term in terms), reserved=False)
        counts = [cluster.count(pods, cycle.nodes.topology(term.topology_key)) for term in terms]
        # The first of a set of pods that want each other may start anywhere that has the labels.
        if not any(counts) and all(selects(term.pods, cycle.pod, cluster.namespace_labels) for term in terms):
            return np.asarray(np.logical_and.reduce([each.topology.labelled for each in counts]))
        return np.asarray(~np.logical_or.reduce([each.at_most(0) for each in counts]))

    def score(self, cycle: Cycle, feasible: Mask) -> Scores | None:
        preferences, cluster = cycle.pod.shape.pod_preferences, cycle.cluster
        stances = cycle.state[self.name] if self.name in cycle.state else cluster.census.stances_toward(cycle.pod)
        if not preferences and (not stances or self.args.ignore_preferred_terms_of_existing_pods):
            return None
        pulls: list[tuple[Counts, int]] = []
        for pods, topology, weight in cycle.nodes.remember(_counted, preferences) if preferences else ():
            if counts := cluster.count(pods, topology, cycle.finished_since if weight < 0 else None):
                pulls.append((counts, weight))
        for stance in stances:
            if stance[0] == PREFERS:
                pulls.append((_bearers(cycle, stance), stance[1].weight))
            elif stance[0] == ATTRACTS:
                pulls.append((_bearers(cycle, stance), self.args.hard_pod_affinity_weight))
        return _stretched(pulls, feasible) if pulls else None


def _stretched(pulls: list[tuple[Counts, int]], feasible: Mask) -> Scores:
    topology, scores = pulls[0][0].topology, np.empty(len(feasible), np.uint8)
    if topology.lookup is None or any(counts.topology is not topology for counts, _ in pulls):
        raw = np.zeros(len(feasible))
        for counts, weight in pulls:
            counts.add_to(raw, weight)
        kernels.stretch(scores, raw, feasible)
        return scores
    # With one topology, all nodes of a domain score alike, and there are far fewer domains than nodes.
    raw, table = np.zeros(len(topology.values)), np.empty(len(topology.values), np.uint8)
    for counts, weight in pulls:
        counts.add_to_domains(raw, weight)
    kernels.stretch(table, raw, topology.domains_of(feasible))
    kernels.by_domain(scores, table, topology.ids)
    return scores


def _counted(nodes: Nodes, terms: tuple[PodTerm, ...]) -> list[Counted]:
    return [Counted(Query((term.pods,)), nodes.topology(term.topology_key), term.weight) for term in terms]


def _bearers(cycle: Cycle, stance: tuple[str, PodTerm]) -> Counts:
    return cycle.cluster.census.marks[stance].over(cycle.nodes.topology(stance[1].topology_key), cycle.nodes)


def _rejections(parts: list[tuple[Mask, str]]) -> Iterable[Rejection]:
    return first_only(Rejection(~mask, reason, reason != _NOT_NEAR) for mask, reason in parts)
