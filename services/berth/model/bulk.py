"""One object for many equal values."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import TypeVar

V = TypeVar("V", bound=Hashable)


def interner(kind: type[V], size: int) -> Callable[[V], V]:
    """A function that gives one object for all equal values, among the `size` most recently used."""
    return lru_cache(maxsize=size)(lambda value: value)
