"""Finds and counts a cluster's pods without a look at each."""

from __future__ import annotations

import bisect
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import chain

from berth.model.pod import Pod


def _traits(pod: Pod) -> Hashable:
    """What is asked of all pods together. A cluster has few combinations of these."""
    state = not pod.node_name, pod.phase, pod.condition and pod.condition[0]
    return pod.namespace, pod.owner and pod.owner.kind, pod.scheduler_name, pod.priority_class, pod.priority, state


class PodDirectory:
    def __init__(self, pods: Iterable[Pod] = ()) -> None:
        self.by_namespace: dict[str, dict[str, Pod]] = {}  # and then by name; none is empty
        self._samples: dict[Hashable, Pod] = {}
        self._counts: dict[Hashable, int] = {}
        for pod in pods:
            self.add(pod)

    def add(self, pod: Pod) -> None:
        self.by_namespace.setdefault(pod.namespace, {})[pod.name] = pod
        traits = _traits(pod)
        count = self._counts[traits] = self._counts.get(traits, 0) + 1
        if count == 1:
            self._samples[traits] = pod

    def remove(self, pod: Pod) -> None:
        named = self.by_namespace.get(pod.namespace, {})
        if (filed := named.get(pod.name)) and filed.uid == pod.uid:  # or else its successor has the name already
            del named[pod.name]
            if not named:
                del self.by_namespace[pod.namespace]
        traits = _traits(pod)
        self._counts[traits] -= 1
        if not self._counts[traits]:
            del self._counts[traits], self._samples[traits]

    def get(self, key: str) -> Pod | None:
        namespace, _, name = key.partition("/")
        return self.by_namespace.get(namespace, {}).get(name)

    def named(self, name: str) -> list[Pod]:
        """In any namespace."""
        return [named[name] for named in self.by_namespace.values() if name in named]

    def in_namespace(self, namespace: str) -> Iterator[Pod]:
        """An empty name stands for all."""
        chosen: Iterable[Mapping[str, Pod]] = (
            [self.by_namespace.get(namespace, {})] if namespace else self.by_namespace.values()
        )
        return chain.from_iterable(named.values() for named in chosen)

    def starting_with(self, prefix: str) -> list[Pod]:
        """In any namespace. This one looks at every name."""
        return [named[name] for named in self.by_namespace.values() for name in named if name.startswith(prefix)]

    def samples(self) -> Iterable[Pod]:
        """A pod for each combination of `_traits`. Read nothing else of it."""
        return self._samples.values()

    def counted_samples(self) -> Iterator[tuple[Pod, int]]:
        return zip(self._samples.values(), self._counts.values(), strict=True)

    def keys_around(self, key: str, reach: int) -> list[str]:
        """In the order of keys: so many before this one, and so many from it on."""
        prefixes = sorted(f"{namespace}/" for namespace in self.by_namespace)
        middle = bisect.bisect_left(prefixes, f"{key.partition('/')[0]}/")
        before = self._keys_of_first(reversed(prefixes[:middle]), reach)
        own = self._keys_of_first(prefixes[middle : middle + 1], 1)
        ordered = sorted([*before, *own, *self._keys_of_first(prefixes[middle + 1 :], reach)])
        at = bisect.bisect(ordered, key)
        return ordered[max(0, at - reach) : at + reach]

    def _keys_of_first(self, prefixes: Iterable[str], enough: int) -> list[str]:
        keys: list[str] = []
        for prefix in prefixes:
            if len(keys) < enough:
                keys += [prefix + name for name in self.by_namespace[prefix[:-1]]]
        return keys
