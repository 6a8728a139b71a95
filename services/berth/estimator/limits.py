"""Bounds on the sum of a resource: over the whole cluster, or over the nodes of one NodePool."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from berth.model.node import Node
from berth.model.node_pools import NODE_POOL, NodePool


class Limit(NamedTuple):
    resource: str
    node_pool: str = ""  # empty: the whole cluster

    def taken_by(self, node: Node) -> int:
        """Karpenter counts a machine's capacity, not what is allocatable."""
        if not self.node_pool:
            return node.allocatable.get(self.resource, 0)
        if node.labels.get(NODE_POOL) != self.node_pool:
            return 0
        return 1 if self.resource == "nodes" else node.capacity_of(self.resource)


def limits_of(node_pools: Iterable[NodePool], of_the_cluster: Mapping[str, int]) -> dict[Limit, int]:
    limits = {Limit(resource): most for resource, most in of_the_cluster.items()}
    for node_pool in sorted(node_pools, key=lambda node_pool: node_pool.name):
        limits |= {Limit(resource, node_pool.name): most for resource, most in node_pool.limits.items()}
    return limits


def remaining(limits: Mapping[Limit, int], nodes: Collection[Node]) -> dict[Limit, int]:
    """How much more of each the cluster may get, if it has these nodes."""
    return {limit: most - sum(map(limit.taken_by, nodes)) for limit, most in limits.items()}
