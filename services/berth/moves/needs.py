"""What a pod needs of a node, as far as that can be counted, and how many pods must at least leave to free it.

None of this decides a fit. It is only optimistic arithmetic that orders the search and cuts it short.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from berth.engine.arrays import Floats, Mask
from berth.engine.engine import Engine
from berth.engine.state.cluster import Cluster
from berth.engine.state.pod_claims import claims_key, claims_of
from berth.model.pod import PODS, Pod
from berth.model.resource_claims import DEVICES, ExactRequest, ResourceClaim, claim_use
from berth.moves.movable import MovablePods, Unit
from berth.plugins.devices.matching import matcher_of


class Resource(NamedTuple):
    """An entry of a node's allocatable, or devices, or both: an extended resource that a DeviceClass stands behind."""

    name: str = ""
    devices: ExactRequest | None = None

    def __str__(self) -> str:
        return self.name or f"devices of the class {self.devices.device_class if self.devices else ''}"

    def free(self, cluster: Cluster) -> Floats:
        """By node."""
        allocatable, used = cluster.usage.of(self.name)
        if self.devices is None:
            return allocatable - used
        return np.where(allocatable > 0, allocatable - used, matcher_of(cluster).free_by_node(self.devices))

    def most_on_one(self, cluster: Cluster, among: Mask) -> float:
        """What the largest of these nodes has in all. Devices are not counted."""
        return math.inf if self.devices else float(cluster.usage.of(self.name)[0].max(where=among, initial=0))

    def free_in_all(self, cluster: Cluster) -> float:
        """Moves do not change it. A pod may move to another kind of device, so all of the drivers' devices count."""
        allocatable, used = cluster.usage.of(self.name)
        total = float(np.maximum(allocatable - used, 0).sum())
        if self.devices is None:
            return total
        if not self.is_countable(cluster):
            return math.inf
        matcher = matcher_of(cluster)
        inventory, drivers = matcher.inventory, np.array([driver for driver, _ in matcher.inventory.varieties])
        suitable = drivers[np.unique(inventory.variety[matcher.candidates(self.devices).usable])]
        return total + np.count_nonzero(np.isin(drivers, suitable)[inventory.variety] & ~inventory.taken)

    def is_countable(self, cluster: Cluster) -> bool:
        """With shares or partitions, one pod's leaving may free any number of devices."""
        if self.devices is None:
            return True
        inventory = matcher_of(cluster).inventory
        return not (inventory.counters_left or inventory.shareable.any())


class Needs:
    """Make it before any pod is taken off its node on trial."""

    def __init__(self, engine: Engine, movable: MovablePods, now: float) -> None:
        self._engine, self._cluster, self._movable, self._now = engine, engine.cluster, movable, now
        self._devices_held = {uid: _count_devices(uid, engine.cluster) for uid in engine.cluster.claims.holders}
        self._by_kind_of_pod: dict[Hashable, dict[Resource, int]] = {}
        self._tables: dict[Resource, Floats] = {}
        self._countable: dict[Resource, bool] = {}

    def of(self, pod: Pod) -> dict[Resource, int]:
        key = pod.scheduler_name, pod.demand, pod.resource_claims and claims_key(pod, self._cluster)
        if key not in self._by_kind_of_pod:
            self._by_kind_of_pod[key] = requested(pod, self._engine, self._now)
        return self._by_kind_of_pod[key]

    def freed_by(self, unit: Unit, node: str, resource: Resource) -> float:
        """The most that its leaving frees on the node."""
        freed = 0.0
        for pod, source in unit:
            if source != node:
                continue
            if resource.devices and (held := self._devices_held.get(pod.uid)):
                if resource not in self._countable:
                    self._countable[resource] = resource.is_countable(self._cluster)
                freed += held if self._countable[resource] else math.inf
            else:
                freed += 1 if resource.name == PODS else pod.demand.of(resource.name)
        return freed

    def fewest_moves(self, pod: Pod, copies: int = 1) -> Floats:
        """By node: at least this many pods must leave before so many copies of the pod fit. Infinite if none do."""
        fewest = np.zeros(len(self._cluster.nodes))
        for resource, amount in self.of(pod).items():
            lacking = copies * amount - resource.free(self._cluster)
            if (lacking > 0).any():
                table = self._table(resource)
                moves = np.count_nonzero(table < lacking[:, None], axis=1)
                fewest = np.maximum(fewest, np.where(moves == table.shape[1], np.inf, moves))
        return fewest

    def slot_costs(self, pod: Pod, copies: int, among: Mask) -> Floats:
        """Copy by node. Whichever slots the copies take, they need at least as many moves as those slots cost."""
        totals = [np.where(among, self.fewest_moves(pod), np.inf)]
        while len(totals) < copies and np.isfinite(totals[-1]).any():
            totals.append(np.where(among, self.fewest_moves(pod, len(totals) + 1), np.inf))
        moves = np.array(totals)
        averages = moves / np.maximum(np.cumsum(moves > 0, axis=0), 1)
        return np.minimum.accumulate(averages[::-1], axis=0)[::-1]  # one move may free several slots

    def _table(self, resource: Resource) -> Floats:
        """By node and number of units: the most that so many free. It stays optimistic as pods move."""
        if resource not in self._tables:
            by_node, nodes = self._movable.at_the_start(), self._cluster.nodes
            table = np.zeros((len(nodes), max(map(len, by_node.values()), default=0) + 1))
            for node, units in by_node.items():
                amounts = sorted((self.freed_by(unit, node, resource) for unit in units), reverse=True)
                table[nodes.rows[node], 1 : len(amounts) + 1] = amounts
            self._tables[resource] = np.cumsum(table, axis=1)
        return self._tables[resource]


def cheapest_slots(costs: Floats, copies: int) -> float:
    """A whole number of moves, or infinity."""
    if costs.size < copies:
        return math.inf
    return float(np.ceil(np.partition(costs.ravel(), copies - 1)[:copies].sum() - 1e-9))


def requested(pod: Pod, engine: Engine, now: float) -> dict[Resource, int]:
    cluster, amounts = engine.cluster, Counter[Resource]()
    reasons = {rejection.reason for _, rejection in engine.evaluate(pod, now).blockers()}
    for name, amount in (*pod.demand.requests, (PODS, 1)):
        if device_class := cluster.extended_resources.classes.get(name):
            amounts[Resource(name, ExactRequest(device_class))] = amount
            continue
        is_enforced = ("Too many pods" if name == PODS else f"Insufficient {name}") in reasons
        if is_enforced or (Resource(name).free(cluster) >= amount).all():  # or else the profile ignores it
            amounts[Resource(name)] = amount
    for claim in claims_of(pod, cluster).claims:
        if claim.allocation is not None or (claim.claim and pod.gang and not claim.claim.owner_uid):
            continue  # it has its devices, or the members may share them
        for request in claim.spec.requests:
            (_, exact), *alternatives = request.alternatives
            if exact.count and not (alternatives or exact.admin_access):
                amounts[Resource(devices=exact)] += exact.count
    # Free shares are counted for one request, which says nothing of several.
    is_shared = any(resource.devices for resource in amounts) and matcher_of(cluster).inventory.shareable.any()
    return {resource: amount for resource, amount in amounts.items() if not (is_shared and resource.devices)}


def _count_devices(uid: str, cluster: Cluster) -> int:
    resident = cluster.claims.holders[uid]
    results = {claim_use(allocation).result for allocation in resident.allocations if allocation.plugin == DEVICES}
    claims = filter(None, map(cluster.objects(ResourceClaim).get, resident.pod.resource_claim_keys))
    results.update(claim.allocation for claim in claims if claim.allocation is not None)
    return sum(len(result.devices) for result in results)


def largest_first(pod: Pod) -> tuple[int, int, int]:
    """Sorts the largest first: by devices and extended resources, then CPU, then memory."""
    extended = sum(amount for name, amount in pod.demand.requests if "/" in name) + len(pod.resource_claims)
    return -extended, -pod.demand.scored_cpu, -pod.demand.scored_memory
