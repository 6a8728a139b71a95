"""How many of a gang's members a node, or a domain, could take at the very most.

These are upper bounds, worked out for all nodes at once. They only rule domains out and put them in order: whether a
member fits is still for `Placer.place` to say.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import Floats, Mask
from berth.engine.framework.plugin import Cycle
from berth.engine.framework.victim_policy import VictimPolicy
from berth.engine.placement.gang_members import Members
from berth.engine.placement.placer import Placer
from berth.engine.state.cluster import Cluster, Tracker
from berth.engine.state.indexes import selects
from berth.engine.state.usage import StaleRows
from berth.model.pod import PODS, Pod
from berth.model.selectors import HOSTNAME

Indexes = NDArray[np.intp]

_PLENTY = 1e6  # of members on one node
_TABLES_KEPT = 8


class Capacity:
    """It has a line for each *size*: members with one shape and the same requests, whatever else sets them apart."""

    def __init__(self, members: Members, placer: Placer, displaced: VictimPolicy | None) -> None:
        """With `displaced`, what those pods use and all that is reserved counts as free."""
        cluster = placer.cluster
        by_size: dict[Hashable, list[Pod]] = {}  # one of each kind
        for pod in (kind.sample for kind in members.kinds):
            by_size.setdefault((pod.shape, pod.demand, pod.gang, placer.profiles.of(pod)), []).append(pod)
        sizes = list(by_size.values())
        line_of_sample = {pod.uid: line for line, samples in enumerate(sizes) for pod in samples}
        self.line_of = {uid: line_of_sample[kind.sample.uid] for uid, kind in members.kind_of.items()}

        requests = [_requests_checked(samples[0], placer) for samples in sizes]
        resources = tuple(sorted({resource for checked in requests for resource in checked}))
        self.needs = np.array([[checked.get(name, 0) for name in resources] for checked in requests], np.float64)
        self.free = np.zeros((len(resources), len(cluster.nodes)))
        for line, resource in enumerate(resources):
            self.free[line] = np.subtract(*cluster.usage.of(resource))
        if displaced:
            self.free += cluster.tracker(_Displaceable).usage(displaced, resources)

        self.ceilings = np.zeros((len(sizes), len(cluster.nodes)))  # from all but resources
        for line, samples in enumerate(sizes):
            is_alone = all(_repels_its_like(pod, cluster) for pod in samples)
            may_open = displaced or any(members.kind_of[pod.uid].follows_others for pod in samples)
            self.ceilings[line, _open_nodes(samples, placer, may_open=bool(may_open))] = 1 if is_alone else _PLENTY
        self.slots = np.array([slots(self.free, *size) for size in zip(self.needs, self.ceilings, strict=True)])

    def counts(self, members: Sequence[Pod]) -> Counter[int]:
        """By line."""
        return Counter(self.line_of[member.uid] for member in members)

    def at_most(self, counts: Counter[int], rows: Indexes, domains: Indexes) -> Indexes:
        """How many of the members each domain could take. `domains` numbers that of each row, from 0."""
        most: Floats = sum(
            (np.minimum(np.bincount(domains, self.slots[line, rows]), count) for line, count in counts.items()),
            start=np.zeros(domains.max(initial=-1) + 1),
        )
        if len(counts) > 1:  # the sizes compete
            lines = list(counts)
            usable = self.slots[lines][:, rows] > 0
            for free, needs in zip(self.free, self.needs[lines].T, strict=True):
                supply = np.bincount(domains, free[rows] * usable[needs > 0].any(axis=0))
                smallest_first = np.sort(np.repeat(needs, list(counts.values()))).cumsum()
                most = np.minimum(most, np.searchsorted(smallest_first, supply, side="right"))
        return most.astype(np.intp)

    def copies(self, counts: Counter[int], rows: Indexes, domains: Indexes) -> Floats:
        """How many times over each domain has room for the members that it has least room for."""
        shares = [np.bincount(domains, self.slots[line, rows]) / count for line, count in counts.items()]
        return np.asarray(np.min(shares, axis=0))


def slots(free: Floats, needs: Floats, ceiling: Floats) -> Floats:
    """How many pods with these needs each node has room for. `free` has a line for each resource."""
    needed = needs > 0
    by_resources = np.floor(free[needed] / needs[needed, None]).min(axis=0, initial=_PLENTY)
    return np.asarray(np.minimum(np.maximum(by_resources, 0), ceiling))


def _requests_checked(pod: Pod, placer: Placer) -> dict[str, int]:
    cycle = Cycle(pod, placer.cluster, placer.now)
    return dict(request for plugin in placer.profiles.of(pod).filter for request in plugin.requests_checked(cycle))


def _open_nodes(samples: list[Pod], placer: Placer, *, may_open: bool) -> Mask:
    """`may_open`: a node that refuses them now need not go on doing so."""
    has_stranded_claims = any(pod.resource_claim_keys for pod in samples)  # perhaps; they would be deallocated
    nodes = placer.nodes_for_shape(samples[0]) if may_open or has_stranded_claims else placer.feasible_for_some(samples)
    for allowed in placer.options.among.values():
        nodes = nodes & allowed
    return nodes


def _repels_its_like(pod: Pod, cluster: Cluster) -> bool:
    terms = (term for term in pod.shape.anti_affinity if term.topology_key == HOSTNAME)
    repels = any(selects(term.pods, pod, cluster.namespace_labels) for term in terms)
    return repels and cluster.nodes.topology(HOSTNAME).complete


class _Displaceable(Tracker):
    """What each node would get back without its reservations and a policy's victims. Only changed rows are redone."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._tables: dict[tuple[VictimPolicy, tuple[str, ...]], tuple[StaleRows, Floats]] = {}

    def usage(self, policy: VictimPolicy, resources: tuple[str, ...]) -> Floats:
        cluster, size = self.cluster, (len(resources), len(self.cluster.nodes))
        known = self._tables.pop((policy, resources), None)
        stale, table = known or (cluster.usage.stale_rows(), np.zeros(size))
        rows = stale.take()
        if rows is None or table.shape != size:
            rows, table = set(range(size[1])), np.zeros(size)
        for row in rows:
            residents = cluster.residents_on(cluster.nodes.names[row])
            going = [other.pod.demand for other in residents if other.reserved or policy.allows(other.pod)]
            table[:, row] = [
                len(going) if name == PODS else sum(demand.of(name) for demand in going) for name in resources
            ]
        self._tables[policy, resources] = stale, table
        if len(self._tables) > _TABLES_KEPT:
            del self._tables[next(iter(self._tables))]
        return table
