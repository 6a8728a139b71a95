"""The cluster's nodes, as columns.

There are two layers. An `Attribute` is read from the nodes, and a change to one node redoes only that node's row of it.
All else is worked out from attributes with NumPy, and remembered, with a note of which aspects of the nodes it read.
When a node changes, only what read a changed aspect is forgotten. When one joins or leaves, every column has another
length, so all that was remembered goes; working it out again visits no node in Python.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar, TypeVarTuple
from weakref import WeakSet

import numpy as np

from berth.engine.arrays import Floats, Ids, Mask
from berth.engine.state.node_rows import Attribute, ImageHolders, NodeRows
from berth.engine.state.topology import Topology
from berth.model.node import Node, Taint
from berth.model.selectors import NodeTerm, Requirement, Selector
from berth.model.shape import Shape, Toleration

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_MEMO_BYTES = 256 * 2**20
_ENTRY_BYTES = 2048  # a guess, for results that hold no column of their own
_MOST_ATTRIBUTES = 4096
_COMMON_IMAGE_ONE_IN = 16  # an image that more nodes have is worth an attribute

# Aspects are bits. Each label that is read gets one of its own, from the next on.
_ANYTHING, _TAINTS, _CORDON, _IMAGES, _FIRST_LABEL = 1, 2, 4, 8, 16


class Viewer(Protocol):
    def forget_views(self) -> None:
        """Let go of the topologies, or each workload would keep those of the time when it was last placed."""


class Nodes(NodeRows):
    """The columns that it gives out are shared: combine them, but never write to them."""

    def __init__(self) -> None:
        super().__init__()
        self.generation = 0  # grows whenever a topology may have been forgotten
        self.viewers: WeakSet[Viewer] = WeakSet()  # of this generation's topologies
        self._attributes: dict[Hashable, Attribute] = {}
        self._label_aspects: dict[str, int] = {}
        self._images = ImageHolders(self)
        self._memo: dict[Hashable, tuple[Any, int]] = {}  # each result, and the aspects that it read
        self._calls_by_aspects: defaultdict[int, list[Hashable]] = defaultdict(list)
        self._memo_bytes = 0
        self._read = 0  # the aspects that what is being worked out has read so far

    def __iter__(self) -> Iterator[Node]:
        self._read |= _ANYTHING
        return iter(self.in_rows)

    def get(self, name: str) -> Node | None:
        self._read |= _ANYTHING
        return self.in_rows[self.rows[name]] if name in self.rows else None

    def put(self, node: Node) -> None:
        old = self.in_rows[self.rows[node.name]] if node.name in self.rows else None
        super().put(node)
        self._images.node_changed(old, node)
        if old:
            self._forget(self._aspects_changed(old, node))
        else:
            self._forget_all()

    def remove(self, name: str) -> None:
        self._images.node_changed(self.in_rows[self.rows[name]], None)
        super().remove(name)
        self._forget_all()

    def remember(self, *call: *tuple[Callable[[Nodes, *Ts], T], *Ts]) -> T:
        """`remember(make, *arguments)` is `make(nodes, *arguments)`, worked out once."""
        known: T
        try:
            known, read = self._memo[call]
        except KeyError:
            if self._memo_bytes > _MEMO_BYTES:
                self._forget_all()
            read_before, self._read = self._read, 0
            try:
                known, read = call[0](self, *call[1:]), self._read
            finally:
                self._read = read_before
            self._memo[call] = known, read
            self._calls_by_aspects[read].append(call)
            self._memo_bytes += _ENTRY_BYTES + getattr(known, "nbytes", 0)
        self._read |= read
        return known

    def _aspects_changed(self, old: Node, new: Node) -> int:
        changed = _ANYTHING
        for key, _ in old.labels.items() ^ new.labels.items():
            changed |= self._label_aspects.get(key, 0)
        changed |= _TAINTS if old.taints != new.taints else 0
        changed |= _CORDON if old.cordoned != new.cordoned else 0
        return changed | (_IMAGES if old.images != new.images else 0)

    def _forget(self, changed: int) -> None:
        for aspects in [aspects for aspects in self._calls_by_aspects if aspects & changed]:
            for call in self._calls_by_aspects.pop(aspects):
                self._memo.pop(call, None)
        if changed >= _FIRST_LABEL or changed & _TAINTS:
            self._next_generation()

    def _next_generation(self) -> None:
        self.generation += 1
        if self.viewers:
            for viewer in self.viewers:
                viewer.forget_views()
            self.viewers.clear()

    def _forget_all(self) -> None:
        self._next_generation()
        if self._memo:
            self._memo, self._calls_by_aspects, self._memo_bytes = {}, defaultdict(list), 0

    def start_afresh(self) -> None:
        """Drop all that has been read and worked out, since much of it may be for workloads that have gone."""
        self._forget_all()
        self._attributes, self._label_aspects = {}, {}

    def _attribute(self, name: Hashable, aspects: int, read: Callable[[Node], Hashable]) -> Attribute:
        self._read |= aspects
        known = self._attributes.get(name)
        if known is None and len(self._attributes) >= _MOST_ATTRIBUTES:
            self._attributes.clear()
        known = self._attributes[name] = known.caught_up() if known else Attribute(self, read)
        return known

    def _label_aspect(self, key: str) -> int:
        """Beyond the first few dozen, keys share bits."""
        return self._label_aspects.setdefault(key, _FIRST_LABEL << len(self._label_aspects) % 48)

    def label(self, key: str) -> Attribute:
        return self._attribute(("label", key), self._label_aspect(key), lambda node: node.labels.get(key))

    def labels(self, keys: tuple[str, ...]) -> Attribute:
        """Its values are tuples."""
        aspects = sum(set(map(self._label_aspect, keys)))
        return self._attribute(("labels", keys), aspects, lambda node: tuple(map(node.labels.get, keys)))

    def holding(self, image: str) -> tuple[Mask, int]:
        """The nodes that have the image, and its size as the first of them reports it."""
        self._read |= _IMAGES
        names = self._images.of(image)
        if len(names) > len(self) // _COMMON_IMAGE_ONE_IN:
            holders = self._attribute(("image", image), _IMAGES, lambda node: image in node.images or None).ids != 0
        else:
            holders = self.named(names)
        return holders, self.in_rows[holders.argmax()].images[image] if names else 0

    def _taint_sets(self) -> Attribute:
        return self._attribute("taints", _TAINTS, lambda node: node.taints or None)

    def count_taints(self, counts: Callable[[Taint], object]) -> Floats:
        """How many of its taints count, for each node."""
        taints = self._taint_sets()
        by_value = [sum(bool(counts(taint)) for taint in value or ()) for value in taints.values]
        return np.array(by_value, float)[taints.ids]

    def untolerated(self, tolerations: tuple[Toleration, ...], effects: tuple[str, ...]) -> Floats:
        """How many taints with these effects each node has that are not tolerated."""
        taints, shape = self.remember(_taints_by_key, effects), Shape(tolerations=tolerations)
        keys = {toleration.key for toleration in tolerations}
        counts = taints.counts.copy()
        for key in taints.by_key if "" in keys else keys:
            for taint, set_id in taints.by_key.get(key, ()):
                counts[set_id] -= shape.tolerates(taint)
        return counts[taints.set_ids]

    def where(self, holds: Callable[[Node], object]) -> Mask:
        return np.fromiter(map(holds, self), np.bool_, len(self))

    def named(self, names: Iterable[str]) -> Mask:
        chosen = np.zeros(len(self), np.bool_)
        chosen[[self.rows[name] for name in names if name in self.rows]] = True
        return chosen

    def names_of(self, chosen: Mask) -> list[str]:
        return [self.names[row] for row in np.flatnonzero(chosen).tolist()]

    @property
    def all(self) -> Mask:
        return self.remember(_selected, _EVERY_NODE)

    @property
    def cordoned(self) -> Mask:
        return self.remember(Nodes._cordoned)

    def _cordoned(self) -> Mask:
        return np.asarray(self._attribute("cordoned", _CORDON, lambda node: node.cordoned or None).ids != 0)

    @property
    def hosts(self) -> Topology:
        """The topology in which each node is a domain of its own."""
        return self.remember(_hosts)

    @property
    def taints(self) -> list[Taint]:
        """Those that some node has."""
        return list(dict.fromkeys(taint for node in self for taint in node.taints))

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


_EVERY_NODE = Selector()


def _hosts(nodes: Nodes) -> Topology:
    return Topology.from_ids(np.arange(1, len(nodes) + 1, dtype=np.int32), [None, *nodes.names])


def _topology(nodes: Nodes, key: str) -> Topology:
    label = nodes.label(key)
    return Topology.from_ids(label.ids, label.values)


def _meeting(label: Attribute, requirement: Requirement) -> Mask:
    if requirement.operator in ("Gt", "Lt"):
        return np.array([requirement.accepts(value) for value in label.values])[label.ids]
    if requirement.operator in ("Exists", "DoesNotExist"):
        return np.asarray((label.ids != 0) == (requirement.operator == "Exists"))
    # A local volume or a DaemonSet's pod names one host of thousands, so look the values up.
    listed = np.zeros(len(label.values), np.bool_)
    listed[[label.id_of[value] for value in requirement.values if value in label.id_of]] = True
    return listed[label.ids] if requirement.operator == "In" else ~listed[label.ids]


def _selected(nodes: Nodes, selector: Selector) -> Mask:
    chosen = np.ones(len(nodes), np.bool_)
    for requirement in selector.requirements:
        chosen &= _meeting(nodes.label(requirement.key), requirement)
    return chosen


def _matching(nodes: Nodes, terms: tuple[NodeTerm, ...]) -> Mask:
    chosen = np.zeros(len(nodes), np.bool_)
    for term in terms:
        if term.labels or term.names:
            matches = _selected(nodes, Selector(term.labels))
            for requirement in term.names:
                matches &= _named(nodes, requirement)
            chosen |= matches
    return chosen


def _named(nodes: Nodes, requirement: Requirement) -> Mask:
    if requirement.operator not in ("In", "NotIn"):
        return np.fromiter(map(requirement.accepts, nodes.names), np.bool_, len(nodes))
    return np.asarray(nodes.named(requirement.values) == (requirement.operator == "In"))


def _wanted(nodes: Nodes, selector: Selector, terms: tuple[NodeTerm, ...] | None) -> Mask:
    return nodes.selected(selector) & nodes.matching(terms)


def _tolerated(nodes: Nodes, tolerations: tuple[Toleration, ...]) -> Mask:
    return np.asarray(nodes.untolerated(tolerations, ("NoSchedule", "NoExecute")) == 0)


class _TaintsByKey(NamedTuple):
    set_ids: Ids  # by row: which set of taints the node has
    counts: Floats  # by set
    by_key: dict[str, list[tuple[Taint, int]]]  # each taint, and a set that it is in


def _taints_by_key(nodes: Nodes, effects: tuple[str, ...]) -> _TaintsByKey:
    sets = nodes._taint_sets()
    found = _TaintsByKey(sets.ids, np.zeros(len(sets.values)), {})
    for set_id, taints in enumerate(sets.values):
        for taint in taints or ():
            if taint.effect in effects:
                found.counts[set_id] += 1
                found.by_key.setdefault(taint.key, []).append((taint, set_id))
    return found
