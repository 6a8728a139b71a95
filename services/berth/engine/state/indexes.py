"""Both directions of label matching, without a scan: from a pod to the selectors, and from a selector to the pods."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any, Generic, TypeVar

from berth.engine.state.resident import Resident
from berth.model.pod import Pod
from berth.model.selectors import Labels, PodSelector, Requirement

T = TypeVar("T")
NamespaceLabels = Callable[[str], Labels]

_ANY_NAMESPACE = ""
_FEW_CANDIDATES = 64  # so few that looking for a label with fewer is not worth it
_MOST_SHELVES = 64


def discard(groups: dict[Any, dict[Any, Any]], group: Hashable, key: Hashable) -> None:
    """Take the key out of its group, and the group too if that leaves it empty."""
    del groups[group][key]
    if not groups[group]:
        del groups[group]


def tally(counter: Counter[str], keys: Iterable[str], sign: int) -> None:
    """Count the keys in (1) or out (-1), and drop those that come to 0."""
    for key in keys:
        counter[key] += sign
        if not counter[key]:
            del counter[key]


def selects(selector: PodSelector, pod: Pod, namespace_labels: NamespaceLabels) -> bool:
    if pod.namespace not in selector.namespaces:
        by_label = selector.namespace_selector
        if by_label is None or not by_label.matches(namespace_labels(pod.namespace)):
            return False
    return selector.labels.matches(pod.labels)


def anchors(selector: PodSelector) -> list[Requirement]:
    """The requirements that only pods with certain label values can meet."""
    return [requirement for requirement in selector.labels.requirements if requirement.operator == "In"]


def _scopes(selector: PodSelector) -> Iterable[str]:
    return dict.fromkeys(selector.namespaces) if selector.namespace_selector is None else (_ANY_NAMESPACE,)


class SelectorIndex(Generic[T]):
    """Items, each filed under its pod selector's namespaces, and under the label of it that the fewest others have."""

    def __init__(self, namespace_labels: NamespaceLabels) -> None:
        self._namespace_labels = namespace_labels
        # By namespace, label key and value: each item, with its selector unless getting there has met all of that.
        self._anchored: dict[str, dict[str, dict[str, dict[T, PodSelector | None]]]] = {}
        self._loose: dict[str, dict[T, PodSelector]] = {}  # by namespace
        self._anchor_of: dict[tuple[PodSelector, T], Requirement | None] = {}
        self._spans_namespaces = False  # some selector has, ever

    def add(self, selector: PodSelector, item: T) -> None:
        if (selector, item) in self._anchor_of:
            return
        choices, scopes = anchors(selector), _scopes(selector)
        anchor = min(choices, key=lambda one: self._filed_under(one, scopes)) if choices else None
        self._anchor_of[selector, item] = anchor
        self._spans_namespaces |= selector.namespace_selector is not None
        is_simple = len(selector.labels.requirements) == 1 and selector.namespace_selector is None
        for scope in scopes:
            if anchor is None:
                self._loose.setdefault(scope, {})[item] = selector
                continue
            for value in anchor.values:
                by_value = self._anchored.setdefault(scope, {}).setdefault(anchor.key, {})
                by_value.setdefault(value, {})[item] = None if is_simple else selector

    def _filed_under(self, anchor: Requirement, scopes: Iterable[str]) -> int:
        by_value = [self._anchored.get(scope, {}).get(anchor.key, {}) for scope in scopes]
        return sum(len(shelves.get(value, ())) for shelves in by_value for value in anchor.values)

    def remove(self, selector: PodSelector, item: T) -> None:
        anchor = self._anchor_of.pop((selector, item))
        for scope in _scopes(selector):
            if anchor is None:
                discard(self._loose, scope, item)
            elif anchor.values:
                by_value = self._anchored[scope][anchor.key]
                for value in set(anchor.values):
                    discard(by_value, value, item)
                if not by_value:
                    discard(self._anchored, scope, anchor.key)

    def matching(self, pod: Pod) -> list[T]:
        found, labels = [], pod.labels
        for scope in (pod.namespace, _ANY_NAMESPACE) if self._spans_namespaces else (pod.namespace,):
            if anchored := self._anchored.get(scope):
                for key in labels:
                    if key in anchored and (shelf := anchored[key].get(labels[key])):
                        for item, selector in shelf.items():
                            if selector is None or selects(selector, pod, self._namespace_labels):
                                found.append(item)
            if self._loose:
                loose = self._loose.get(scope, {}).items()
                found += [item for item, selector in loose if selects(selector, pod, self._namespace_labels)]
        return found


class Shelves:
    """Residents by node, or by a label's value. Placing seldom needs that, so filing waits until someone looks."""

    __slots__ = "_filed", "_shelf_of", "unfiled"

    def __init__(self, shelf_of: Callable[[Resident], Hashable], residents: Iterable[Resident] = ()) -> None:
        self.unfiled = list(residents)  # append to add one
        self._shelf_of = shelf_of
        self._filed: dict[Any, dict[str, Resident]] = {}

    def filed(self) -> dict[Any, dict[str, Resident]]:
        """No shelf is empty."""
        for resident in self.unfiled:
            self._filed.setdefault(self._shelf_of(resident), {})[resident.key] = resident
        self.unfiled.clear()
        return self._filed

    def remove(self, resident: Resident) -> None:
        discard(self.filed(), self._shelf_of(resident), resident.key)


class PodIndex:
    """Residents by key, by namespace, and there by the value of each label that a selector has asked about."""

    def __init__(self) -> None:
        self.all: dict[str, Resident] = {}
        self._by_namespace: dict[str, dict[str, Resident]] | None = None  # until someone looks
        self._unfiled: list[Resident] = []  # those that have come since someone last looked
        self._by_label: dict[str, dict[str, Shelves]] = {}  # by namespace, or `_ANY_NAMESPACE`, and by the label's key

    def add(self, resident: Resident) -> None:
        self.all[resident.key] = resident
        if self._by_namespace is not None:
            self._unfiled.append(resident)

    def add_all(self, residents: list[Resident]) -> None:
        self.all.update(zip(map(attrgetter("key"), residents), residents, strict=True))
        if self._by_namespace is not None:
            self._unfiled += residents

    def remove(self, resident: Resident) -> None:
        del self.all[resident.key]
        if self._by_namespace is not None:
            discard(self.by_namespace(), resident.pod.namespace, resident.key)
            for shelves in self._label_shelves_of(resident.pod) if self._by_label else ():
                shelves.remove(resident)
            if resident.pod.namespace not in self._by_namespace:
                self._by_label.pop(resident.pod.namespace, None)

    def _label_shelves_of(self, pod: Pod) -> Iterator[Shelves]:
        for scope in (pod.namespace, _ANY_NAMESPACE):
            if scope in self._by_label:
                for key, shelves in self._by_label[scope].items():
                    if key in pod.labels:
                        yield shelves

    def by_namespace(self) -> dict[str, dict[str, Resident]]:
        if self._by_namespace is None:
            self._by_namespace, self._unfiled = {}, list(self.all.values())
        for namespace, group in groupby(self._unfiled, attrgetter("pod.namespace")) if self._unfiled else ():
            residents = list(group)
            self._by_namespace.setdefault(namespace, {}).update({resident.key: resident for resident in residents})
            for scope in (namespace, _ANY_NAMESPACE):
                for key, shelves in self._by_label.get(scope, {}).items():
                    shelves.unfiled += [resident for resident in residents if key in resident.pod.labels]
        self._unfiled.clear()
        return self._by_namespace

    def candidates(self, selector: PodSelector) -> list[Resident]:
        """Every resident that the selector matches, and perhaps others."""
        by_namespace = self.by_namespace()
        in_scopes = {scope: by_namespace.get(scope) if scope else self.all for scope in _scopes(selector)}
        scopes = {scope: residents for scope, residents in in_scopes.items() if residents}
        choices = []
        for anchor in anchors(selector):
            filed = [self._by_value(scope, anchor.key, residents) for scope, residents in scopes.items()]
            choices.append([by_value.get(value, {}) for by_value in filed for value in dict.fromkeys(anchor.values)])
            if sum(map(len, choices[-1])) <= _FEW_CANDIDATES:
                break
        fewest = min(choices or [list(scopes.values())], key=lambda some: sum(map(len, some)))
        return [resident for shelf in fewest for resident in shelf.values()]

    def _by_value(self, scope: str, key: str, residents: dict[str, Resident]) -> dict[str, dict[str, Resident]]:
        by_key = self._by_label.setdefault(scope, {})
        if key not in by_key:
            if len(by_key) >= _MOST_SHELVES:
                by_key.clear()
            labelled = (resident for resident in residents.values() if key in resident.pod.labels)
            by_key[key] = Shelves(lambda resident: resident.pod.labels[key], labelled)
        return by_key[key].filed()
