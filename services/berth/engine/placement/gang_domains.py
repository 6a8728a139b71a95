"""The topology domains in which a gang is tried, and their order.

A *scope* is the gang, or one of its pod sets, with the levels that it asks for. For each scope the tightest level comes
first: every rack that might take it, then every block, and so on up to the level that is required, or the cluster.
Within a level the domain with the least to spare comes first, which leaves the large ones for large gangs. In a domain
that is wider than was preferred, the members fill as few of its racks as they can.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from berth.engine.arrays import Mask
from berth.engine.placement.gang_capacity import Capacity, Indexes
from berth.engine.placement.gang_levels import Levels, each_domain, ranked_by_value
from berth.engine.placement.gang_members import Members
from berth.engine.placement.gang_spec import GangSpec, Quorum, pod_set_of
from berth.engine.placement.options import Among
from berth.engine.placement.placer import Placer
from berth.engine.state.cluster import Cluster
from berth.engine.state.nodes import Nodes
from berth.model.pod import Pod, PodSet

_MOST_COMBINATIONS = 64  # of domains for several scopes, beyond the first


class Scope(NamedTuple):
    pod_set: PodSet | None  # None: the whole gang
    levels: Levels
    members: list[Pod]
    bound_rows: list[int]  # of the nodes of its members that have one; they have chosen the domain for all
    hinted_rows: list[int]


def scopes_of(spec: GangSpec, members: Members, placer: Placer, *, with_preferences: bool) -> list[Scope]:
    """The gang first, and then its pod sets, the largest first. Those that ask for nothing are left out."""
    cluster, hints, rows = placer.cluster, placer.options.hints, placer.cluster.nodes.rows
    own_sets = filter(None, dict.fromkeys(pod_set_of(variant.sample) for variant in members.variants))
    scopes = []
    for pod_set in (None, *own_sets):
        asked = spec.levels(pod_set, cluster)
        if (levels := asked if with_preferences else Levels(asked.required)).keys:
            pods = [pod for pod in members.all if pod_set in (None, pod_set_of(pod))]
            hinted_rows = [rows[hints[pod.uid]] for pod in pods if hints.get(pod.uid) in rows]
            scopes.append(Scope(pod_set, levels, pods, spec.bound_rows(pod_set, cluster), hinted_rows))
    return sorted(scopes, key=lambda scope: -len(scope.members))


class Domain:
    """The nodes to which a scope is kept."""

    def __init__(self, scope: Scope, depth: int, nodes: Mask, capacity: Capacity, all_nodes: Nodes) -> None:
        """`depth` is how many of the scope's levels it is one domain of."""
        self.scope, self.depth, self.nodes = scope, depth, nodes
        self._capacity, self._all_nodes = capacity, all_nodes

    @property
    def reason(self) -> str:
        whose = "pod set's" if self.scope.pod_set else "gang's"
        return f"node(s) were outside the {whose} {self.scope.levels.keys[self.depth - 1]}"

    @cached_property
    def fill_order(self) -> Indexes | None:
        """A rank for each node. Those of one rank are filled before the next are begun. None if all are alike."""
        if not ((keys := self.scope.levels.keys[self.depth :]) and self.nodes.any()):
            return None
        ranks, counts = np.zeros(len(self.nodes), np.intp), self._capacity.counts(self.scope.members)
        ranks[self.nodes] = self._ranks(np.flatnonzero(self.nodes), keys, counts, counts.total())
        return ranks

    def _ranks(self, rows: Indexes, keys: Sequence[str], counts: Counter[int], wanted: int) -> Indexes:
        """Of the rows. First come the domains that the gang is in already, and then the largest, but for the last that
        is needed: that is the smallest that takes the rest. Nodes without the label come after all."""
        ids, domains = np.unique(self._all_nodes.remember(ranked_by_value, keys[0])[rows], return_inverse=True)
        takes = self._capacity.at_most(counts, rows, domains)
        is_begun = np.bincount(domains, np.isin(rows, self.scope.bound_rows)) > 0
        order = np.lexsort((-takes, ~is_begun, ids == 0))
        before = takes[order].cumsum() - takes[order]
        last = int(np.searchsorted(before, wanted)) - 1
        enough = np.flatnonzero((takes[order] >= wanted - before[last]) & (ids[order] != 0))
        if not is_begun[order[last]] and len(enough) and (tightest := enough[takes[order[enough]].argmin()]) > last:
            order[[last, tightest]] = order[[tightest, last]]
        ranks = order.argsort()[domains] * len(rows)
        for place, domain in enumerate(order[: last + 1].tolist()) if len(keys) > 1 else ():
            if share := min(takes[domain], wanted - before[place]):
                inside = domains == domain
                ranks[inside] += self._ranks(rows[inside], keys[1:], counts, share)
        return np.unique(ranks, return_inverse=True)[1]


class Confinement(NamedTuple):
    """A domain for each scope."""

    domains: tuple[Domain, ...]
    at_most: int  # members could be placed in it

    @property
    def name(self) -> tuple[tuple[int, int], ...]:
        return tuple((domain.depth, int(domain.nodes.argmax())) for domain in self.domains if len(domain.nodes))

    @property
    def is_widest(self) -> bool:
        """Whether no mere preference narrows it."""
        return all(domain.depth == len(domain.scope.levels.required) for domain in self.domains)

    def among(self, member: Pod) -> Among:
        return {domain.reason: domain.nodes for domain in self._of(member) if domain.depth}

    def fill_order(self, member: Pod) -> Indexes | None:
        return next((domain.fill_order for domain in reversed(self._of(member)) if domain.fill_order is not None), None)

    def _of(self, member: Pod) -> list[Domain]:
        return [domain for domain in self.domains if domain.scope.pod_set in (None, pod_set_of(member))]


class Domains:
    def __init__(self, scopes: list[Scope], members: Members, capacity: Capacity, nodes: Nodes) -> None:
        self._scopes, self._members, self._capacity, self._nodes = scopes, members, capacity, nodes
        self._combinations = 0

    @property
    def were_cut_short(self) -> bool:
        return self._combinations > _MOST_COMBINATIONS + len(self._scopes)

    def tightest_first(self, quorum: Quorum) -> Iterator[Confinement]:
        """Those that might meet the quorum, at every level."""
        return self._all(quorum, None)

    def roomiest_first(self, quorum: Quorum, by: Capacity | None = None) -> Iterator[Confinement]:
        """Those of the required levels that might meet the quorum. `by` is another measure of room to sort them by."""
        return self._all(quorum, by or self._capacity)

    def roomiest(self) -> Confinement:
        """Whether or not it would do. If no node has a required label, it has no nodes."""
        nowhere = [self._domain(scope, len(scope.levels.required), ~self._nodes.all) for scope in self._scopes]
        return next(self.roomiest_first(Quorum(0)), Confinement(tuple(nowhere), 0))

    def _all(self, quorum: Quorum, room: Capacity | None) -> Iterator[Confinement]:
        self._combinations = 0
        at_most = self._at_most(self._members.all, self._nodes.all)
        if at_most >= quorum.missing:
            yield from self._extended(Confinement((), at_most), quorum, room)

    def _extended(self, chosen: Confinement, quorum: Quorum, room: Capacity | None) -> Iterator[Confinement]:
        if len(chosen.domains) == len(self._scopes):
            yield chosen
            return
        scope = self._scopes[len(chosen.domains)]
        within = next((domain.nodes for domain in chosen.domains if not domain.scope.pod_set), self._nodes.all)
        outsiders = len(self._members.all) - len(scope.members)
        for domain, at_most in self._of_scope(scope, within, quorum.missing - outsiders, room):
            # Pod sets that were given the same nodes must fit there together.
            of_pod_sets = [earlier for earlier in chosen.domains if earlier.scope.pod_set]
            rivals = [earlier for earlier in of_pod_sets if not (earlier.nodes & ~domain.nodes).any()]
            together = [pod for sharer in (domain, *rivals) for pod in sharer.scope.members]
            at_most = self._at_most(together, domain.nodes) if rivals else at_most
            at_most += len(self._members.all) - len(together)
            if at_most >= quorum.missing:
                self._combinations += bool(chosen.domains)
                if self.were_cut_short:
                    return
                extended = Confinement((*chosen.domains, domain), min(at_most, chosen.at_most))
                yield from self._extended(extended, quorum, room)

    def _of_scope(self, scope: Scope, within: Mask, needed: int, room: Capacity | None) -> Iterator[tuple[Domain, int]]:
        """Each with the most members that it could take."""
        keys, required = scope.levels.keys, len(scope.levels.required)
        counts = self._capacity.counts(scope.members)
        for depth in range(required if room else len(keys), required - 1, -1):
            ids = scope.levels.domains(self._nodes, scope.bound_rows, depth)
            rows = np.flatnonzero(within & (ids != 0))
            if not len(rows):
                continue
            numbers, domains = np.unique(ids[rows], return_inverse=True)
            at_most = self._capacity.at_most(counts, rows, domains)
            copies = (room or self._capacity).copies(counts, rows, domains)
            is_elsewhere = ~np.isin(numbers, ids[scope.hinted_rows])
            if room:
                order = np.lexsort((copies, -room.at_most(counts, rows, domains), is_elsewhere))
            else:
                order = np.lexsort((copies, is_elsewhere))
            for place in order[at_most[order] >= needed].tolist():
                yield self._domain(scope, depth, within & (ids == numbers[place])), int(at_most[place])

    def _domain(self, scope: Scope, depth: int, nodes: Mask) -> Domain:
        return Domain(scope, depth, nodes, self._capacity, self._nodes)

    def _at_most(self, members: Sequence[Pod], nodes: Mask) -> int:
        rows = np.flatnonzero(nodes)
        return int(self._capacity.at_most(self._capacity.counts(members), rows, np.zeros_like(rows)).sum())


def domains_to_move_within(members: Sequence[tuple[Pod, str]], cluster: Cluster) -> Iterator[Mask]:
    """For a gang that moves whole, given with its nodes: where it has what it requires, and what it prefers and has."""
    spec, nodes = GangSpec.of([pod for pod, _ in members], cluster), cluster.nodes
    rows, keys = [nodes.rows[node] for _, node in members if node in nodes.rows], set[str]()
    for pod_set in (None, *spec.pod_sets):
        levels = spec.levels(pod_set, cluster)
        keys.update(levels.required)
        for key in levels.preferred:
            if len(ids := set(nodes.topology(key).ids[rows].tolist())) != 1 or ids == {0}:
                break
            keys.add(key)
    return each_domain(Levels(tuple(sorted(keys))).domains(nodes))
