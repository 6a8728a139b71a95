"""Wakes a settlement only for the objects that it waits for, since thousands may wait at once."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection


class Waiting:
    def __init__(self) -> None:
        # By an object's key, or a pod's UID. They wake in the order in which they came, which a set would not keep.
        self._events: dict[str, dict[asyncio.Event, None]] = {}

    async def until(self, holds: Callable[[], bool], about: Collection[str]) -> None:
        changed = asyncio.Event()
        for key in about:
            self._events.setdefault(key, {})[changed] = None
        try:
            while not holds():
                await changed.wait()
                changed.clear()
        finally:
            for key in about:
                self._events[key].pop(changed, None)
                if not self._events[key]:
                    del self._events[key]

    def wake(self, key: str) -> None:
        for changed in self._events.get(key, ()):
            changed.set()

    def wake_all(self) -> None:
        for key in self._events:
            self.wake(key)
