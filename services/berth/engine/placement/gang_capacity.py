"""How many of a gang's members a node, or a domain, could take at the very most.

These are upper bounds, worked out for all nodes at once. They only rule domains out and put them in order: whether a
member fits is still for `Placer.place` to say.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import Floats, Mask
from berth.engine.framework.plugin import Cycle
from berth.engine.framework.victim_policy import VictimPolicy
from berth.engine.placement.displaceable import free_capacity, requests_checked
from berth.engine.placement.gang_members import Members
from berth.engine.placement.placer import Placer
from berth.engine.state.cluster import Cluster
from berth.engine.state.indexes import selects
from berth.model.pod import Pod
from berth.model.selectors import HOSTNAME

Indexes = NDArray[np.intp]

_PLENTY = 1e6  # of members on one node
_MOST_SIZES = 64


class Size(NamedTuple):
    needs: Floats  # of each resource
    ceiling: Floats  # the most that each node may get, whatever it has free


class Capacity:
    """It has a line for each *size*: members with one shape and the same requests, whatever else sets them apart.

    Unless it `is_exact`, some lines stand for several sizes, and have the least that any of those requests.
    """

    def __init__(self, members: Members, placer: Placer, displaced: VictimPolicy | None) -> None:
        """With `displaced`, what those pods use and all that is reserved counts as free."""
        cluster = placer.cluster
        sizes = _by_size([variant.sample for variant in members.variants], placer)
        self.is_exact = all(pod.demand == samples[0].demand for samples in sizes for pod in samples)
        line_of_sample = {pod.uid: line for line, samples in enumerate(sizes) for pod in samples}
        self.line_of = {uid: line_of_sample[variant.sample.uid] for uid, variant in members.variant_of.items()}

        requests = [_least_requests(samples, placer) for samples in sizes]
        resources = tuple(sorted({resource for checked in requests for resource in checked}))
        self.needs = np.array([[checked.get(name, 0) for name in resources] for checked in requests], np.float64)
        self.free = free_capacity(cluster, resources, displaced)

        self.ceilings = np.zeros((len(sizes), len(cluster.nodes)))  # from all but resources
        for line, samples in enumerate(sizes):
            is_alone = all(_repels_its_like(pod, cluster) for pod in samples)
            may_open = displaced or any(members.variant_of[pod.uid].follows_others for pod in samples)
            self.ceilings[line, _open_nodes(samples, placer, may_open=bool(may_open))] = 1 if is_alone else _PLENTY
            if not displaced:
                most = sum(_most_on_each_node(pod, placer) for pod in samples)
                self.ceilings[line] = np.minimum(self.ceilings[line], most)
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


def fewest_places_lost(free: Floats, placed: Size, count: int, other: Size) -> float:
    """How many places for pods of the other size it costs, at the very least, to place so many of one size."""
    places, before = slots(free, *placed), slots(free, *other)
    rates = np.full(len(places), np.inf)  # for each pod, on a node that gets the number at which they cost least
    for number in range(1, int(min(count, places.max(initial=0))) + 1):
        lost = before - slots(free - number * placed.needs[:, None], *other)
        rates = np.where(places >= number, np.minimum(rates, lost / number), rates)
    cheapest_first = np.argsort(rates)[: np.isfinite(rates).sum()]
    taken = np.diff(np.minimum(places[cheapest_first].cumsum(), count), prepend=0)
    return math.floor(float(taken @ rates[cheapest_first]))


def _by_size(samples: list[Pod], placer: Placer) -> list[list[Pod]]:
    """Of one member of each variant, the largest first. Where there are very many sizes, neighbours are joined."""
    ranks = {demand: rank for rank, demand in enumerate(dict.fromkeys(pod.demand for pod in samples))}
    joined = math.ceil(len(ranks) / _MOST_SIZES)
    by_size: dict[Hashable, list[Pod]] = {}
    for pod in samples:
        by_size.setdefault((pod.shape, ranks[pod.demand] // joined, pod.gang, placer.profiles.of(pod)), []).append(pod)
    return list(by_size.values())


def _least_requests(samples: list[Pod], placer: Placer) -> dict[str, int]:
    cycles = (Cycle(pod, placer.cluster, placer.now) for pod in {pod.demand: pod for pod in samples}.values())
    requests = [requests_checked(cycle, placer.profiles.of(cycle.pod)) for cycle in cycles]
    return {resource: min(checked.get(resource, 0) for checked in requests) for resource in requests[0]}


def _most_on_each_node(pod: Pod, placer: Placer) -> Floats | float:
    cycle = Cycle(pod, placer.cluster, placer.now)
    most: Floats | float = _PLENTY
    for plugin in placer.profiles.of(pod).filter:
        if (limit := plugin.most_on_each_node(cycle)) is not None:
            most = np.minimum(most, limit)
    return most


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
