"""Devices in answers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from berth.engine.state.cluster import Cluster
from berth.model.pod import Allocation, Pod
from berth.model.quantity import spell_thousandths
from berth.model.resource_claims import DEVICES, claim_use
from berth.questions.answers import DeviceRequest, PlacedDevice

_INT32 = 2**31 - 1


def placed_devices(allocations: Iterable[Allocation], new_names: Mapping[str, str] = {}) -> list[PlacedDevice] | None:
    """`new_names` renames the nodes of a plan, and so the pools that are named after them."""
    devices = []
    for allocation in allocations:
        for result in claim_use(allocation).result.devices if allocation.plugin == DEVICES else ():
            node, slash, rest = result.pool.partition("/")
            pool = new_names.get(node, node) + slash + rest
            consumed = {name: spell_thousandths(amount) for name, amount in result.consumed} or None
            devices.append(PlacedDevice(allocation.key, result.request, result.driver, pool, result.device, consumed))
    return devices or None


def device_requests(pod: Pod, cluster: Cluster) -> list[DeviceRequest]:
    """Those that fewest nodes can meet come first."""
    from berth.plugins.devices.summary import request_fits  # slow to import, and most clusters have no claims

    return [
        DeviceRequest(
            claim=fit.claim,
            request=fit.request,
            device_class=fit.asks.device_class,
            count=min(fit.asks.count or 0, _INT32),
            matching=fit.matching,
            tainted=fit.matching - fit.tolerated,
            free=fit.free,
            nodes=fit.nodes,
        )
        for fit in sorted(request_fits(pod, cluster), key=lambda fit: fit.nodes)
    ]
