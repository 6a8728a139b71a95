"""One object for many equal values."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Hashable
from itertools import chain
from typing import Any, TypeVar

from msgspec import msgpack

V = TypeVar("V")

_FEWEST_TO_SWEEP = 1024
_MOST_KEYS = 64  # for one value


class InternTable(dict[Hashable, V]):
    """`table[value]` is the one object that stands for all equal values. `add` files a value under another key.

    Each time it has doubled, it drops the values that nobody else holds. So its size follows what is in use, where a
    cache of a fixed size would be too small for a large cluster, and fill with dead values in a small one. Weak
    references would do that too, but strings and dicts have none.
    """

    _sweep_at = _FEWEST_TO_SWEEP

    def __missing__(self, value: Any) -> V:
        return self.add(value, value)

    def add(self, key: Hashable, value: V) -> V:
        if len(self) >= self._sweep_at:
            self.sweep()
        self[key] = value
        return value

    def sweep(self) -> None:
        entries = self.copy()
        self.clear()
        ours = Counter(map(id, chain(entries, entries.values())))
        references = list(map(sys.getrefcount, entries.values()))  # each with one for the call itself
        for (key, value), held in zip(entries.items(), references, strict=True):
            if held - 1 > ours[id(value)] and (key is value or ours[id(value)] <= _MOST_KEYS):
                self[key] = value
        self._sweep_at = max(_FEWEST_TO_SWEEP, 2 * len(self))


def interner(kind: type[V]) -> Callable[[V], V]:
    """A function that gives one object for all equal values."""
    return InternTable[V]().__getitem__


intern_text = interner(str)  # `sys.intern` never frees a string in Python 3.12

_NO_LABELS: dict[str, str] = {}
_labels = InternTable[dict[str, str]]()
_encode = msgpack.Encoder().encode


def intern_labels(labels: dict[str, str]) -> dict[str, str]:
    """For annotations too. Never write to the result. Those that differ, as in a StatefulSet, still share strings."""
    if not labels:
        return _NO_LABELS
    digest = hash(_encode(labels))
    if (known := _labels.get(digest)) == labels:
        return known
    return _labels.add(digest, {intern_text(key): intern_text(value) for key, value in labels.items()})
