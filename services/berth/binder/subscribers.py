"""The callers of WatchBindings."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator

from berth.model.pod import Pod

_MOST_BEHIND = 200_000


class Subscriber:
    def __init__(self) -> None:
        self.unsent: list[Pod] = []
        self.missed_some = False
        self.changed = asyncio.Event()


class Subscribers:
    def __init__(self) -> None:
        self._all: set[Subscriber] = set()

    @contextlib.contextmanager
    def subscribe(self) -> Iterator[Subscriber]:
        self._all.add(subscriber := Subscriber())
        try:
            yield subscriber
        finally:
            self._all.remove(subscriber)

    def tell(self, pod: Pod) -> None:
        for subscriber in self._all:
            if len(subscriber.unsent) < _MOST_BEHIND:
                subscriber.unsent.append(pod)
            else:
                subscriber.missed_some = True
            subscriber.changed.set()

    def abort(self) -> None:
        for subscriber in self._all:
            subscriber.missed_some = True
            subscriber.changed.set()
