"""Gathers binds for a cluster that takes many in one request, where a task for each would cost more than the bind."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

_MOST_PODS = 1024


class Batch(NamedTuple):
    """The key in a WorkQueue that stands for the next binds of a namespace."""

    namespace: str


class Batches:
    def __init__(self, enqueue: Callable[[Batch, str], None]) -> None:
        """`enqueue` is a WorkQueue's `add`."""
        self._enqueue = enqueue
        self._waiting: dict[str, dict[str, None]] = {}  # UIDs, by namespace
        self._in_flight: set[str] = set()

    def __contains__(self, uid: str) -> bool:
        return uid in self._in_flight or any(uid in uids for uids in self._waiting.values())

    def add(self, uid: str, namespace: str) -> None:
        if namespace not in self._waiting:
            self._waiting[namespace] = {}
            self._enqueue(Batch(namespace), namespace)
        self._waiting[namespace][uid] = None

    @contextlib.contextmanager
    def take(self, batch: Batch) -> Iterator[list[str]]:
        """The UIDs, which are in flight until the block ends."""
        waiting = self._waiting[batch.namespace]
        uids = list(islice(waiting, _MOST_PODS))
        if len(uids) == len(waiting):
            del self._waiting[batch.namespace]
        else:
            for uid in uids:
                del waiting[uid]
            self._enqueue(batch, batch.namespace)
        self._in_flight.update(uids)
        try:
            yield uids
        finally:
            self._in_flight.difference_update(uids)
