"""Events are the least urgent writes, so they wait while there are binds to make."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable

from prometheus_client import Counter

from berth.cluster.port import ClusterPort, Event
from berth.cluster.replies import Outcome

DROPPED = Counter("berth_events_dropped", "Events that were never written.")

_KEPT = 50_000
_AT_ONCE = 16
_LONGEST_WAIT_SECONDS = 30.0


class EventQueue:
    def __init__(self, cluster: ClusterPort, busy: Callable[[], bool] = lambda: False) -> None:
        self._cluster, self._busy = cluster, busy
        self._waiting: deque[tuple[float, Event]] = deque(maxlen=_KEPT)
        self._added = asyncio.Event()

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, event: Event) -> None:
        if len(self._waiting) == _KEPT:
            DROPPED.inc()
        self._waiting.append((time.monotonic(), event))
        self._added.set()

    async def run(self) -> None:
        while True:
            await self._added.wait()
            await asyncio.sleep(0.1)  # until the watch has shown the bind that this event tells of
            self._added.clear()
            while self._waiting:
                if self._busy() and time.monotonic() - self._waiting[0][0] < _LONGEST_WAIT_SECONDS:
                    await asyncio.sleep(0.1)
                else:
                    await self.send_some()

    async def send_some(self) -> None:
        batch = [self._waiting.popleft() for _ in range(min(_AT_ONCE, len(self._waiting)))]
        replies = await asyncio.gather(*(self._cluster.emit(event) for _, event in batch))
        deferred = [each for each, reply in zip(batch, replies, strict=True) if reply.outcome is Outcome.DEFERRED]
        DROPPED.inc(sum(not reply.ok for reply in replies) - len(deferred))
        if deferred:
            self._waiting.extendleft(deferred)
            await asyncio.sleep(1)
