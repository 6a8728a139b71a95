"""Both directions of label matching, without a scan: from a pod to the selectors, and from a selector to the pods."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from berth.engine.resident import Resident
from berth.model.pod import Pod
from berth.model.selectors import Labels, PodSelector, Requirement, Selector

T = TypeVar("T")
NamespaceLabels = Callable[[str], Labels]
_Anchor = tuple[str, str]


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
        self._anchored: dict[_Anchor, dict[T, PodSelector]] = {}
        self._loose: dict[T, PodSelector] = {}

    def add(self, selector: PodSelector, item: T) -> None:
        if anchor := _anchor(selector.labels):
            for value in anchor.values:
                self._anchored.setdefault((anchor.key, value), {})[item] = selector
        else:
            self._loose[item] = selector

    def remove(self, selector: PodSelector, item: T) -> None:
        if anchor := _anchor(selector.labels):
            for label in {(anchor.key, value) for value in anchor.values}:
                del self._anchored[label][item]
                if not self._anchored[label]:
                    del self._anchored[label]
        else:
            del self._loose[item]

    def matching(self, pod: Pod) -> list[T]:
        found = []
        if self._anchored:
            for label in pod.labels.items():
                if label in self._anchored:
                    for item, selector in self._anchored[label].items():
                        settled = len(selector.labels.requirements) == 1 and pod.namespace in selector.namespaces
                        if settled or selects(selector, pod, self._namespace_labels):
                            found.append(item)
        if self._loose:
            for item, selector in self._loose.items():
                if selects(selector, pod, self._namespace_labels):
                    found.append(item)
        return found


class PodIndex:
    """Residents by key, and by the value of each label that a selector has asked about."""

    def __init__(self) -> None:
        self.all: dict[str, Resident] = {}
        self._by_label: dict[str, dict[str, dict[str, Resident]]] = {}

    def add(self, resident: Resident) -> None:
        self.all[resident.key] = resident
        labels = resident.pod.labels
        for key in self._by_label:
            if key in labels:
                self._by_label[key].setdefault(labels[key], {})[resident.key] = resident

    def remove(self, resident: Resident) -> None:
        del self.all[resident.key]
        for key, value in resident.pod.labels.items():
            if by_value := self._by_label.get(key):
                del by_value[value][resident.key]
                if not by_value[value]:
                    del by_value[value]

    def candidates(self, selector: Selector) -> Iterable[Resident]:
        """Every resident that the selector matches, and perhaps others."""
        if (anchor := _anchor(selector)) is None:
            return self.all.values()
        if (by_value := self._by_label.get(anchor.key)) is None:
            if len(self._by_label) >= 64:
                self._by_label.clear()
            by_value = self._by_label[anchor.key] = {}
            for resident in self.all.values():
                if (value := resident.pod.labels.get(anchor.key)) is not None:
                    by_value.setdefault(value, {})[resident.key] = resident
        return [resident for value in dict.fromkeys(anchor.values) for resident in by_value.get(value, {}).values()]
