"""Help for code that makes or meets very many objects."""

from __future__ import annotations

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TypeVar

V = TypeVar("V", bound=Hashable)


def interner(kind: type[V], size: int) -> Callable[[V], V]:
    """A function that gives one object for all equal values, among the `size` most recently used."""
    return lru_cache(maxsize=size)(lambda value: value)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Keep the cycle collector from walking, again and again, a heap that only grows."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
