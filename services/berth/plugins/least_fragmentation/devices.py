"""The devices that belong to one node each, seen as accelerators.

A device is an accelerator, unless it is a partition: then its counter set is, and the device is a *part* of that. The
use of an accelerator is one number. Of a shared device's capacities the fullest counts, and of a set's counters the
mean. That only steers: whether a claim fits is for DynamicResources to say.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import Floats
from berth.engine.state.cluster import Cluster, Tracker
from berth.model.devices import DeviceId
from berth.model.resource_claims import ExactRequest
from berth.plugins.devices.inventory import Inventory, Variety
from berth.plugins.devices.matching import Matcher, matcher_of
from berth.plugins.devices.pools import CounterSetKey, DevicePool

Indexes = NDArray[np.intp]


class LocalDevices:
    """Valid for as long as `is_current` says. What is "by accelerator" is in the order of `rows`."""

    def __init__(self, cluster: Cluster) -> None:
        self._matcher: Matcher = matcher_of(cluster)
        self._inventory = inventory = self._matcher.inventory
        self._layout, self._nodes_mark = inventory.layout, cluster.nodes.journal.mark
        self._row_of_slot = inventory.node_rows()

        representatives, parts = cluster.tracker(Partitions).of(inventory)
        local = np.flatnonzero(self._row_of_slot >= 0)
        # A counter set that spans nodes is an accelerator on each.
        identities = self._row_of_slot[local] * len(inventory) + representatives[local]
        order = identities.argsort(kind="stable")
        self._slots, self._parts = local[order], parts[local[order]]
        _, self._starts, self._owners = np.unique(identities[order], return_index=True, return_inverse=True)
        self._bounds: list[int] = [*self._starts.tolist(), len(self._slots)]
        self._owner_of_slot = np.full(len(inventory), -1)
        self._owner_of_slot[self._slots] = self._owners

        first_slots = self._slots[self._starts]
        self.rows: Indexes = self._row_of_slot[first_slots]
        drivers, of_variety = np.unique(self._matcher.by_variety("driver", _drivers), return_inverse=True)
        self.driver: Indexes = of_variety[inventory.variety[first_slots]]  # numbered in the order of their names
        self.drivers = len(drivers)

    def __len__(self) -> int:
        return len(self.rows)

    def is_current(self) -> bool:
        inventory = self._inventory
        inventory.catch_up()
        mark = inventory.cluster.nodes.journal.mark
        if self._layout != inventory.layout:
            return False
        if self._nodes_mark != mark and not np.array_equal(self._row_of_slot, inventory.node_rows()):
            return False
        self._nodes_mark = mark
        return True

    def free(self) -> Floats:
        """By accelerator, from 0 to 1."""
        inventory = self._inventory
        used = inventory.taken.astype(np.float64)
        for name, capacity in inventory.capacity.items():
            np.maximum(used, inventory.consumed[name] / np.maximum(capacity, 1), out=used)
        return np.maximum(1 - np.bincount(self._owners, used[self._slots] * self._parts, len(self)), 0)

    def free_of(self, accelerator: int) -> float:
        """The same for one, at far less cost."""
        inventory, total = self._inventory, 0.0
        for place in range(self._bounds[accelerator], self._bounds[accelerator + 1]):
            slot = self._slots.item(place)
            used = float(inventory.taken.item(slot))
            for name, capacity in inventory.capacity.items():
                used = max(used, inventory.consumed[name].item(slot) / max(capacity.item(slot), 1))
            total += used * self._parts.item(place)
        return max(1 - total, 0)

    def owners_of(self, device_ids: Iterable[DeviceId]) -> set[int]:
        """Their accelerators."""
        slots = self._inventory.slots
        return {self._owner_of_slot.item(slots[device_id]) for device_id in device_ids if device_id in slots} - {-1}

    def shares(self, request: ExactRequest) -> Floats:
        """By accelerator: the least of it that one device of the request takes, up to 1. Infinite if none matches."""
        return np.minimum.reduceat(self._shares_by_device(request), self._starts) if len(self) else np.zeros(0)

    def is_shared(self, request: ExactRequest) -> bool:
        return bool(self._matcher.candidates(request).consumes)

    def slots_of(self, accelerator: int) -> list[int]:
        """Its smallest parts first, so that a request that several sizes would meet leaves the large ones."""
        places = range(self._bounds[accelerator], self._bounds[accelerator + 1])
        return [self._slots.item(place) for place in sorted(places, key=self._parts.item)]

    def _shares_by_device(self, request: ExactRequest) -> Floats:
        inventory, candidates = self._inventory, self._matcher.candidates(request)
        shares = np.where(inventory.shareable, 0.0, 1.0)
        for name, amounts in candidates.consumes.items():
            shares = np.maximum(shares, amounts / np.maximum(inventory.capacity[name], 1))
        return np.where(candidates.usable[self._slots], shares[self._slots] * self._parts, np.inf)


def _drivers(varieties: Sequence[Variety]) -> list[str]:
    return [driver for driver, _ in varieties]


class _PoolParts(NamedTuple):
    slots: Indexes
    representatives: Indexes
    parts: Floats


class Partitions(Tracker):
    """Keeps what it has worked out for a pool, so that a change to one pool does not cost a loop over all devices."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._known: weakref.WeakKeyDictionary[DevicePool, _PoolParts] = weakref.WeakKeyDictionary()

    def of(self, inventory: Inventory) -> tuple[Indexes, Floats]:
        """By slot: the first slot of its counter set, and its part of the set. For a whole device, itself and 1."""
        representatives, parts = np.arange(len(inventory)), np.ones(len(inventory))
        for pool in inventory.pools.values() if inventory.counters_left else ():
            if pool.counters:
                if (known := self._known.get(pool)) is None:
                    known = self._known[pool] = _parts_of(pool, inventory)
                representatives[known.slots], parts[known.slots] = known.representatives, known.parts
        return representatives, parts


def _parts_of(pool: DevicePool, inventory: Inventory) -> _PoolParts:
    """A device that consumes from several counter sets belongs to the first."""
    slots, representatives, parts = [], [], []
    first_slot_of: dict[CounterSetKey, int] = {}
    for published in pool.slices:
        for device in published.devices:
            slot = inventory.slots.get(DeviceId(published.driver, published.pool, device.name))
            if slot is None or not (consumes := inventory.devices[slot].consumes):
                continue
            counter_set = consumes[0][0]
            totals = pool.counters[counter_set]
            amounts = Counter({counter: amount for key, counter, amount in consumes if key == counter_set})
            slots.append(slot)
            representatives.append(first_slot_of.setdefault(counter_set, slot))
            parts.append(sum(amounts[name] / max(total, 1) for name, total in totals.items()) / max(len(totals), 1))
    return _PoolParts(np.array(slots, np.intp), np.array(representatives, np.intp), np.array(parts, np.float64))
