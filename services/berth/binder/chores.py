"""A set of keys that need attention, worked off a few at a time."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable


class Chores:
    """A key is in the set once, and is never handled twice at the same time."""

    def __init__(self, handle: Callable[[str], Awaitable[object]], at_once: int) -> None:
        self._handle, self._at_once = handle, at_once
        self._waiting: OrderedDict[str, None] = OrderedDict()
        self._again: dict[str, bool] = {}  # of those being handled
        self._lanes = 0
        self._tasks: asyncio.TaskGroup | None = None

    def __len__(self) -> int:
        return len(self._waiting) + len(self._again)

    def add(self, key: str) -> None:
        if key in self._again:
            self._again[key] = True
        else:
            self._waiting[key] = None
            self._staff()

    def clear(self) -> None:
        self._waiting.clear()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            try:
                self._staff()
                await asyncio.Future()
            finally:
                self._tasks = None

    def _staff(self) -> None:
        while self._tasks and self._lanes < min(self._at_once, len(self)):
            self._lanes += 1
            self._tasks.create_task(self._lane())

    async def _lane(self) -> None:
        while self._waiting:
            key, _ = self._waiting.popitem(last=False)
            self._again[key] = False
            await self._handle(key)
            if self._again.pop(key):
                self._waiting[key] = None
        self._lanes -= 1
