"""How many more nodes the NodePools' disruption budgets let go at once. For scale-down and savings alike."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from berth.engine.state.cluster import Cluster
from berth.model.draining import is_leaving
from berth.model.node import Node
from berth.model.node_pools import NODE_POOL, DisruptionReason, NodePool


def node_pool_of(node: Node, cluster: Cluster) -> NodePool | None:
    return cluster.objects(NodePool).get(node.labels.get(NODE_POOL, ""))


def is_disrupted(node: Node) -> bool:
    """Whether it uses up a part of its NodePool's budgets."""
    return not node.ready or is_leaving(node)


def disruption_reason(*, is_empty: bool) -> DisruptionReason:
    return "Empty" if is_empty else "Underutilized"


class NodeBudgets:
    def __init__(self, cluster: Cluster, nodes: Iterable[Node], now: float) -> None:
        self._cluster, self._now = cluster, now
        self._sizes, self._disrupted = Counter[str | None](), Counter[str | None]()  # by NodePool
        for node in nodes:
            self.count(node, 1)

    def count(self, node: Node, sign: int) -> None:
        """The node has joined (1), or has gone (-1)."""
        self._sizes[node.labels.get(NODE_POOL)] += sign
        if is_disrupted(node):
            self._disrupted[node.labels.get(NODE_POOL)] += sign

    def spend(self, node: Node) -> None:
        """Its drain has begun."""
        if not is_disrupted(node):
            self._disrupted[node.labels.get(NODE_POOL)] += 1

    def left(self, node: Node, *, is_empty: bool) -> float:
        """Of this one's NodePool."""
        if not (node_pool := node_pool_of(node, self._cluster)):
            return math.inf
        size, reason = self._sizes[node_pool.name], disruption_reason(is_empty=is_empty)
        return node_pool.allowed_disruptions(size, reason, self._now) - self._disrupted[node_pool.name]

    def allow(self, nodes: Sequence[Node], *, are_empty: bool) -> bool:
        """Whether they may all be drained at once."""
        asked = Counter(node.labels.get(NODE_POOL) for node in nodes)
        samples = {node.labels.get(NODE_POOL): node for node in nodes}
        return all(asked[name] <= self.left(node, is_empty=are_empty) for name, node in samples.items())
