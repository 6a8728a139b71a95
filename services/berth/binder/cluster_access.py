"""The I/O that berth's own plugins may do for one assumption."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from berth.binder.health import Write, WriteHealth
from berth.binder.turns import Turns
from berth.cluster.port import ClusterPort, send_write
from berth.engine.framework.allocation_pre_bind import AllocationFailed
from berth.model.objects import Object
from berth.model.pod import Pod
from berth.model.writes import AllocationWrite
from berth.store.changes import Assumed
from berth.store.follower import LogFollower

K = TypeVar("K", bound=Object)


class AssumptionAccess:
    """A ClusterAccess that reads the binder's replica, and whose writes take turns with the binds."""

    def __init__(
        self,
        pod: Pod,
        assumption: Assumed,
        follower: LogFollower,
        cluster: ClusterPort,
        turns: Turns,
        health: WriteHealth,
    ) -> None:
        self._pod, self._assumption = pod, assumption
        self._follower, self._cluster, self._turns, self._health = follower, cluster, turns, health

    def objects(self, kind: type[K]) -> Mapping[str, K]:
        return self._follower.replica.of(kind)

    async def write(self, write: AllocationWrite) -> None:
        reply = await self._turns.call(self._pod, partial(send_write, self._cluster, write), verb="claim")
        self._health.note(Write.CLAIMS, self._pod, reply)
        if not reply.ok:
            raise AllocationFailed(reply.message)

    async def wait_until(self, condition: Callable[[], bool], seconds: float) -> bool:
        try:
            async with asyncio.timeout(seconds):
                await self._follower.until(lambda: self._has_ended() or condition())
        except TimeoutError:
            return False
        if self._has_ended():
            raise AllocationFailed("the pod is no longer assumed")
        return True

    def _has_ended(self) -> bool:
        current = self._follower.replica.assumptions.get(self._pod.uid)
        return current is None or current.token != self._assumption.token
