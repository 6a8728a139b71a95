"""Wakes a settlement only for the objects that it waits for, since thousands may wait at once."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection


class Waiting:
    def __init__(self) -> None:
        self._events: dict[str, set[asyncio.Event]] = {}  # by an object's key, or a pod's UID

    async def until(self, holds: Callable[[], bool], about: Collection[str]) -> None:
        changed = asyncio.Event()
        for key in about:
            self._events.setdefault(key, set()).add(changed)
        try:
            while not holds():
                await changed.wait()
                changed.clear()
        finally:
            for key in about:
                self._events[key].discard(changed)
                if not self._events[key]:
                    del self._events[key]

    def wake(self, key: str) -> None:
        for changed in self._events.get(key, ()):
            changed.set()

    def wake_all(self) -> None:
        for key in self._events:
            self.wake(key)
