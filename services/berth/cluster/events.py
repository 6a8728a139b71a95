"""Writes events, with namespaces taking turns.

An event is first *held*, and then *queued*. Good news is the least urgent of all writes, so it is held for as long as
its namespace's binds flow, up to half a minute. An event that fails is dropped, unless the server asked for it later.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from prometheus_client import Counter

from berth.cluster.port import ClusterPort, PodEvent
from berth.cluster.replies import Reply, RequestOutcome
from berth.cluster.work_queue import WorkQueue, workload_of
from berth.model.pod import Pod

DROPPED = Counter("berth_events_dropped", "Events that were never written.")

_KEPT = 100_000
_AT_ONCE = 16
_HOLD_SECONDS = 0.1  # until the watch has shown the bind that an event tells of
_LONGEST_HOLD_SECONDS = 30.0
_TRIES = 8


@dataclass(slots=True, eq=False)
class _Unsent:
    event: PodEvent
    may_be_held: bool
    tries: int = 0


class EventQueue:
    def __init__(
        self,
        cluster: ClusterPort,
        binds_flow: Callable[[str], bool] = lambda _: False,
        on_reply: Callable[[Pod, Reply], None] = lambda _pod, _reply: None,
    ) -> None:
        """`binds_flow` is asked about a namespace."""
        self._cluster, self._binds_flow, self._on_reply = cluster, binds_flow, on_reply
        self.queue: WorkQueue[_Unsent] = WorkQueue(self._send, _AT_ONCE, most_slow=256)
        self._held: dict[str, list[_Unsent]] = {}  # by namespace
        self._some_are_held = asyncio.Event()
        self._counts: dict[str, int] = {}  # of all that are unsent, by namespace
        self._total = 0

    def __len__(self) -> int:
        return self._total

    def add(self, event: PodEvent) -> None:
        namespace = event.pod.namespace
        count = self._counts.get(namespace, 0)
        if count >= _KEPT - self._total:  # no namespace may keep more than it leaves free for the others
            DROPPED.inc()
            return
        self._counts[namespace] = count + 1
        self._total += 1
        if event.warning:
            self._enqueue(_Unsent(event, may_be_held=False))
        else:
            self._hold(_Unsent(event, may_be_held=True))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.queue.run())
            await self._keep_releasing()

    def _hold(self, unsent: _Unsent) -> None:
        self._held.setdefault(unsent.event.pod.namespace, []).append(unsent)
        self._some_are_held.set()

    def _enqueue(self, unsent: _Unsent) -> None:
        pod = unsent.event.pod
        self.queue.add(unsent, pod.namespace, workload_of(pod))

    async def _keep_releasing(self) -> None:
        held_since: dict[str, float] = {}
        while True:
            await self._some_are_held.wait()
            await asyncio.sleep(_HOLD_SECONDS)
            now = asyncio.get_running_loop().time()
            for namespace in list(self._held):
                overdue = now - held_since.setdefault(namespace, now) >= _LONGEST_HOLD_SECONDS
                if overdue or not self._binds_flow(namespace):
                    del held_since[namespace]
                    for unsent in self._held.pop(namespace):
                        unsent.may_be_held = not overdue
                        self._enqueue(unsent)
            if not self._held:
                self._some_are_held.clear()

    async def _send(self, unsent: _Unsent) -> Reply | None:
        pod = unsent.event.pod
        if unsent.may_be_held and self._binds_flow(pod.namespace):
            self._hold(unsent)
            return None
        reply = await self._cluster.emit(unsent.event)
        self._on_reply(pod, reply)
        if not reply.ok:
            unsent.tries += 1
            if reply.outcome is RequestOutcome.DEFERRED and unsent.tries < _TRIES:
                await asyncio.sleep(2 ** (unsent.tries - 1))  # in its place, which bounds the rate of retries
                self._enqueue(unsent)
                return reply
            DROPPED.inc()
        self._total -= 1
        self._counts[pod.namespace] -= 1
        if not self._counts[pod.namespace]:
            del self._counts[pod.namespace]
        return reply
