"""The GPUs of ResourceSlices on each node, kept up to date pool by pool."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from berth.model.devices import DeviceId, ResourceSlice
from berth.model.resource_claims import ResourceClaim
from berth.plugins.devices.pools import DevicePool, PoolKey
from berth.questions.gpus import Gpu, count_by_node, gpus_by_device


class PublishedGpus:
    def __init__(self, slices: Iterable[ResourceSlice]) -> None:
        self._slices: dict[PoolKey, dict[str, ResourceSlice]] = {}
        self._changed: set[PoolKey] = set()
        self._devices: dict[PoolKey, list[DeviceId]] = {}
        self._gpus: dict[DeviceId, tuple[Gpu, ...]] = {}
        self._total = Counter[str]()
        for published in slices:
            self.slice_changed(None, published)

    def slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        if old:
            del self._slices[old.driver, old.pool][old.name]
            self._changed.add((old.driver, old.pool))
        if new:
            self._slices.setdefault((new.driver, new.pool), {})[new.name] = new
            self._changed.add((new.driver, new.pool))

    def by_node(self, claims: Iterable[ResourceClaim]) -> tuple[Counter[str], Counter[str]]:
        """How many there are, and how many of them the claims hold in whole or in part."""
        while self._changed:
            self._read_pool(self._changed.pop())
        results = filter(None, (claim.allocation or claim.allocating for claim in claims))
        held = (device.device_id for result in results for device in result.devices if not device.admin_access)
        return self._total, count_by_node(self._gpus, held)

    def _read_pool(self, key: PoolKey) -> None:
        before = self._devices.pop(key, [])
        self._total.subtract(count_by_node(self._gpus, before))
        for device in before:
            del self._gpus[device]
        if not self._slices[key]:
            del self._slices[key]
            return
        gpus = gpus_by_device(DevicePool(self._slices[key].values()))
        self._devices[key] = list(gpus)
        self._gpus.update(gpus)
        self._total.update(count_by_node(gpus, gpus))
