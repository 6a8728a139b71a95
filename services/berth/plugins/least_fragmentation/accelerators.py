"""Each node's accelerators, in one table.

An *accelerator* is what a pod takes a share of: a device, or all that a node has of one extended resource. Those of
one driver, or of one resource, are a *family*. Amounts are scaled so that the node with most of a family has
`FULL_NODE` of it, which makes them comparable whatever they are counted in.

Accelerators are of one *kind* if every request so far takes the same of them. Kinds only save the kernel work.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from berth.engine.arrays import Floats, Ids
from berth.engine.kernels.plain_fragmentation import NO_MATCH, Singles
from berth.engine.state.cluster import Cluster
from berth.model.devices import DeviceId
from berth.model.resource_claims import MAX_DEVICES_IN_A_CLAIM, ExactRequest
from berth.plugins.least_fragmentation.devices import Indexes, LocalDevices
from berth.plugins.least_fragmentation.pod_types import is_extended

FULL_NODE = 2**20

_MOST_ASKS = 1024  # beyond this the table is made anew, which forgets them and the kinds that they told apart
_MOST_CHANGES = 64  # beyond this it is quicker to work out what is free of all devices
_ROUNDING = 1e-6  # far less than one of FULL_NODE, and far more than a float's error


class Ask(NamedTuple):
    """What one request takes."""

    shares: Singles  # by accelerator: how much each time, or NO_MATCH
    times: int
    distinct: bool  # whether it takes another accelerator each time
    size: float  # the least that it takes in all; 0 if nothing matches


class Family(NamedTuple):
    unit: Ask  # for one device, or for 1 of the resource
    units: Floats  # by node


class Accelerators:
    """They are in the order of their nodes' rows. Valid for as long as `is_current` says."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self.ledger = cluster, cluster.usage.ledger
        self._devices = devices = LocalDevices(cluster)
        self._asks: dict[Hashable, Ask] = {}
        self._free: Singles | None = None

        lines, allocatable = self.ledger.lines, self.ledger.allocatable
        self._resources = sorted(name for name, line in lines.items() if is_extended(name) and allocatable[line].any())
        resource_lines = np.array([lines[name] for name in self._resources], np.intp)
        resource_of, resource_rows = np.nonzero(allocatable[resource_lines])
        self._cells = resource_lines[resource_of], resource_rows

        # The devices come first, and then the resources. `_order` sorts them all by node, and `_places` is its inverse.
        rows = np.concatenate([devices.rows, resource_rows])
        self._order = rows.argsort(kind="stable")
        self._places = self._order.argsort()
        self._rows = rows[self._order]
        self._family = self._in_order(devices.driver, devices.drivers + resource_of).astype(np.intp)
        self._units = np.zeros((devices.drivers + len(self._resources), len(cluster.nodes)))  # by family and node
        np.add.at(
            self._units, (self._family, self._rows), self._in_order(np.ones(len(devices)), allocatable[self._cells])
        )
        self._unit_size: Floats = FULL_NODE / self._units.max(axis=1, initial=1)[self._family]

        self.first: Ids = np.searchsorted(self._rows, np.arange(len(cluster.nodes) + 1)).astype(np.int32)
        self.kind: Ids = np.zeros(len(self), np.int32)
        self._example_of_kind: Indexes = np.zeros(min(len(self), 1), np.intp)
        self.families = [self._family_of(int(family)) for family in np.flatnonzero(self._units.any(axis=1))]

    def __len__(self) -> int:
        return len(self._order)

    @property
    def kinds(self) -> int:
        """It grows whenever `kind` changes, which making an ask can bring about."""
        return len(self._example_of_kind)

    def is_current(self) -> bool:
        return (
            self.ledger is self._cluster.usage.ledger and len(self._asks) <= _MOST_ASKS and self._devices.is_current()
        )

    def free(self, changed_devices: Collection[DeviceId]) -> Singles:
        """Given the devices whose use has changed since the last call. The array is valid until the next."""
        if self._free is None or len(changed_devices) > _MOST_CHANGES:
            self._free = np.zeros(len(self), np.float32)
            self._set_free(self._free, self._places[: len(self._devices)], self._devices.free())
        else:
            for index in self._devices.owners_of(changed_devices):
                place = self._places.item(index)
                self._free[place] = math.ceil(self._devices.free_of(index) * self._unit_size.item(place) - _ROUNDING)
        if self._resources:
            spare = self.ledger.allocatable[self._cells] - self.ledger.used[self._cells]
            self._set_free(self._free, self._places[len(self._devices) :], np.maximum(spare, 0))
        return self._free

    def _set_free(self, free: Singles, places: Indexes, units: Floats) -> None:
        free[places] = np.ceil(units * self._unit_size[places] - _ROUNDING)

    def by_kind(self, asks: Sequence[Ask]) -> Singles:
        """Their shares, by ask and kind."""
        shares = [ask.shares[self._example_of_kind] for ask in asks]
        return np.array(shares, np.float32).reshape(len(asks), self.kinds)

    def slots_of(self, accelerator: int) -> list[int]:
        """Its devices, in the inventory. An extended resource has none."""
        index = int(self._order[accelerator])
        return self._devices.slots_of(index) if index < len(self._devices) else []

    def for_devices(self, request: ExactRequest) -> Ask:
        if (ask := self._asks.get(request)) is None:
            units = self._units_of_devices(request)
            times = request.count or np.bincount(self._rows[np.isfinite(units)]).max(initial=0)
            distinct = request.count is None or self._devices.is_shared(request)
            ask = self._asks[request] = self._ask(units, min(int(times), MAX_DEVICES_IN_A_CLAIM), distinct)
        return ask

    def for_resource(self, resource: str, amount: int) -> Ask:
        """If a DeviceClass stands behind it, a node that has none of the resource gives devices."""
        if (ask := self._asks.get((resource, amount))) is None:
            units, times = np.full(len(self), np.inf), 1
            if resource in self._resources:
                units[self._family == self._devices.drivers + self._resources.index(resource)] = 1
            device_class = self._cluster.extended_resources.classes.get(resource)
            if device_class and amount <= MAX_DEVICES_IN_A_CLAIM:
                has_resource = self._cluster.usage.of(resource)[0][self._rows] > 0
                units, times = np.where(has_resource, units, self._units_of_devices(ExactRequest(device_class))), amount
            ask = self._asks[resource, amount] = self._ask(units * (amount // times), times, False)
        return ask

    def _units_of_devices(self, request: ExactRequest) -> Floats:
        return self._in_order(self._devices.shares(request), np.full(len(self) - len(self._devices), np.inf))

    def _in_order(self, of_devices: Floats | Indexes, of_resources: Floats | Indexes) -> Floats:
        return np.concatenate([of_devices, of_resources], dtype=np.float64)[self._order]

    def _family_of(self, family: int) -> Family:
        return Family(self._ask(np.where(self._family == family, 1, np.inf), 1, False), self._units[family])

    def _ask(self, units: Floats, times: int, distinct: bool) -> Ask:
        """Shares are rounded down and what is free is rounded up, so that an exact fit stays one."""
        shares = np.floor(units * self._unit_size + _ROUNDING).clip(1, NO_MATCH).astype(np.float32)
        self._tell_kinds_apart(shares)
        least = float(shares.min(initial=NO_MATCH))
        return Ask(shares, times, distinct, least * times if least < NO_MATCH else 0.0)

    def _tell_kinds_apart(self, shares: Singles) -> None:
        if not np.array_equal(shares[self._example_of_kind][self.kind], shares):
            pairs = self.kind * (2 * NO_MATCH) + shares.astype(np.float64)
            _, self._example_of_kind, kind = np.unique(pairs, return_index=True, return_inverse=True)
            self.kind = kind.astype(np.int32)
