"""A node's own devices, as a pattern for nodes like it."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from berth.engine.state.cluster import Cluster, Tracker
from berth.engine.state.indexes import discard
from berth.model.devices import NodeSelection, ResourceSlice


class _SlicesByNode(Tracker):
    kinds = (ResourceSlice,)

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.on: dict[str, dict[str, ResourceSlice]] = {}

    def object_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        if old and old.nodes and old.nodes.node_name:
            discard(self.on, old.nodes.node_name, old.name)
        if new and new.nodes and new.nodes.node_name:
            self.on.setdefault(new.nodes.node_name, {})[new.name] = new


def slices_of(cluster: Cluster, node: str) -> list[ResourceSlice]:
    """Those of each pool's newest generation."""
    slices = [published for _, published in sorted(cluster.tracker(_SlicesByNode).on.get(node, {}).items())]
    by_age = sorted(slices, key=lambda published: published.generation)
    newest = {(published.driver, published.pool): published.generation for published in by_age}
    return [published for published in slices if published.generation == newest[published.driver, published.pool]]


def as_pattern(slices: Iterable[ResourceSlice]) -> list[ResourceSlice]:
    """Without the devices' taints, which say how one node is faring."""
    return [
        replace(published, devices=tuple(replace(device, taints=()) for device in published.devices))
        for published in slices
    ]


def usual_slices(cluster: Cluster, nodes: Iterable[str]) -> list[ResourceSlice]:
    """A pattern from the node with the most devices, since another may have lost one, or not have published all."""
    of_each = (slices_of(cluster, node) for node in sorted(nodes))
    return as_pattern(max(of_each, key=lambda slices: sum(len(part.devices) for part in slices), default=[]))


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
    publish(cluster, as_pattern(slices_of(cluster, from_node)), to_node)
