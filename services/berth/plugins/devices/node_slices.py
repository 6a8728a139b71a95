"""A node's own devices, as a pattern for nodes like it."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from berth.engine.state.cluster import Cluster
from berth.model.devices import NodeSelection, ResourceSlice
from berth.plugins.devices.inventory import inventory_of


def slices_of(cluster: Cluster, node: str) -> list[ResourceSlice]:
    """Without the devices' taints, which say how that one node is faring."""
    if not cluster.objects(ResourceSlice):
        return []
    inventory, own = inventory_of(cluster), NodeSelection(node)
    keys = dict.fromkeys(inventory.devices[slot].id[:2] for slot in inventory.slots_on(node))
    return [
        replace(published, devices=tuple(replace(device, taints=()) for device in published.devices))
        for key in keys
        for published in inventory.pools[key].slices
        if published.nodes == own
    ]


def publish(cluster: Cluster, pattern: Iterable[ResourceSlice], node: str) -> None:
    """Give the node such slices. A driver's first pool is named after the node, and any other NODE/1 and so on."""
    by_driver: dict[str, dict[str, list[ResourceSlice]]] = {}
    for published in pattern:
        by_driver.setdefault(published.driver, {}).setdefault(published.pool, []).append(published)
    for driver, pools in by_driver.items():
        for number, slices in enumerate(pools.values()):
            pool = f"{node}/{number}" if number else node
            for part, published in enumerate(slices):
                name, nodes = f"{pool} {driver} {part}", NodeSelection(node)
                cluster.apply(replace(published, name=name, pool=pool, nodes=nodes, slice_count=len(slices)))


def copy_devices(cluster: Cluster, from_node: str, to_node: str) -> None:
    """For a new node that is like one that the cluster has."""
    publish(cluster, slices_of(cluster, from_node), to_node)
