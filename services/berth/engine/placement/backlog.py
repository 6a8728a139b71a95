"""Pods that are ready to be tried, in queue order. Needs no NumPy, since the queue service uses it."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable
from typing import Any

from berth.engine.state.shares import Shares
from berth.model.pod import Pod

_Entry = tuple[Any, int, Pod]


class Backlog:
    """Within a fair queue, the QueueSort plugin decides, then arrival. Between queues, priority decides, then
    dominant-resource fairness. A queue with nothing waiting claims nothing, so the others borrow its share.
    """

    def __init__(self, sort_key: Callable[[Pod], Any], shares: Shares) -> None:
        self._sort_key = sort_key
        self._shares = shares
        self._heaps: dict[str, list[_Entry]] = {}
        self._current: dict[str, _Entry] = {}  # entries that are not here are dropped when they surface
        self._arrivals = itertools.count()

    def __len__(self) -> int:
        return len(self._current)

    def pods(self) -> list[Pod]:
        return [pod for _, _, pod in self._current.values()]

    def push(self, pod: Pod) -> None:
        entry = self._current[pod.uid] = self._sort_key(pod), next(self._arrivals), pod
        heap = self._heaps.setdefault(self._shares.queue_of(pod), [])
        heapq.heappush(heap, entry)
        if len(heap) > 2 * len(self._current) + 1024:
            self.regroup()

    def discard(self, uid: str) -> None:
        self._current.pop(uid, None)

    def regroup(self) -> None:
        """Call when the queues have changed."""
        self._heaps = {}
        for entry in sorted(self._current.values()):
            self._heaps.setdefault(self._shares.queue_of(entry[2]), []).append(entry)

    def pop(self) -> Pod:
        for name, heap in list(self._heaps.items()):
            while heap and self._current.get(heap[0][2].uid) is not heap[0]:
                heapq.heappop(heap)
            if not heap:
                del self._heaps[name]
        name = min(self._heaps, key=self._claim) if len(self._heaps) > 1 else next(iter(self._heaps))
        pod = heapq.heappop(self._heaps[name])[2]
        del self._current[pod.uid]
        return pod

    def _claim(self, name: str) -> tuple[int, float, _Entry]:
        head = self._heaps[name][0]
        return -head[2].priority, self._shares.dominant_share(name), head
