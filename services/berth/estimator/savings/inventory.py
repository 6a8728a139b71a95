"""The cluster as arrays, for laying pods out quickly. It only guides: the engine has the last word on every move.

An *item* is a pod that could move, or several that must share a host. A *place* is a node of today, or a new node of
a pool. Items that the same places suit are of one *class*.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.engine.arrays import Floats, Ids, Mask
from berth.engine.engine import Engine
from berth.engine.framework.plugin import PluginFailed
from berth.engine.state.ephemeral_claims import renew_ephemeral_claims
from berth.estimator.catalog.min_values import unmet
from berth.estimator.draining import with_the_os_of
from berth.estimator.holds import pods_to_move
from berth.estimator.offers import probe_name
from berth.estimator.savings.crowding import Crowding, Marks
from berth.estimator.savings.dependents import Dependents
from berth.estimator.savings.devices import DeviceCounts
from berth.estimator.savings.fleet import Fleet
from berth.model.node_pools import NodePool
from berth.model.pod import CPU, MEMORY, PODS, Pod
from berth.model.selectors import HOSTNAME, ZONE


class Classes(NamedTuple):
    of_item: Ids
    suits: Mask  # class x place


class Inventory:
    def __init__(self, engine: Engine, fleet: Fleet, dependents: Dependents, now: float) -> None:
        self._cluster = cluster = engine.cluster
        self._headroom = fleet.bounds.headroom
        self.nodes, self.pools = list(fleet.prices), fleet.pools
        self.place_of = {name: place for place, name in enumerate(self.nodes)}
        self.place_of_pool = {pool: place for place, pool in enumerate(self.pools, len(self.nodes))}
        node_pools = cluster.objects(NodePool).values()
        self._with_min_values = [(found, self._places_of(found)) for found in node_pools if found.min_values]
        by_node = {node: list(_items(pods_to_move(cluster, node), dependents)) for node in fleet.removable()}
        self.items = [item for items in by_node.values() for item in items]
        self.sources: Ids = np.array([self.place_of[node] for node, items in by_node.items() for _ in items], np.int32)
        self.moves: Ids = np.array([len(item) for item in self.items], np.int32)
        self.crowding = Crowding(cluster, (resident.pod for resident in cluster.residents.values()))
        self.marks = [self.crowding.marks(item) for item in self.items]
        offered = {resource for node in cluster.nodes for resource in node.allocatable}
        requested = {resource for item in self.items for pod in item for resource, _ in pod.demand.requests}
        self._resources = [PODS, *sorted(offered & requested - {PODS})]
        self._devices = DeviceCounts(cluster, (pod for item in self.items for pod in item), offered)
        columns = len(self._resources) + len(self._devices.classes)
        self.sizes: Floats = np.array([self._size(item) for item in self.items], float).reshape(-1, columns)
        names = [*self.nodes, *map(probe_name, self.pools)]
        with cluster.what_if():
            for pool in self.pools:
                pool.join(cluster, probe_name(pool))
            self._rows = np.array([cluster.nodes.rows[name] for name in names], np.int32)
            self.free_when_new = self.free(names[len(self.nodes) :])
            self.marks_when_new = [self.marks_on(probe_name(pool)) for pool in self.pools]
            self.by_filters = self._by_filters(engine, now)
            ties = [frozenset().union(*map(dependents.topology_ties, item)) for item in self.items]
            self.within_ties = self._narrowed(ties)
            self.within_zones = self._narrowed([keys | {ZONE} for keys in ties])

    def free(self, nodes: Sequence[str]) -> Floats:
        """Node x resource: what they have to spare now, beyond the headroom. It may be below 0."""
        rows = [self._cluster.nodes.rows[name] for name in nodes]
        free = np.zeros((len(rows), len(self._resources)))
        for column, resource in enumerate(self._resources):
            allocatable, used = self._cluster.usage.of(resource)
            usable = 1 - self._headroom if resource in (CPU, MEMORY) else 1
            free[:, column] = usable * allocatable[rows] - used[rows]
        return np.hstack([free, self._devices.free(nodes)])

    def marks_on(self, node: str) -> list[Marks | None]:
        residents = self._cluster.residents_on(node)
        return [marks for resident in residents if (marks := self.crowding.marks_of(resident.pod))]

    def _places_of(self, node_pool: NodePool) -> Ids:
        return np.array([place for pool, place in self.place_of_pool.items() if pool.node_pool is node_pool], np.int32)

    def _size(self, item: list[Pod]) -> list[int]:
        requests = (sum(pod.demand.of(resource) for pod in item) for resource in self._resources[1:])
        return [len(item), *requests, *self._devices.of(item)]

    def _by_filters(self, engine: Engine, now: float) -> Classes:
        """A pod may also stay where it is, whatever the filters say."""
        by_key: dict[Hashable, Mask] = {}
        same_os = cache(lambda source: with_the_os_of(self._cluster, self.nodes[source])[self._rows])
        classes, of_item = _Interned(len(self._rows)), []
        for item, source in zip(self.items, self.sources.tolist(), strict=True):
            masks = [same_os(source)]
            for pod in map(_without_rules_about_pods, item):
                if (key := engine.equivalence_key(pod)) not in by_key:
                    by_key[key] = self._with_enough_choice(pod, _suitable_when_empty(engine, pod, now)[self._rows])
                masks.append(by_key[key])
            suits = np.logical_and.reduce(masks)
            suits[source] = True
            of_item.append(classes.id_of(suits))
        return classes.of(of_item)

    def _with_enough_choice(self, pod: Pod, suits: Mask) -> Mask:
        """Without the offerings of each NodePool that has fewer for the pod than its `minValues`."""
        for node_pool, places in self._with_min_values:
            holds_it = suits[places] & (self.free_when_new[places - len(self.nodes)] >= self._size([pod])).all(axis=1)
            if unmet(node_pool.min_values, [self.pools[place] for place in places[holds_it] - len(self.nodes)]):
                suits[places] = False
        return suits

    def _narrowed(self, ties: Sequence[frozenset[str]]) -> Classes:
        """Each item keeps to the domain that it is in, for each of its topology keys."""
        keys = frozenset().union(*ties) - {HOSTNAME}
        domains: Mapping[str, Ids] = {key: self._cluster.nodes.topology(key).ids[self._rows] for key in keys}
        known: dict[Hashable, int] = {}
        classes, of_item = _Interned(len(self._rows)), []
        for wide, source, tied in zip(self.by_filters.of_item.tolist(), self.sources.tolist(), ties, strict=True):
            own = frozenset((key, int(domains[key][source])) for key in tied & keys if domains[key][source])
            if (wide, own) not in known:
                masks = [self.by_filters.suits[wide], *(domains[key] == domain for key, domain in own)]
                known[wide, own] = classes.id_of(np.logical_and.reduce(masks))
            of_item.append(known[wide, own])
        return classes.of(of_item)


class _Interned:
    def __init__(self, places: int) -> None:
        self._places = places
        self._ids: dict[bytes, int] = {}

    def id_of(self, suits: Mask) -> int:
        return self._ids.setdefault(suits.tobytes(), len(self._ids))

    def of(self, of_item: list[int]) -> Classes:
        suits = np.frombuffer(b"".join(self._ids), np.bool_).reshape(len(self._ids), self._places)
        return Classes(np.array(of_item, np.int32), suits)


def _items(pods: Iterable[Pod], dependents: Dependents) -> Iterator[list[Pod]]:
    together = []
    for pod in pods:
        if dependents.is_tied_to_its_host(pod):
            together.append(pod)
        else:
            yield [pod]
    if together:
        yield together


def _without_rules_about_pods(pod: Pod) -> Pod:
    shape = replace(pod.shape, spread=(), affinity=(), anti_affinity=(), pod_preferences=(), images=())
    return replace(pod.replacement(), shape=shape)


def _suitable_when_empty(engine: Engine, pod: Pod, now: float) -> Mask:
    """The nodes to which the filters object, if at all, only because of the pods that are there."""
    cluster = engine.cluster
    with cluster.what_if():
        cluster.remove_pod(pod.uid)
        renew_ephemeral_claims(cluster, pod)
        try:
            blockers = engine.evaluate(pod, now).blockers()
        except PluginFailed:
            return ~cluster.nodes.all
        suitable = cluster.nodes.all
        for _, rejection in blockers:
            suitable = suitable & (~rejection.nodes | rejection.preemption_helps)
        return suitable
