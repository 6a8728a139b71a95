"""The cluster's nodes, as columns."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar, TypeVarTuple

import numpy as np

from berth.engine.arrays import Mask
from berth.engine.state.topology import Topology
from berth.model.node import Node, Taint
from berth.model.selectors import NodeTerm, Requirement, Selector
from berth.model.shape import Shape, Toleration

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_MEMO_BYTES = 256 * 2**20
_ENTRY_BYTES = 2048  # a guess, for results that hold no column of their own


class Nodes:
    """Each node has a row. Whatever is worked out from the nodes alone is remembered until one of them changes.

    The columns that it gives out are shared: combine them, but never write to them.
    """

    def __init__(self) -> None:
        self.names: list[str] = []
        self.rows: dict[str, int] = {}
        self.generation = 0
        self._nodes: list[Node] = []
        self._memo: dict[Hashable, Any] = {}
        self._memo_bytes = 0

    def __len__(self) -> int:
        return len(self._nodes)

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes)

    def get(self, name: str) -> Node | None:
        return self._nodes[self.rows[name]] if name in self.rows else None

    def put(self, node: Node) -> None:
        row = self.rows.setdefault(node.name, len(self._nodes))
        self._nodes[row : row + 1], self.names[row : row + 1] = [node], [node.name]
        self._forget()

    def remove(self, name: str) -> None:
        row, last = self.rows[name], self._nodes[-1]
        self._nodes[row], self.names[row], self.rows[last.name] = last, last.name, row
        del self._nodes[-1], self.names[-1], self.rows[name]
        self._forget()

    def remember(self, *call: *tuple[Callable[[Nodes, *Ts], T], *Ts]) -> T:
        """`remember(make, *arguments)` is `make(nodes, *arguments)`, worked out once."""
        try:
            known: T = self._memo[call]
        except KeyError:
            if self._memo_bytes > _MEMO_BYTES:
                self._forget()
            known = self._memo[call] = call[0](self, *call[1:])
            self._memo_bytes += _ENTRY_BYTES + getattr(known, "nbytes", 0)
        return known

    def _forget(self) -> None:
        self.generation += 1
        self._memo, self._memo_bytes = {}, 0

    def where(self, holds: Callable[[Node], object]) -> Mask:
        return np.fromiter(map(holds, self._nodes), np.bool_, len(self._nodes))

    def named(self, names: Iterable[str]) -> Mask:
        chosen = np.zeros(len(self._nodes), np.bool_)
        chosen[[self.rows[name] for name in names if name in self.rows]] = True
        return chosen

    def names_of(self, chosen: Mask) -> list[str]:
        return [self.names[row] for row in np.flatnonzero(chosen).tolist()]

    @property
    def all(self) -> Mask:
        return self.remember(_selected, Selector())

    @property
    def cordoned(self) -> Mask:
        return self.remember(_cordoned)

    @property
    def each(self) -> Topology:
        """The topology in which each node is a domain of its own."""
        return self.remember(_each)

    @property
    def taints(self) -> dict[Taint, list[int]]:
        """The rows that have each taint."""
        return self.remember(_taints)

    def topology(self, key: str) -> Topology:
        return self.remember(_topology, key)

    def selected(self, selector: Selector) -> Mask:
        return self.remember(_selected, selector)

    def matching(self, terms: tuple[NodeTerm, ...] | None) -> Mask:
        """The nodes that match any of the terms. None matches all."""
        return self.all if terms is None else self.remember(_matching, terms)

    def wanted_by(self, shape: Shape) -> Mask:
        """The nodes that meet the shape's node selector and required node affinity."""
        return self.remember(_wanted, shape.node_selector, shape.node_terms)

    def tolerated_by(self, shape: Shape) -> Mask:
        """The nodes with no taint that keeps the shape off."""
        return self.remember(_tolerated, shape.tolerations)


def _cordoned(nodes: Nodes) -> Mask:
    return nodes.where(lambda node: node.cordoned)


def _each(nodes: Nodes) -> Topology:
    return Topology.of(nodes.names)


def _topology(nodes: Nodes, key: str) -> Topology:
    return Topology.of([node.labels.get(key) for node in nodes])


def _taints(nodes: Nodes) -> dict[Taint, list[int]]:
    rows: dict[Taint, list[int]] = {}
    for row, node in enumerate(nodes):
        for taint in node.taints:
            rows.setdefault(taint, []).append(row)
    return rows


def _domain_ids(nodes: Nodes, topology: Topology) -> dict[str | None, int]:
    return {value: domain for domain, value in enumerate(topology.values)}


def _meeting(nodes: Nodes, topology: Topology, requirement: Requirement) -> Mask:
    if requirement.operator != "In":
        return np.array([requirement.accepts(value) for value in topology.values])[topology.ids]
    # A local volume or a DaemonSet's pod names one host of thousands, so look the values up.
    known, accepted = nodes.remember(_domain_ids, topology), np.zeros(len(topology.values), np.bool_)
    accepted[[known[value] for value in requirement.values if value in known]] = True
    return accepted[topology.ids]


def _selected(nodes: Nodes, selector: Selector) -> Mask:
    chosen = np.ones(len(nodes), np.bool_)
    for requirement in selector.requirements:
        chosen &= _meeting(nodes, nodes.topology(requirement.key), requirement)
    return chosen


def _matching(nodes: Nodes, terms: tuple[NodeTerm, ...]) -> Mask:
    chosen = np.zeros(len(nodes), np.bool_)
    for term in terms:
        if term.labels or term.names:
            matches = _selected(nodes, Selector(term.labels))
            for requirement in term.names:
                matches &= _meeting(nodes, nodes.each, requirement)
            chosen |= matches
    return chosen


def _wanted(nodes: Nodes, selector: Selector, terms: tuple[NodeTerm, ...] | None) -> Mask:
    return nodes.selected(selector) & nodes.matching(terms)


def _tolerated(nodes: Nodes, tolerations: tuple[Toleration, ...]) -> Mask:
    chosen = np.ones(len(nodes), np.bool_)
    for taint, rows in nodes.taints.items():
        if taint.effect != "PreferNoSchedule" and not any(each.tolerates(taint) for each in tolerations):
            chosen[rows] = False
    return chosen
