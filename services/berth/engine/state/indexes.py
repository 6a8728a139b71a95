"""Both directions of label matching, without a scan: from a pod to the selectors, and from a selector to the pods."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from berth.engine.state.resident import Resident
from berth.model.pod import Pod
from berth.model.selectors import Labels, PodSelector, Requirement, Selector

T = TypeVar("T")
NamespaceLabels = Callable[[str], Labels]
_Rest = PodSelector | str  # what a pod that has the label must still meet; most often just a namespace


def _anchor(selector: Selector) -> Requirement | None:
    """A requirement that only pods with certain label values can meet."""
    listing = [each for each in selector.requirements if each.operator == "In"]
    return listing[-1] if listing else None


def selects(selector: PodSelector, pod: Pod, namespace_labels: NamespaceLabels) -> bool:
    if pod.namespace not in selector.namespaces:
        by_label = selector.namespace_selector
        if by_label is None or not by_label.matches(namespace_labels(pod.namespace)):
            return False
    return selector.labels.matches(pod.labels)


class SelectorIndex(Generic[T]):
    """Items, each filed under a pod selector."""

    def __init__(self, namespace_labels: NamespaceLabels) -> None:
        self._namespace_labels = namespace_labels
        self._anchored: dict[str, dict[str, dict[T, _Rest]]] = {}  # by the key and value of a label
        self._loose: dict[T, PodSelector] = {}

    def add(self, selector: PodSelector, item: T) -> None:
        if not (anchor := _anchor(selector.labels)):
            self._loose[item] = selector
            return
        simple = len(selector.labels.requirements) == len(selector.namespaces) == 1 and not selector.namespace_selector
        for value in anchor.values:
            shelf = self._anchored.setdefault(anchor.key, {}).setdefault(value, {})
            shelf[item] = sys.intern(selector.namespaces[0]) if simple else selector

    def remove(self, selector: PodSelector, item: T) -> None:
        if not (anchor := _anchor(selector.labels)):
            del self._loose[item]
            return
        for value in set(anchor.values):
            by_value = self._anchored[anchor.key]
            del by_value[value][item]
            if not by_value[value]:
                del by_value[value]
            if not by_value:
                del self._anchored[anchor.key]

    def matching(self, pod: Pod) -> list[T]:
        found, labels, anchored = [], pod.labels, self._anchored
        for key in labels:
            if key in anchored and (shelf := anchored[key].get(labels[key])):
                for item, rest in shelf.items():
                    meets = (
                        pod.namespace == rest if isinstance(rest, str) else selects(rest, pod, self._namespace_labels)
                    )
                    if meets:
                        found.append(item)
        if self._loose:
            found += [item for item, selector in self._loose.items() if selects(selector, pod, self._namespace_labels)]
        return found


class Shelves:
    """Residents by node, or by a label's value. Placing seldom needs that, so filing waits until someone looks."""

    __slots__ = "_filed", "_shelf_of", "unfiled"

    def __init__(self, shelf_of: Callable[[Resident], str], residents: Iterable[Resident] = ()) -> None:
        self.unfiled = list(residents)  # append to add one
        self._shelf_of = shelf_of
        self._filed: dict[str, dict[str, Resident]] = {}

    def filed(self) -> dict[str, dict[str, Resident]]:
        """No shelf is empty."""
        for resident in self.unfiled:
            self._filed.setdefault(self._shelf_of(resident), {})[resident.key] = resident
        self.unfiled.clear()
        return self._filed

    def remove(self, resident: Resident) -> None:
        filed, shelf = self.filed(), self._shelf_of(resident)
        del filed[shelf][resident.key]
        if not filed[shelf]:
            del filed[shelf]


class PodIndex:
    """Residents by key, and by the value of each label that a selector has asked about."""

    def __init__(self) -> None:
        self.all: dict[str, Resident] = {}
        self._by_label: dict[str, Shelves] = {}

    def add(self, resident: Resident) -> None:
        self.all[resident.key] = resident
        for key in self._by_label:
            if key in resident.pod.labels:
                self._by_label[key].unfiled.append(resident)

    def remove(self, resident: Resident) -> None:
        del self.all[resident.key]
        for key in resident.pod.labels:
            if key in self._by_label:
                self._by_label[key].remove(resident)

    def candidates(self, selector: Selector) -> Iterable[Resident]:
        """Every resident that the selector matches, and perhaps others."""
        if (anchor := _anchor(selector)) is None:
            return self.all.values()
        if (key := anchor.key) not in self._by_label:
            if len(self._by_label) >= 64:
                self._by_label.clear()
            labelled = (each for each in self.all.values() if key in each.pod.labels)
            self._by_label[key] = Shelves(lambda each: each.pod.labels[key], labelled)
        by_value = self._by_label[key].filed()
        return [resident for value in dict.fromkeys(anchor.values) for resident in by_value.get(value, {}).values()]
