"""Every device of the cluster, with what is allocated of it, as NumPy columns.

A device has a *slot*, which is its index in each column. A pool whose slices change gives up its slots and takes new
ones, and no other pool is touched. Devices that differ only in their name and place are of one *variety*, so that what
a request makes of them is worked out once. A *location* stands for the nodes from which some devices can be used.

Changes are only noted as they come. `inventory_of` catches up with them.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from berth.engine.arrays import Floats, Ids, Mask
from berth.engine.state.cluster import Cluster, Tracker
from berth.engine.state.indexes import discard
from berth.engine.state.node_rows import NamedColumn, resized
from berth.model.devices import Device, DeviceClass, DeviceId, DeviceTaintRule, NodeSelection, ResourceSlice
from berth.plugins.devices.pools import CounterSetKey, DevicePool, PoolKey, PublishedDevice

Variety = tuple[str, Device]  # a driver, and a device without its name and nodes

_NOWHERE = 0  # the location of an empty slot
_SPARE_VARIETIES = 4096  # those of devices that have gone are forgotten when there are more than this


def inventory_of(cluster: Cluster) -> Inventory:
    """It is valid until the cluster changes. Its columns are shared: never write to them."""
    inventory = cluster.tracker(Inventory)
    inventory.catch_up()
    return inventory


class Inventory(Tracker):
    kinds = ResourceSlice, DeviceTaintRule, DeviceClass

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.layout = 0  # grows whenever a slot gets another device, or a class changes
        self._slices: dict[PoolKey, dict[str, ResourceSlice]] = {}
        self._changed_pools: set[PoolKey] = set()
        self._changed_devices = cluster.claims.follow()
        self._clear()

    def _clear(self) -> None:
        self.pools: dict[PoolKey, DevicePool] = {}
        self.unsettled_pools: dict[PoolKey, DevicePool] = {}  # incomplete or invalid
        self.devices: dict[int, PublishedDevice] = {}  # by slot
        self.slots: dict[DeviceId, int] = {}
        self.varieties: list[Variety] = [("", Device(""))]  # the first is an empty slot's. Ids are never reused.
        self.counters_left: dict[CounterSetKey, Counter[str]] = {}

        self.variety: Ids = np.zeros(0, np.int32)
        self.location: NDArray[np.intp] = np.zeros(0, np.intp)  # which `bincount` takes without a copy
        self.shareable: Mask = np.zeros(0, np.bool_)  # it allows multiple allocations
        self.in_use: Mask = np.zeros(0, np.bool_)  # some claim has it, or a share of it
        self.taken: Mask = np.zeros(0, np.bool_)  # no other claim can have it
        self.short_of_counters: Mask = np.zeros(0, np.bool_)  # other partitions have used up what it would consume
        self.counter_state: NDArray[np.int64] = np.zeros(0, np.int64)  # a hash of what it consumes and what is left
        self.capacity: dict[str, Floats] = {}  # of shareable devices, by name
        self.consumed: dict[str, Floats] = {}

        self._variety_ids: dict[Variety, int] = {}
        self._empty_slots: list[int] = []
        self._slots_of_pool: dict[PoolKey, list[int]] = {}
        self._slots_at: dict[int, dict[int, None]] = {}  # by location
        self._partitions: dict[CounterSetKey, list[int]] = {}  # the slots that consume from each counter set
        self._counter_sets_of: dict[str, list[CounterSetKey]] = {}  # by the slice's name
        self._overdrawn: set[str] = set()  # likewise
        self._locations: dict[NodeSelection, int] = {}
        self._wide_locations: dict[int, NodeSelection] = {}  # those that are not one named node
        self._own_location = NamedColumn(self.cluster.nodes, _NOWHERE)
        self._own_locations: tuple[object, NDArray[np.intp]] = None, np.zeros(0, np.intp)
        self._changed_pools.update(self._slices)

    def __len__(self) -> int:
        """The length of its columns. Some slots are empty."""
        return len(self.variety)

    def by_node(self, amounts: NDArray[Any]) -> Floats:
        """For each node, the sum of a column over the devices that can be used from it."""
        by_location = np.bincount(self.location, amounts, len(self._locations) + 1)
        by_location[_NOWHERE] = 0
        sums: Floats = by_location[self._location_by_row()].astype(np.float64, copy=False)
        for location, selection in self._wide_locations.items():
            if by_location[location]:
                sums += by_location[location] * self.reach(selection)
        return sums

    def node_rows(self) -> NDArray[np.intp]:
        """For each slot, the row of the one node that has the device. -1 if there is no such node."""
        by_location = np.full(len(self._locations) + 1, -1, np.intp)
        by_location[self._location_by_row()] = np.arange(len(self.cluster.nodes))
        by_location[_NOWHERE] = -1
        return by_location[self.location]

    def slots_on(self, node: str) -> list[int]:
        """The devices that can be used from the node, in the order in which they are tried."""
        slots = list(self._slots_at.get(int(self._own_location.get(node)), ()))
        for location, selection in self._wide_locations.items():
            if self.reach(selection)[self.cluster.nodes.rows[node]]:
                slots += self._slots_at[location]
        return sorted(slots, key=lambda slot: self.devices[slot].rank)

    def unsettled_pools_on(self, node: str) -> list[DevicePool]:
        row = self.cluster.nodes.rows[node]
        pools = (pool for _, pool in sorted(self.unsettled_pools.items()))
        return [pool for pool in pools if any(self.reach(selection)[row] for selection in pool.selections)]

    def reach(self, selection: NodeSelection) -> Mask:
        nodes = self.cluster.nodes
        return nodes.named([selection.node_name]) if selection.node_name else nodes.matching(selection.node_terms)

    def _location_by_row(self) -> NDArray[np.intp]:
        state = self.layout, self.cluster.nodes.journal.mark
        if self._own_locations[0] != state:
            self._own_locations = state, self._own_location.column().astype(np.intp)
        return self._own_locations[1]

    def object_changed(self, old: Any, new: Any) -> None:
        if isinstance(old or new, ResourceSlice):
            if old:
                discard(self._slices, (old.driver, old.pool), old.name)
            if new:
                self._slices.setdefault((new.driver, new.pool), {})[new.name] = new
            self._changed_pools.update((published.driver, published.pool) for published in (old, new) if published)
            return
        self.layout += 1
        if isinstance(old or new, DeviceTaintRule) or self.cluster.objects(DeviceTaintRule):
            self._changed_pools.update(self._slices)

    def catch_up(self) -> None:
        if self._changed_pools:
            self._replace_changed_pools()
        if self._changed_devices:
            slots = [self.slots[device_id] for device_id in self._changed_devices if device_id in self.slots]
            self._changed_devices.clear()
            self._update_use(slots)

    def _replace_changed_pools(self) -> None:
        self.layout += 1
        if max(len(self.varieties), len(self._locations)) > 2 * len(self.devices) + _SPARE_VARIETIES:
            self._clear()
        changed, self._changed_pools = sorted(self._changed_pools), set()
        for key in changed:
            self._remove_pool(key)
        self._empty_slots.sort(reverse=True)  # a pool's devices get rising slots, by which ties among them are broken
        for key in changed:
            if key in self._slices:
                self._add_pool(key, DevicePool(self._slices[key].values()))

    def _remove_pool(self, key: PoolKey) -> None:
        if (pool := self.pools.pop(key, None)) is None:
            return
        self.unsettled_pools.pop(key, None)
        for counter_set in pool.counters:
            del self.counters_left[counter_set], self._partitions[counter_set]
            self._counter_sets_of.pop(counter_set[0], None)
            self._overdrawn.discard(counter_set[0])
        slots = self._slots_of_pool.pop(key)
        for slot in slots:
            published = self.devices.pop(slot)
            location = self._locations[published.nodes]
            del self.slots[published.id]
            discard(self._slots_at, location, slot)
            if location not in self._slots_at:
                self._wide_locations.pop(location, None)
        for column in (*self._columns().values(), *self.capacity.values(), *self.consumed.values()):
            column[slots] = 0
        self._empty_slots += slots

    def _add_pool(self, key: PoolKey, pool: DevicePool) -> None:
        self.pools[key] = pool
        if pool.duplicate or not pool.is_complete:
            self.unsettled_pools[key] = pool
        for counter_set, counters in pool.counters.items():
            self.counters_left[counter_set], self._partitions[counter_set] = Counter(counters), []
            self._counter_sets_of.setdefault(counter_set[0], []).append(counter_set)
        rules, classes = self.cluster.objects(DeviceTaintRule).values(), self.cluster.objects(DeviceClass).values()
        slots = self._slots_of_pool[key] = [self._add_device(published) for published in pool.devices(rules, classes)]
        uses = self.cluster.claims.uses
        self._update_use([slot for slot in slots if self.devices[slot].consumes or self.devices[slot].id in uses])

    def _add_device(self, published: PublishedDevice) -> int:
        if not self._empty_slots:
            self._grow()
        slot, device = self._empty_slots.pop(), published.device
        self.devices[slot], self.slots[published.id] = published, slot
        variety = published.id.driver, replace(device, name="", nodes=None)
        if variety not in self._variety_ids:
            self._variety_ids[variety] = len(self.varieties)
            self.varieties.append(variety)
        self.variety[slot] = self._variety_ids[variety]
        location = self.location[slot] = self._locate(published.nodes)
        self._slots_at.setdefault(location, {})[slot] = None
        self.shareable[slot] = device.allows_multiple
        for capacity in device.capacities if device.allows_multiple else ():
            if capacity.name not in self.capacity:
                self.capacity[capacity.name], self.consumed[capacity.name] = np.zeros(len(self)), np.zeros(len(self))
            self.capacity[capacity.name][slot] = capacity.value
        for counter_set in {counter_set for counter_set, _, _ in published.consumes}:
            self._partitions[counter_set].append(slot)
        return slot

    def _locate(self, selection: NodeSelection) -> int:
        location = self._locations.setdefault(selection, len(self._locations) + 1)
        if selection.node_name:
            self._own_location.set(selection.node_name, location)
        else:
            self._wide_locations[location] = selection
        return location

    def _columns(self) -> dict[str, NDArray[Any]]:
        names = "variety", "location", "shareable", "in_use", "taken", "short_of_counters", "counter_state"
        return {name: getattr(self, name) for name in names}

    def _grow(self) -> None:
        before = len(self)
        length = before + before // 8 + 64
        for name, column in self._columns().items():
            setattr(self, name, resized(column, length))
        for columns in (self.capacity, self.consumed):
            columns.update({name: resized(column, length) for name, column in columns.items()})
        self._empty_slots += range(length - 1, before - 1, -1)

    def _update_use(self, slots: list[int]) -> None:
        counter_sets: set[CounterSetKey] = set()
        for slot in slots:
            published = self.devices[slot]
            device, use = published.device, self.cluster.claims.uses.get(published.id)
            in_use = use is not None
            self.taken[slot] = use is not None and bool(use.whole or not device.allows_multiple)
            for capacity in device.capacities if device.allows_multiple else ():
                self.consumed[capacity.name][slot] = use.consumed[capacity.name] if use else 0
            sign = int(in_use) - int(self.in_use[slot])
            self.in_use[slot] = in_use
            for counter_set, counter, amount in published.consumes:
                self.counters_left[counter_set][counter] -= sign * amount
                counter_sets.add(counter_set)
        # As in kube-scheduler, a slice with a counter that is overdrawn gives out no partition at all.
        for slice_name in {slice_name for slice_name, _ in counter_sets}:
            siblings = self._counter_sets_of[slice_name]
            is_overdrawn = any(min(self.counters_left[sibling].values(), default=0) < 0 for sibling in siblings)
            if is_overdrawn != (slice_name in self._overdrawn):
                self._overdrawn ^= {slice_name}
                counter_sets.update(siblings)
        for slot in {slot for counter_set in counter_sets for slot in self._partitions[counter_set]}:
            self._update_partition(slot)

    def _update_partition(self, slot: int) -> None:
        published = self.devices[slot]
        state = [(key, name, amount, self.counters_left[key][name]) for key, name, amount in published.consumes]
        # Further shares of a device consume no counters.
        is_paid_for = self.in_use[slot] and published.device.allows_multiple
        is_short = any(amount > left or key[0] in self._overdrawn for key, _, amount, left in state)
        self.short_of_counters[slot] = is_short and not is_paid_for
        # Like nodes should be in one state, so a slice is known by its name without the node's.
        node = published.nodes.node_name
        self.counter_state[slot] = hash(tuple((key[0].replace(node, ""), key[1], *rest) for key, *rest in state))
