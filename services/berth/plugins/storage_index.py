"""Volumes, and capacity to make them, by the nodes that can reach them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from berth.engine.arrays import Floats, Ids
from berth.engine.state.cluster import Cluster, Tracker
from berth.engine.state.indexes import discard
from berth.engine.state.node_rows import Attribute, resized
from berth.engine.state.nodes import Nodes
from berth.engine.state.resident import Resident
from berth.model.pod import Pod
from berth.model.recently_used import RecentlyUsed
from berth.model.selectors import NodeTerm, Requirement, Selector
from berth.model.storage import VOLUMES, Capacity, Volume

_SELECTORS_KEPT = 32

Terms = tuple[NodeTerm, ...] | None
LabelValues = tuple[str | None, ...]


class _ByLabels:
    """Pieces that each ask for one value of each of the same labels, as local and zonal volumes do."""

    def __init__(self, nodes: Nodes, keys: tuple[str, ...]) -> None:
        self._nodes, self._keys = nodes, keys
        self.slots: dict[LabelValues, dict[str, int]] = {}  # by the values and the piece's name
        self.sizes: Floats = np.zeros(0)  # by slot; -1 in one that is empty
        self._ids: Ids = np.zeros(0, np.int32)  # by slot: the id of the values in `_attribute`
        self._attribute: Attribute | None = None
        self._empty: list[int] = []

    def add(self, name: str, size: int, values: LabelValues) -> None:
        if not self._empty:
            before = len(self.sizes)
            self.sizes, self._ids = resized(self.sizes, 2 * before + 8), resized(self._ids, 2 * before + 8)
            self.sizes[before:], self._empty = -1, list(range(before, len(self.sizes)))
        slot = self.slots.setdefault(values, {})[name] = self._empty.pop()
        self.sizes[slot], self._ids[slot] = size, self._attribute.intern(values) if self._attribute else 0

    def remove(self, name: str, values: LabelValues) -> None:
        slot = self.slots[values][name]
        discard(self.slots, values, name)
        self.sizes[slot] = -1
        self._empty.append(slot)

    def count(self, size: int) -> Floats:
        if (attribute := self._nodes.labels(self._keys)) is not self._attribute:
            self._attribute = attribute
            for values, slots in self.slots.items():
                self._ids[list(slots.values())] = attribute.intern(values)
        by_id = np.bincount(self._ids[self.sizes >= float(size)], minlength=len(attribute.values))
        return by_id[attribute.ids].astype(float)


class Reachable:
    """Named pieces of storage, each with a size and with terms for the nodes that can reach it."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._by_labels: dict[tuple[str, ...], _ByLabels] = {}
        self._by_terms: dict[Terms, dict[str, int]] = {}  # all others, each with its size

    def add(self, name: str, size: int, terms: Terms) -> None:
        if labels := _exact_labels(terms):
            keys = tuple(labels)
            if keys not in self._by_labels:
                self._by_labels[keys] = _ByLabels(self._nodes, keys)
            self._by_labels[keys].add(name, size, tuple(labels.values()))
        else:
            self._by_terms.setdefault(terms, {})[name] = size

    def remove(self, name: str, terms: Terms) -> None:
        if labels := _exact_labels(terms):
            self._by_labels[tuple(labels)].remove(name, tuple(labels.values()))
        else:
            discard(self._by_terms, terms, name)

    def count(self, size: int) -> Floats:
        """For each node, how many pieces of at least this size it can reach."""
        counts = sum((group.count(size) for group in self._by_labels.values()), np.zeros(len(self._nodes)))
        for terms, sizes in self._by_terms.items():
            counts += self._nodes.matching(terms) * sum(piece >= size for piece in sizes.values())
        return counts

    def names_at(self, row: int) -> Iterator[str]:
        labels = self._nodes.in_rows[row].labels
        for keys, group in self._by_labels.items():
            yield from group.slots.get(tuple(map(labels.get, keys)), ())
        for terms, sizes in self._by_terms.items():
            yield from sizes if self._nodes.matching(terms)[row] else ()


def _exact_labels(terms: Terms) -> dict[str, str]:
    """The labels, if the terms just ask for one value of each."""
    if not terms or len(terms) > 1 or terms[0].names:
        return {}
    exact = {rule.key: rule.values[0] for rule in terms[0].labels if _asks_for_one_value(rule)}
    return dict(sorted(exact.items())) if len(exact) == len(terms[0].labels) else {}


def _asks_for_one_value(requirement: Requirement) -> bool:
    return requirement.operator == "In" and len(requirement.values) == 1


class VolumeType(NamedTuple):
    storage_class: str
    attributes_class: str
    block: bool
    modes: frozenset[str]


class FreeVolumes:
    """Those that one selector matches."""

    def __init__(self, nodes: Nodes, selector: Selector) -> None:
        self._nodes, self._selector = nodes, selector
        self.by_type: dict[VolumeType, Reachable] = {}

    def add(self, volume: Volume) -> None:
        if self._selector.matches(volume.labels):
            if (volume_type := _type_of(volume)) not in self.by_type:
                self.by_type[volume_type] = Reachable(self._nodes)
            self.by_type[volume_type].add(volume.name, volume.size, volume.node_terms)

    def remove(self, volume: Volume) -> None:
        if self._selector.matches(volume.labels):
            self.by_type[_type_of(volume)].remove(volume.name, volume.node_terms)


class Volumes(Tracker):
    """Which volumes are free, and which are promised to a claim: by the volume itself, or by a pod's allocation."""

    kinds = Volume, Pod

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.promised: dict[str, dict[str, Volume]] = {}  # by the claim's key and the volume's name
        self.allocated: dict[str, dict[tuple[str, str], None]] = {}  # by volume: the residents and claims that have it
        self._free: dict[str, Volume] = {}
        self._free_by_label: dict[tuple[str, str], dict[str, Volume]] = {}
        self._free_by_selector = RecentlyUsed[FreeVolumes](_SELECTORS_KEPT)

    def free(self, selector: Selector) -> FreeVolumes:
        return self._free_by_selector.get(selector, lambda: self._find_free(selector))

    def _find_free(self, selector: Selector) -> FreeVolumes:
        labels = [(rule.key, rule.values[0]) for rule in selector.requirements if _asks_for_one_value(rule)]
        candidates = min([self._free, *(self._free_by_label.get(label, {}) for label in labels)], key=len)
        found = FreeVolumes(self.cluster.nodes, selector)
        for volume in candidates.values():
            found.add(volume)
        return found

    def object_changed(self, old: Volume | None, new: Volume | None) -> None:
        if old and old.claim:
            discard(self.promised, old.claim, old.name)
        if new and new.claim:
            self.promised.setdefault(new.claim, {})[new.name] = new
        if changed := new or old:
            self._refile(changed.name)

    def resident_moved(self, resident: Resident, sign: int) -> None:
        for allocation in dict.fromkeys(resident.allocations) if resident.allocations else ():
            if allocation.plugin == VOLUMES and allocation.value:
                if sign > 0:
                    self.allocated.setdefault(allocation.value, {})[resident.key, allocation.key] = None
                else:
                    discard(self.allocated, allocation.value, (resident.key, allocation.key))
                self._refile(allocation.value)

    def _refile(self, name: str) -> None:
        if old := self._free.pop(name, None):
            for label in old.labels.items():
                discard(self._free_by_label, label, name)
            for selected in self._free_by_selector.values():
                selected.remove(old)
        volume = self.cluster.objects(Volume).get(name)
        if volume and volume.available and not (volume.claim or volume.terminating or name in self.allocated):
            self._free[name] = volume
            for label in volume.labels.items():
                self._free_by_label.setdefault(label, {})[name] = volume
            for selected in self._free_by_selector.values():
                selected.add(volume)


def _type_of(volume: Volume) -> VolumeType:
    return VolumeType(volume.storage_class, volume.attributes_class, volume.block, frozenset(volume.modes))


class Capacities(Tracker):
    """What the CSI drivers say that they can still make, by storage class."""

    kinds = (Capacity,)

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.by_class: dict[str, Reachable] = {}

    def object_changed(self, old: Capacity | None, new: Capacity | None) -> None:
        if old:
            self.by_class[old.storage_class].remove(old.key, _terms_of(old))
        if new:
            reachable = self.by_class.setdefault(new.storage_class, Reachable(self.cluster.nodes))
            reachable.add(new.key, new.largest, _terms_of(new))


def _terms_of(capacity: Capacity) -> Terms:
    return (NodeTerm(capacity.nodes.requirements),) if capacity.nodes.requirements else None
