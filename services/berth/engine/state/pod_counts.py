"""A count for each selector and affinity term in use, kept up to date as pods come and go."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator

from berth.engine.state.indexes import NamespaceLabels, PodIndex, SelectorIndex, selects, tally
from berth.engine.state.node_counts import NodeCounts
from berth.engine.state.nodes import Nodes
from berth.engine.state.resident import Resident
from berth.engine.state.topology import Counts
from berth.model.objects import Value
from berth.model.pod import Pod
from berth.model.selectors import PodSelector
from berth.model.shape import PodTerm, Shape

_FEWEST_TO_SWEEP = 2048
_MOST_QUERIES = 200_000


class PodQuery(Value, frozen=True):
    """The pods that match all the selectors."""

    selectors: tuple[PodSelector, ...]
    terminating: bool = True  # whether those count
    reserved: bool = True


class SelectorCount(NodeCounts):
    __slots__ = ("query",)

    def __init__(self, query: PodQuery) -> None:
        super().__init__()
        self.query = query


AFFINITY, ANTI_AFFINITY, PREFERRED = "required affinity", "required anti-affinity", "preferred"


class AffinityTermCount(NodeCounts):
    """The residents that have one term."""

    __slots__ = "_by_domain", "kind", "term"

    def __init__(self, kind: str, term: PodTerm) -> None:
        super().__init__()
        self.kind, self.term = kind, term
        self._by_domain: Counts | None = None

    def forget_views(self) -> None:
        self._views, self._by_domain = {}, None

    def by_domain(self, nodes: Nodes) -> Counts:
        if self._by_domain is None:
            self._by_domain = self.over(nodes.topology(self.term.topology_key), nodes)
        return self._by_domain


class PodCounts:
    """A count for each selector that has been asked about, and for each affinity term that is had or expected."""

    def __init__(self, nodes: Nodes, namespace_labels: NamespaceLabels) -> None:
        self.residents = PodIndex()
        self.label_keys: Counter[str] = Counter()  # those that any count's selector reads
        self._repelling_label_keys: Counter[str] = Counter()
        self._new_selectors: list[PodSelector] | None = None
        self._nodes = nodes
        self._namespace_labels = namespace_labels
        self._terms: dict[tuple[str, PodTerm], AffinityTermCount] = {}
        self._terms_by_selector: SelectorIndex[AffinityTermCount] = SelectorIndex(namespace_labels)
        self._queries: dict[PodQuery, SelectorCount] = {}
        self._queries_by_selector: SelectorIndex[SelectorCount] = SelectorIndex(namespace_labels)
        self._across_namespaces: set[PodQuery] = set()  # the queries that read namespaces' labels
        self._sweep_at = _FEWEST_TO_SWEEP
        self._runs: list[tuple[list[Resident], list[tuple[NodeCounts, ...]]]] = []  # not yet counted by node

    def count(self, resident: Resident, row: int | None, sign: int) -> None:
        if self._runs:
            self.catch_up()
        pod, generation = resident.pod, self._nodes.generation
        if sign > 0:
            self.residents.add(resident)
        else:
            self.residents.remove(resident)
        if self._queries:
            for counts in self._queries_by_selector.matching(pod):
                if self._is_in(counts.query, resident):
                    counts.add(resident, row, sign, generation)
        shape = pod.shape
        if shape.anti_affinity or shape.pod_preferences or shape.affinity:
            for kind, term in _terms_of(shape):
                self._count_term(kind, term, resident, row, sign)

    def add_counted(self, residents: list[Resident], counted_in: list[tuple[NodeCounts, ...]]) -> None:
        """Residents that have been counted by domain. Counting them by node waits until a count is next given out."""
        self.residents.add_all(residents)
        if any(counted_in):
            self._runs.append((residents, counted_in))

    def catch_up(self) -> None:
        for residents, counted_in in self._runs:
            for resident, its_counts in zip(residents, counted_in, strict=False):
                for counts in its_counts:
                    if not counts.by_node:
                        self._note_if_repelling(counts, 1)
                    counts.add(resident, None, 1, 0)
        self._runs.clear()

    def repelling_label_keys(self) -> Container[str]:
        """Those that the residents' required anti-affinity reads."""
        self.catch_up()
        return self._repelling_label_keys

    def _note_if_repelling(self, counts: NodeCounts, sign: int) -> None:
        """It gets its first resident (1) or has lost its last (-1)."""
        if isinstance(counts, AffinityTermCount) and counts.kind == ANTI_AFFINITY:
            tally(self._repelling_label_keys, counts.term.pods.labels.keys, sign)

    def counting(self, pod: Pod) -> tuple[NodeCounts, ...]:
        """Those of the present counts that the pod would add to."""
        resident, candidates = Resident(pod.uid, pod, ""), self._queries_by_selector.matching(pod)
        of_queries = [counts for counts in candidates if self._is_in(counts.query, resident)]
        return *of_queries, *filter(None, map(self._terms.get, _terms_of(pod.shape)))

    def _is_in(self, query: PodQuery, resident: Resident) -> bool:
        """For a resident that the first selector is known to match."""
        is_plain = len(query.selectors) == 1 and not (resident.pod.terminating or resident.reserved)
        return is_plain or self.answers(query, resident)

    def expect_terms_of(self, pod: Pod) -> None:
        """Make a count for each of its affinity terms, which stays empty until a resident has the term."""
        for kind, term in _terms_of(pod.shape):
            if (kind, term) not in self._terms:
                self._sweep_if_due()
                self._add_term(kind, term)

    def _count_term(self, kind: str, term: PodTerm, resident: Resident, row: int | None, sign: int) -> None:
        counts = self._terms.get((kind, term)) or self._add_term(kind, term)
        if not counts.by_node:
            self._note_if_repelling(counts, 1)
        counts.add(resident, row, sign, self._nodes.generation)
        if not counts.by_node:
            self._note_if_repelling(counts, -1)
            self._forget_term(counts)

    def _add_term(self, kind: str, term: PodTerm) -> AffinityTermCount:
        counts = self._terms[kind, term] = AffinityTermCount(kind, term)
        self._terms_by_selector.add(term.pods, counts)
        self._note_selectors((term.pods,), 1)
        return counts

    def _forget_term(self, counts: AffinityTermCount) -> None:
        term = counts.term
        del self._terms[counts.kind, term]
        self._terms_by_selector.remove(term.pods, counts)
        self._note_selectors((term.pods,), -1)

    def _note_selectors(self, selectors: tuple[PodSelector, ...], sign: int) -> None:
        """Those of a count that was made (1) or dropped (-1)."""
        if sign < 0:
            self._new_selectors = None
        elif self._new_selectors is not None:
            self._new_selectors += selectors
        for selector in selectors:
            tally(self.label_keys, selector.labels.keys, sign)

    def take_new_selectors(self) -> list[PodSelector] | None:
        """Those of the counts that were made since the last call. None if a count was dropped meanwhile."""
        selectors, self._new_selectors = self._new_selectors, []
        return selectors

    def terms_selecting(self, pod: Pod) -> list[AffinityTermCount]:
        """The terms that select the pod. One that is only expected has no residents."""
        if self._runs:
            self.catch_up()
        return self._terms_by_selector.matching(pod) if self._terms else []

    def answers(self, query: PodQuery, resident: Resident) -> bool:
        if (resident.pod.terminating and not query.terminating) or (resident.reserved and not query.reserved):
            return False
        first, *others = query.selectors
        return selects(first, resident.pod, self._namespace_labels) and (
            not others or all(selects(other, resident.pod, self._namespace_labels) for other in others)
        )

    def selector_count(self, query: PodQuery) -> SelectorCount:
        if self._runs:
            self.catch_up()
        counts = self._queries.get(query)
        if counts is None:
            self._sweep_if_due()
            counts = self._queries[query] = SelectorCount(query)
            self._queries_by_selector.add(query.selectors[0], counts)
            self._note_selectors(query.selectors, 1)
            if any(selector.namespace_selector for selector in query.selectors):
                self._across_namespaces.add(query)
            for resident in self.residents.candidates(query.selectors[0]):
                if self.answers(query, resident):
                    counts.add(resident, None, 1, 0)
        return counts

    def namespace_changed(self) -> None:
        for query in list(self._across_namespaces):
            self._forget(query)

    def _sweep_if_due(self) -> None:
        """Stop counting for workloads that have gone, or that never came."""
        if max(len(self._queries), len(self._terms)) < self._sweep_at:
            return
        self.catch_up()
        for unused in [counts for counts in self._terms.values() if not counts.by_node]:
            self._forget_term(unused)
        too_many = sum(bool(counts.by_node) for counts in self._queries.values()) >= _MOST_QUERIES
        for query in [query for query, counts in self._queries.items() if too_many or not counts.by_node]:
            self._forget(query)
        self._sweep_at = max(_FEWEST_TO_SWEEP, 2 * len(self._queries), 2 * len(self._terms))

    def _forget(self, query: PodQuery) -> None:
        self._queries_by_selector.remove(query.selectors[0], self._queries.pop(query))
        self._across_namespaces.discard(query)
        self._note_selectors(query.selectors, -1)


def _terms_of(shape: Shape) -> Iterator[tuple[str, PodTerm]]:
    for term in shape.anti_affinity:
        yield ANTI_AFFINITY, term
    for term in shape.pod_preferences:
        yield PREFERRED, term
    for term in shape.affinity:
        yield AFFINITY, term
