"""How many of some pods each node has, with views of that by domain. `pod_counts` says which pods count where."""

from __future__ import annotations

import math
from collections.abc import Hashable

import numpy as np

from berth.engine.arrays import Floats, Mask
from berth.engine.state.nodes import Nodes
from berth.engine.state.resident import Resident
from berth.engine.state.topology import Counts, Topology

_FEW_NODES = 32


class NodeCounts:
    """How many of some pods each node has."""

    __slots__ = "__weakref__", "_generation", "_lowest_priority", "_views", "by_node"

    def __init__(self) -> None:
        self.by_node: dict[str, int] = {}
        self._lowest_priority = math.inf  # of all that were ever counted
        self._views: dict[Topology, Counts] = {}
        self._generation = -1

    def add(self, resident: Resident, row: int | None, sign: int, generation: int) -> None:
        node = resident.node
        if total := self.by_node.get(node, 0) + sign:
            self.by_node[node] = total
        else:
            del self.by_node[node]
        if resident.pod.priority < self._lowest_priority:
            self._lowest_priority = resident.pod.priority
        if row is not None and generation == self._generation:
            for counts in self._views.values():
                counts.add(row, sign)

    def views(self, nodes: Nodes) -> dict[Topology, Counts]:
        """Its counts by domain. The dict stays current for as long as the nodes keep their generation."""
        if self._generation != nodes.generation:
            self._generation = nodes.generation
            nodes.viewers.add(self)
        return self._views

    def forget_views(self) -> None:
        self._views = {}

    def over(self, topology: Topology, nodes: Nodes) -> Counts:
        counts = self.views(nodes).get(topology)
        if counts is None:
            counts = self._views[topology] = Counts(topology)
            if len(self.by_node) > _FEW_NODES:  # loading takes a step for each domain too
                counts.load(self.by_node, nodes.rows)
            else:
                for node, pods in self.by_node.items():
                    if node in nodes.rows:
                        counts.add(nodes.rows[node], pods)
        return counts

    def preemptible(self, below: int, nodes: Nodes) -> Floats:
        """For each node, at most how many of them have a lower priority than this."""
        return self.over(nodes.hosts, nodes).by_node() if self._lowest_priority < below else np.zeros(len(nodes))


class KeyedCounts:
    """For a plugin's tracker: the pods on each node that use something, such as a port, by a key for that."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._counts: dict[Hashable, NodeCounts] = {}

    def add(self, key: Hashable, resident: Resident, sign: int) -> None:
        counts = self._counts.get(key) or self._counts.setdefault(key, NodeCounts())
        counts.add(resident, self._nodes.rows.get(resident.node), sign, self._nodes.generation)
        if not counts.by_node:
            del self._counts[key]

    def get(self, key: Hashable) -> NodeCounts | None:
        return self._counts.get(key)

    def unused(self, key: Hashable) -> Mask:
        counts, nodes = self._counts.get(key), self._nodes
        return counts.over(nodes.hosts, nodes).at_most(0) if counts else nodes.all

    def used_beyond_preemption(self, key: Hashable, below: int) -> Mask:
        counts, nodes = self._counts.get(key), self._nodes
        return ~self.unused(key) & (counts.preemptible(below, nodes) == 0) if counts else ~nodes.all
