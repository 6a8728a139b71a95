"""The callers of WatchBindings."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator

from berth.model.pod import Pod

_MOST_BEHIND = 200_000


class Watcher:
    def __init__(self) -> None:
        self.unsent: list[Pod] = []
        self.missed_some = False
        self.changed = asyncio.Event()


class Watchers:
    def __init__(self) -> None:
        self._all: set[Watcher] = set()

    @contextlib.contextmanager
    def watching(self) -> Iterator[Watcher]:
        self._all.add(watcher := Watcher())
        try:
            yield watcher
        finally:
            self._all.remove(watcher)

    def tell(self, pod: Pod) -> None:
        for watcher in self._all:
            if len(watcher.unsent) < _MOST_BEHIND:
                watcher.unsent.append(pod)
            else:
                watcher.missed_some = True
            watcher.changed.set()

    def abort(self) -> None:
        for watcher in self._all:
            watcher.missed_some = True
            watcher.changed.set()
