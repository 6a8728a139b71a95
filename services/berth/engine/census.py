"""Counts of pods by node and by domain, kept up to date as pods come and go."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from berth.engine.indexes import NamespaceLabels, PodIndex, SelectorIndex, selects
from berth.engine.nodes import Nodes
from berth.engine.resident import Resident
from berth.engine.topology import Counts, Topology
from berth.model.objects import Value
from berth.model.pod import Pod
from berth.model.selectors import PodSelector
from berth.model.shape import PodTerm

_FEWEST_TO_SWEEP = 2048
_MOST_QUERIES = 200_000


class Query(Value, frozen=True):
    """The pods that match all the selectors."""

    selectors: tuple[PodSelector, ...]
    terminating: bool = True  # whether those count
    reserved: bool = True


class Tally:
    """How many of some pods each node has."""

    __slots__ = "_generation", "_views", "by_node", "query"

    def __init__(self, query: Query | None = None) -> None:
        self.query = query
        self.by_node: dict[str, int] = {}
        self._views: dict[Topology, Counts] = {}
        self._generation = -1

    def add(self, node: str, row: int | None, pods: int, generation: int) -> None:
        if total := self.by_node.get(node, 0) + pods:
            self.by_node[node] = total
        else:
            del self.by_node[node]
        if row is not None and generation == self._generation:
            for counts in self._views.values():
                counts.add(row, pods)

    def over(self, topology: Topology, nodes: Nodes) -> Counts:
        if self._generation != nodes.generation:
            self._views, self._generation = {}, nodes.generation
        counts = self._views.get(topology)
        if counts is None:
            counts = self._views[topology] = Counts(topology)
            for node, pods in self.by_node.items():
                if node in nodes.rows:
                    counts.add(nodes.rows[node], pods)
        return counts


ATTRACTS, REPELS, PREFERS = "attracts", "repels", "prefers"


class Stance(Tally):
    """The residents that have one term: as required affinity, as required anti-affinity or as a preference."""

    __slots__ = "_bearers", "kind", "term"

    def __init__(self, kind: str, term: PodTerm) -> None:
        super().__init__()
        self.kind, self.term = kind, term

    def bearers(self, nodes: Nodes) -> Counts:
        if self._generation != nodes.generation:
            self._bearers = self.over(nodes.topology(self.term.topology_key), nodes)
        return self._bearers


class Census:
    def __init__(self, nodes: Nodes, namespace_labels: NamespaceLabels) -> None:
        self.residents = PodIndex()
        self.marks: dict[Hashable, Tally] = {}  # see `_marks_of`
        self._nodes = nodes
        self._namespace_labels = namespace_labels
        self._stances: dict[tuple[str, PodTerm], Stance] = {}
        self._stances_by_selector: SelectorIndex[Stance] = SelectorIndex(namespace_labels)
        self.forget_queries()

    def forget_queries(self) -> None:
        self._tallies: dict[Query, Tally] = {}
        self._queries: SelectorIndex[Tally] = SelectorIndex(self._namespace_labels)
        self._sweep_at = _FEWEST_TO_SWEEP

    def count(self, resident: Resident, row: int | None, sign: int) -> None:
        pod, generation = resident.pod, self._nodes.generation
        if sign > 0:
            self.residents.add(resident)
        else:
            self.residents.remove(resident)
        if self._tallies:
            for tally in self._queries.matching(pod):
                query: Query = tally.query  # type: ignore[assignment]
                plain = len(query.selectors) == 1 and not (pod.terminating or resident.reserved)
                if plain or self.answers(query, resident):
                    tally.add(resident.node, row, sign, generation)
        shape = pod.shape
        for term in shape.anti_affinity:
            self._take_stance(REPELS, term, resident.node, row, sign)
        for term in shape.pod_preferences:
            self._take_stance(PREFERS, term, resident.node, row, sign)
        for term in shape.affinity:
            self._take_stance(ATTRACTS, term, resident.node, row, sign)
        if shape.host_ports or pod.claims or pod.disks or pod.gang:
            for mark in _marks_of(resident):
                self._mark(mark, resident.node, row, sign)

    def _take_stance(self, kind: str, term: PodTerm, node: str, row: int | None, sign: int) -> None:
        if (stance := self._stances.get((kind, term))) is None:
            stance = self._stances[kind, term] = Stance(kind, term)
            self._stances_by_selector.add(term.pods, stance)
        stance.add(node, row, sign, self._nodes.generation)
        if not stance.by_node:
            del self._stances[kind, term]
            self._stances_by_selector.remove(term.pods, stance)

    def _mark(self, mark: Hashable, node: str, row: int | None, sign: int) -> None:
        tally = self.marks.get(mark) or self.marks.setdefault(mark, Tally())
        tally.add(node, row, sign, self._nodes.generation)
        if not tally.by_node:
            del self.marks[mark]

    def stances_toward(self, pod: Pod) -> list[Stance]:
        """The residents' terms that select the pod."""
        return self._stances_by_selector.matching(pod) if self._stances else []

    def answers(self, query: Query, resident: Resident) -> bool:
        if (resident.pod.terminating and not query.terminating) or (resident.reserved and not query.reserved):
            return False
        first, *others = query.selectors
        return selects(first, resident.pod, self._namespace_labels) and (
            not others or all(selects(each, resident.pod, self._namespace_labels) for each in others)
        )

    def tally(self, query: Query) -> Tally:
        tally = self._tallies.get(query)
        if tally is None:
            if len(self._tallies) >= self._sweep_at:
                self._sweep()
            tally = self._tallies[query] = Tally(query)
            self._queries.add(query.selectors[0], tally)
            for resident in self.residents.candidates(query.selectors[0].labels):
                if self.answers(query, resident):
                    tally.add(resident.node, None, 1, 0)
        return tally

    def _sweep(self) -> None:
        """Stop counting for workloads that have gone."""
        alive = {query: tally for query, tally in self._tallies.items() if tally.by_node}
        self.forget_queries()
        if len(alive) < _MOST_QUERIES:
            self._tallies, self._sweep_at = alive, max(_FEWEST_TO_SWEEP, 2 * len(alive))
            for query, tally in alive.items():
                self._queries.add(query.selectors[0], tally)


def _marks_of(resident: Resident) -> Iterator[Hashable]:
    """The things that a pod uses or belongs to, under which plugins look for it."""
    pod = resident.pod
    for port in pod.shape.host_ports:
        yield "port", port.protocol, port.port
        yield "port", port.protocol, port.port, port.address
    for claim in pod.claims:
        yield "claim", pod.namespace, claim.name
    for disk in pod.disks:
        yield "disk", disk.source, disk.identity, disk.read_only
    if pod.gang and not (resident.reserved or pod.terminating):
        yield "gang", pod.namespace, pod.gang.name
