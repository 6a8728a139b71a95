"""What counts as one GPU, among extended resources and among the devices of ResourceSlices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from berth.model.devices import DeviceId, NodeSelection, ResourceSlice
from berth.plugins.devices.pools import CounterSetKey, DevicePool, PoolKey, PublishedDevice

GPU_DRIVERS = "gpu."  # as in gpu.nvidia.com and gpu.amd.com, after which their device classes are named too
_INTEL_GPUS = "gpu.intel.com/i915", "gpu.intel.com/xe"
_PARENT = "/parentUUID"  # the attribute by which a fixed MIG partition names its GPU


def is_gpu(resource: str) -> bool:
    """Whole ones only: slices and GPU memory are other resources."""
    return resource.endswith("/gpu") or resource in _INTEL_GPUS


class Gpu(NamedTuple):
    """A physical one, however many devices are published for it."""

    node: str  # empty if several nodes can use it
    pool: str  # DRIVER/POOL
    name: str | CounterSetKey


def gpus_by_device(pool: DevicePool) -> dict[DeviceId, tuple[Gpu, ...]]:
    """Empty for a pool of anything else. A device is a GPU, a partition of one, or several that are joined."""
    if not pool.name.startswith(GPU_DRIVERS):
        return {}
    devices = list(pool.devices((), ()))
    counter_sets = [{counter_set for counter_set, _, _ in published.consumes} for published in devices]
    # The partitions of one GPU consume one counter set. A set that no device consumes alone is something that GPUs
    # share, such as a link or a power budget.
    partitioned = {counter_set for sets in counter_sets if len(sets) == 1 for counter_set in sets}
    consumers = Counter(counter_set for sets in counter_sets for counter_set in sets)
    gpus = {}
    for published, sets in zip(devices, counter_sets, strict=True):
        least_shared = sorted(sets, key=lambda counter_set: (consumers[counter_set], counter_set))[:1]
        names: Iterable[str | CounterSetKey] = sorted(sets & partitioned) or least_shared or [_own_name(published)]
        gpus[published.id] = tuple(Gpu(published.nodes.node_name, pool.name, name) for name in names)
    return gpus


def _own_name(published: PublishedDevice) -> str:
    parents = (str(attribute.value) for attribute in published.device.attributes if attribute.name.endswith(_PARENT))
    return next(parents, published.id.device)


def count_by_node(gpus: Mapping[DeviceId, tuple[Gpu, ...]], devices: Iterable[DeviceId]) -> Counter[str]:
    """The GPUs that these devices are, or are part of."""
    return Counter(gpu.node for gpu in {gpu for device in devices for gpu in gpus.get(device, ())})


def count_in(slices: Iterable[ResourceSlice]) -> int:
    """The GPUs of one node's slices, or of a template's."""
    by_pool: dict[PoolKey, list[ResourceSlice]] = {}
    for published in slices:
        by_pool.setdefault((published.driver, published.pool), []).append(replace(published, nodes=NodeSelection()))
    pools = (gpus_by_device(DevicePool(parts)) for parts in by_pool.values())
    return len({gpu for by_device in pools for gpus in by_device.values() for gpu in gpus})
