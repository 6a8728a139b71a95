"""The I/O that berth's own plugins may do for one assumption."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

from berth.binder.health import Write, WriteHealth
from berth.binder.turns import NOT_SENT, Turns
from berth.binder.waiting import Waiting
from berth.cluster.events import EventQueue
from berth.cluster.port import ClusterPort, PodEvent, send_write
from berth.cluster.replies import Reply
from berth.engine.framework.allocation_pre_bind import AllocationFailed, Conflict
from berth.model.objects import Object
from berth.model.pod import Pod
from berth.model.writes import AllocationWrite, GiveVolume, ReserveClaim
from berth.store.changes import Assumed
from berth.store.follower import LogFollower

K = TypeVar("K", bound=Object)


class BinderParts(NamedTuple):
    follower: LogFollower
    waiting: Waiting
    cluster: ClusterPort
    events: EventQueue
    health: WriteHealth


class AssumptionAccess:
    """A ClusterAccess that reads the binder's replica, and whose writes take turns with the binds."""

    def __init__(self, pod: Pod, assumption: Assumed, parts: BinderParts, turns: Turns) -> None:
        self._pod, self._assumption, self._turns = pod, assumption, turns
        self._follower, self._waiting, self._cluster, self._events, self._health = parts

    @property
    def pod(self) -> Pod:
        self._require_assumption()
        return self._follower.replica.pods[self._pod.uid]

    def objects(self, kind: type[K]) -> Mapping[str, K]:
        self._require_assumption()
        return self._follower.replica.of(kind)

    async def write(self, write: AllocationWrite) -> None:
        async def send() -> Reply:
            return NOT_SENT if self._has_ended() else await send_write(self._cluster, write)

        # Each kind of write has a line of its own, so that pods that are under way do not wait behind a whole backlog.
        reply = await self._turns.call(self._pod, send, verb=type(write).__name__)
        self._require_assumption()
        # A claim that has been deallocated meanwhile makes a reservation invalid.
        if reply.status in (404, 409) or (reply.status == 422 and isinstance(write, ReserveClaim)):
            raise Conflict(reply.message)
        self._health.note(Write.CLAIMS if isinstance(write, GiveVolume) else Write.RESOURCE_CLAIMS, self._pod, reply)
        if not reply.ok:
            raise AllocationFailed(reply.message)

    async def wait_until(self, condition: Callable[[], bool], seconds: float, about: Collection[str] = ()) -> bool:
        until = partial(self._waiting.until, about={self._pod.uid, *about}) if about else self._follower.until
        try:
            async with asyncio.timeout(seconds):
                await until(lambda: self._has_ended() or condition())
        except TimeoutError:
            return False
        self._require_assumption()
        return True

    def tell(self, reason: str, note: str) -> None:
        self._events.add(PodEvent(self._pod, reason, "Scheduling", note))

    def _require_assumption(self) -> None:
        if self._has_ended():
            raise AllocationFailed("the pod is no longer assumed")

    def _has_ended(self) -> bool:
        current = self._follower.replica.assumptions.get(self._pod.uid)
        return current is None or current.token != self._assumption.token
