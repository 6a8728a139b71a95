"""Counts of pods by node and by domain, kept up to date as pods come and go."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from berth.engine.state.indexes import NamespaceLabels, PodIndex, SelectorIndex, selects
from berth.engine.state.nodes import Nodes
from berth.engine.state.resident import Resident
from berth.engine.state.topology import Counts, Topology
from berth.model.objects import Value
from berth.model.pod import Pod
from berth.model.selectors import PodSelector
from berth.model.shape import PodTerm

_FEWEST_TO_SWEEP = 2048
_MOST_QUERIES = 200_000


class PodQuery(Value, frozen=True):
    """The pods that match all the selectors."""

    selectors: tuple[PodSelector, ...]
    terminating: bool = True  # whether those count
    reserved: bool = True


class SelectorCount:
    """How many of some pods each node has."""

    __slots__ = "_generation", "_views", "by_node", "query"

    def __init__(self, query: PodQuery | None = None) -> None:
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


class AffinityTermCount(SelectorCount):
    """The residents that have one term: as required affinity, as required anti-affinity or as a preference."""

    __slots__ = "_by_domain", "kind", "term"

    def __init__(self, kind: str, term: PodTerm) -> None:
        super().__init__()
        self.kind, self.term = kind, term

    def by_domain(self, nodes: Nodes) -> Counts:
        if self._generation != nodes.generation:
            self._by_domain = self.over(nodes.topology(self.term.topology_key), nodes)
        return self._by_domain


class PodCounts:
    def __init__(self, nodes: Nodes, namespace_labels: NamespaceLabels) -> None:
        self.residents = PodIndex()
        self.marks: dict[Hashable, SelectorCount] = {}  # see `_marks_of`
        self._nodes = nodes
        self._namespace_labels = namespace_labels
        self._term_counts: dict[tuple[str, PodTerm], AffinityTermCount] = {}
        self._term_counts_by_selector: SelectorIndex[AffinityTermCount] = SelectorIndex(namespace_labels)
        self.forget_queries()

    def forget_queries(self) -> None:
        self._selector_counts: dict[PodQuery, SelectorCount] = {}
        self._queries: SelectorIndex[SelectorCount] = SelectorIndex(self._namespace_labels)
        self._sweep_at = _FEWEST_TO_SWEEP

    def count(self, resident: Resident, row: int | None, sign: int) -> None:
        pod, generation = resident.pod, self._nodes.generation
        if sign > 0:
            self.residents.add(resident)
        else:
            self.residents.remove(resident)
        if self._selector_counts:
            for selector_count in self._queries.matching(pod):
                query: PodQuery = selector_count.query  # type: ignore[assignment]
                plain = len(query.selectors) == 1 and not (pod.terminating or resident.reserved)
                if plain or self.answers(query, resident):
                    selector_count.add(resident.node, row, sign, generation)
        shape = pod.shape
        for term in shape.anti_affinity:
            self._count_term(REPELS, term, resident.node, row, sign)
        for term in shape.pod_preferences:
            self._count_term(PREFERS, term, resident.node, row, sign)
        for term in shape.affinity:
            self._count_term(ATTRACTS, term, resident.node, row, sign)
        if shape.host_ports or pod.claims or pod.disks or pod.gang:
            for mark in _marks_of(resident):
                self._mark(mark, resident.node, row, sign)

    def _count_term(self, kind: str, term: PodTerm, node: str, row: int | None, sign: int) -> None:
        if (term_count := self._term_counts.get((kind, term))) is None:
            term_count = self._term_counts[kind, term] = AffinityTermCount(kind, term)
            self._term_counts_by_selector.add(term.pods, term_count)
        term_count.add(node, row, sign, self._nodes.generation)
        if not term_count.by_node:
            del self._term_counts[kind, term]
            self._term_counts_by_selector.remove(term.pods, term_count)

    def _mark(self, mark: Hashable, node: str, row: int | None, sign: int) -> None:
        selector_count = self.marks.get(mark) or self.marks.setdefault(mark, SelectorCount())
        selector_count.add(node, row, sign, self._nodes.generation)
        if not selector_count.by_node:
            del self.marks[mark]

    def terms_selecting(self, pod: Pod) -> list[AffinityTermCount]:
        """The residents' terms that select the pod."""
        return self._term_counts_by_selector.matching(pod) if self._term_counts else []

    def answers(self, query: PodQuery, resident: Resident) -> bool:
        if (resident.pod.terminating and not query.terminating) or (resident.reserved and not query.reserved):
            return False
        first, *others = query.selectors
        return selects(first, resident.pod, self._namespace_labels) and (
            not others or all(selects(each, resident.pod, self._namespace_labels) for each in others)
        )

    def selector_count(self, query: PodQuery) -> SelectorCount:
        selector_count = self._selector_counts.get(query)
        if selector_count is None:
            if len(self._selector_counts) >= self._sweep_at:
                self._sweep()
            selector_count = self._selector_counts[query] = SelectorCount(query)
            self._queries.add(query.selectors[0], selector_count)
            for resident in self.residents.candidates(query.selectors[0].labels):
                if self.answers(query, resident):
                    selector_count.add(resident.node, None, 1, 0)
        return selector_count

    def _sweep(self) -> None:
        """Stop counting for workloads that have gone."""
        alive = {
            query: selector_count for query, selector_count in self._selector_counts.items() if selector_count.by_node
        }
        self.forget_queries()
        if len(alive) < _MOST_QUERIES:
            self._selector_counts, self._sweep_at = alive, max(_FEWEST_TO_SWEEP, 2 * len(alive))
            for query, selector_count in alive.items():
                self._queries.add(query.selectors[0], selector_count)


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
