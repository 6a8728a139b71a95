"""A pool of devices, put together from the slices of its newest generation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from berth.model.devices import Device, DeviceClass, DeviceId, DeviceTaintRule, NodeSelection, ResourceSlice
from berth.plugins.devices.selectors import compiled

PoolKey = tuple[str, str]  # its driver and name
CounterSetKey = tuple[str, str]  # the name of the slice that has the set, and its own


class PublishedDevice(NamedTuple):
    id: DeviceId
    device: Device  # with the taints that rules give it
    nodes: NodeSelection
    consumes: tuple[tuple[CounterSetKey, str, int], ...]  # so much of each counter
    rank: tuple[bool, str, str, int]  # the order in which devices are tried: those with binding conditions last


class DevicePool:
    def __init__(self, slices: Collection[ResourceSlice]) -> None:
        generation = max(published.generation for published in slices)
        current = (published for published in slices if published.generation == generation)
        self.slices = sorted(current, key=lambda published: published.name)
        self.name = f"{self.slices[0].driver}/{self.slices[0].pool}"
        self.is_complete = len(self.slices) == self.slices[0].slice_count
        self.counters: dict[CounterSetKey, dict[str, int]] = {
            (published.name, shared.name): dict(shared.counters)
            for published in self.slices
            for shared in published.counter_sets
        }
        names = Counter(device.name for published in self.slices for device in published.devices)
        self.duplicate = next((name for name, count in names.items() if count > 1), "")  # which makes it invalid

    @property
    def selections(self) -> set[NodeSelection]:
        """Where its slices and devices can be used."""
        of_devices = (device.nodes for published in self.slices for device in published.devices)
        return {nodes for nodes in (*(published.nodes for published in self.slices), *of_devices) if nodes is not None}

    def devices(
        self, rules: Collection[DeviceTaintRule], classes: Collection[DeviceClass]
    ) -> Iterator[PublishedDevice]:
        """Those that can be allocated: none of an invalid pool, and none whose counters have not been published."""
        position = 0
        for published in self.slices if not self.duplicate else ():
            for device in published.devices:
                nodes = published.nodes if published.nodes is not None else device.nodes
                consumes = self._consumption(published, device) if device.consumes else ()
                if nodes is None or consumes is None:
                    continue
                device_id = DeviceId(published.driver, published.pool, device.name)
                added = [rule.taint for rule in rules if _selects(rule, device_id, device, classes)]
                tainted = replace(device, taints=(*device.taints, *added)) if added else device
                rank = bool(device.binding_conditions), published.driver, published.pool, position
                yield PublishedDevice(device_id, tainted, nodes, consumes, rank)
                position += 1

    def _consumption(self, own: ResourceSlice, device: Device) -> tuple[tuple[CounterSetKey, str, int], ...] | None:
        """Until 1.34 a counter set is in the device's own slice. Since then it is in another of the pool."""
        consumption = []
        for consumed in device.consumes:
            keys = ((published.name, consumed.name) for published in (own, *self.slices))
            if (key := next((key for key in keys if key in self.counters), None)) is None:
                return None
            consumption += [(key, counter, amount) for counter, amount in consumed.counters]
        return tuple(consumption)


def _selects(rule: DeviceTaintRule, device_id: DeviceId, device: Device, classes: Collection[DeviceClass]) -> bool:
    wanted = zip((rule.driver, rule.pool, rule.device), device_id, strict=True)
    if any(name and name != actual for name, actual in wanted):
        return False
    expressions = rule.selectors
    if rule.device_class:
        if not (named := [device_class for device_class in classes if device_class.name == rule.device_class]):
            return False
        expressions = named[0].selectors + expressions
    return all(compiled(expression).matches(device_id.driver, device) is True for expression in expressions)
