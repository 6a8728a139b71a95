"""Lets the requests of a settlement take turns with the plain binds, under the same limit."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Generic, TypeVar

from berth.binder.batches import Batch
from berth.cluster.port import ClusterPort, ObservedPod
from berth.cluster.replies import Reply, RequestOutcome
from berth.cluster.work_queue import WorkQueue, workload_of
from berth.model.pod import Pod

T = TypeVar("T")

NOT_SENT = Reply(RequestOutcome.DEFERRED, 0, b"the request was no longer wanted when its turn came")
_REST_SECONDS = 1.0


class Call(Generic[T]):
    """A request that waits for its turn."""

    def __init__(self, request: Callable[[], Awaitable[T]]) -> None:
        self._request = request
        self.result: asyncio.Future[T] = asyncio.get_running_loop().create_future()

    async def make(self) -> T | None:
        if self.result.cancelled():
            return None
        result = await self._request()
        if not self.result.cancelled():
            self.result.set_result(result)
        put_off = isinstance(result, Reply) and result.outcome is RequestOutcome.DEFERRED and result is not NOT_SENT
        if put_off or result is None:
            # It keeps its place for a while, which bounds the rate of retries however many pods are put off.
            await asyncio.sleep(_REST_SECONDS)
        return result


class Turns:
    def __init__(self, requests: WorkQueue[str | Batch | Call[Any]], cluster: ClusterPort) -> None:
        self._requests, self._cluster = requests, cluster

    async def call(self, pod: Pod, request: Callable[[], Awaitable[T]], *, verb: str = "") -> T:
        """Each `verb` has a line of its own, so that a fence does not wait behind its workload's slow binds."""
        call = Call(request)
        self._requests.add(call, pod.namespace, f"{verb} {workload_of(pod)}" if verb else workload_of(pod))
        return await call.result

    async def look(self, pod: Pod) -> ObservedPod | None:
        return await self.call(pod, partial(self._cluster.look, pod), verb="look")

    async def fence(self, pod: Pod) -> ObservedPod | None:
        return await self.call(pod, partial(self._cluster.fence, pod), verb="fence")
