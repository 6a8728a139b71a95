"""Keys that need a request to the API server, worked off a few at a time, and fairly.

A key is *waiting*, then *prompt* while its handler runs, and *slow* once that has taken `SLOW_SECONDS` more
than the way to the server and back.

The obvious way, one line and a limit on what is in flight, lets a slow admission webhook in one namespace take every
place. So tenants take turns, as do the workloads of a tenant. Only prompt keys count against the small limit, since a
request that waits for a webhook costs the API server little. Slow keys have larger bounds, of which a part is kept for
the tenants and workloads that have no slow key.

A handler that returns its Reply lets the small limit adapt to the server. All time comes from the event loop.
"""

from __future__ import annotations

import asyncio
import itertools
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Generic, TypeVar

from berth.cluster.concurrency import ConcurrencyLimit
from berth.cluster.replies import Reply
from berth.cluster.throttle import SPREAD_SECONDS
from berth.model.pod import Pod

K = TypeVar("K", bound=Hashable)

SLOW_SECONDS = 0.25
_COMPARED = 16


def workload_of(pod: Pod) -> str:
    """Pods without an owner are grouped by the stem of their names."""
    return pod.owner.name if pod.owner else pod.name.rpartition("-")[0]


class _Workload(Generic[K]):
    __slots__ = ("name", "prompt", "slow", "tenant", "waiting")

    def __init__(self, name: str, tenant: _Tenant[K]) -> None:
        self.name, self.tenant = name, tenant
        self.waiting: deque[K] = deque()
        self.prompt = self.slow = 0


class _Tenant(Generic[K]):
    __slots__ = ("name", "prompt", "resting", "slow", "turns", "workloads")

    def __init__(self, name: str) -> None:
        self.name = name
        self.workloads: dict[str, _Workload[K]] = {}
        self.turns: OrderedDict[_Workload[K], None] = OrderedDict()  # the workloads that have keys waiting
        self.prompt = self.slow = 0
        self.resting = False


class WorkQueue(Generic[K]):
    """A key is in the queue once, and is never handled twice at the same time. An error in `handle` ends `run`.

    At most `limit.value` keys are prompt, which is `at_once` unless the server is distant. None starts while
    `most_slow` are slow, or a quarter as many in its tenant.
    """

    def __init__(self, handle: Callable[[K], Awaitable[object]], at_once: int, most_slow: int = 512) -> None:
        self._handle, self._most_slow = handle, most_slow
        self.limit = ConcurrencyLimit(at_once)
        self._tenants: dict[str, _Tenant[K]] = {}
        self._turns: OrderedDict[_Tenant[K], None] = OrderedDict()  # the tenants that have keys waiting
        self._workloads: dict[K, _Workload[K]] = {}  # of every key in the queue
        self._prompt: dict[K, float] = {}  # when each started, the oldest first
        self._pausing = 0  # of those, how many have yet to send their request
        self._slow: dict[K, float] = {}
        self._again: set[K] = set()  # added while they were being handled
        self._tasks: asyncio.TaskGroup | None = None
        self._timer: asyncio.TimerHandle | None = None

    def __len__(self) -> int:
        """The keys that wait or are being handled."""
        return len(self._workloads)

    def __contains__(self, key: K) -> bool:
        return key in self._workloads

    @property
    def saturated(self) -> bool:
        """Whether keys wait for the API server itself: every prompt place is taken, and no key is slow."""
        return len(self._prompt) >= self.limit.value and not self._slow

    def is_flowing(self, tenant_name: str) -> bool:
        """Whether the tenant has keys in the queue, none of which is slow."""
        tenant = self._tenants.get(tenant_name)
        return tenant is not None and not tenant.slow

    def tenants_slower_than(self, seconds: float) -> set[str]:
        """Those with a key that is still being handled after so long."""
        return {
            self._workloads[key].tenant.name for key, started in self._slow.items() if self._now() - started > seconds
        }

    def add(self, key: K, tenant: str, workload: str = "") -> None:
        """A key that is being handled is handled once more afterwards."""
        if key not in self._workloads:
            self._enqueue(key, tenant, workload)
            if len(self._prompt) < self.limit.value:
                self._start_lanes()
        elif key in self._prompt or key in self._slow:
            self._again.add(key)

    async def run(self) -> None:
        self._now = asyncio.get_running_loop().time
        async with asyncio.TaskGroup() as self._tasks:
            try:
                self._start_lanes()
                await asyncio.Future()
            finally:
                self._tasks = None

    def _enqueue(self, key: K, tenant_name: str, workload_name: str) -> None:
        if (tenant := self._tenants.get(tenant_name)) is None:
            tenant = self._tenants[tenant_name] = _Tenant(tenant_name)
        if (workload := tenant.workloads.get(workload_name)) is None:
            workload = tenant.workloads[workload_name] = _Workload(workload_name, tenant)
        if not workload.waiting:
            tenant.turns[workload] = None
            self._turns[tenant] = None
        workload.waiting.append(key)
        self._workloads[key] = workload

    def _start_lanes(self) -> None:
        while self._tasks and (workload := self._whose_turn()):
            lane = self._lane(self._take(workload))
            try:
                self._tasks.create_task(lane)
            except RuntimeError:  # a handler has failed, and `run` is about to raise its error
                lane.close()
                return

    async def _lane(self, key: K) -> None:
        """It goes on to further keys, since a task for each would cost more than a standalone bind."""
        while True:
            if pause := self.limit.pause_before_start(self._now()):
                self._pausing += 1
                await asyncio.sleep(pause)
                self._pausing -= 1
            tenant, in_flight = self._workloads[key].tenant, len(self._prompt) - self._pausing
            result, limit_before = await self._handle(key), self.limit.value
            was_slow = self._finish(key)
            if isinstance(result, Reply):
                self._learn_from(result, in_flight, was_slow)
                if result.held_back:
                    self._rest(tenant)
            self.limit.give_up_unused(len(self._prompt) - self._pausing)
            if was_slow:
                self._start_lanes()
                return
            if not (self._tasks and (workload := self._whose_turn())):
                return
            key = self._take(workload)
            if self.limit.value > limit_before:
                self._start_lanes()

    def _learn_from(self, reply: Reply, in_flight: int, was_slow: bool) -> None:
        """A refusal may come early, and a slow key has left its place long ago, so neither moves the limit."""
        now = self._now()
        if reply.met_overload:
            self.limit.overloaded(in_flight, now)
        elif reply.seconds and reply.ok:
            self.limit.measure(reply.seconds, now)
            if not was_slow:
                self.limit.adjust(reply.seconds, now)

    def _rest(self, tenant: _Tenant[K]) -> None:
        """The keys that a 429 held back have turned slow, and are being sent now. More would cause the next 429."""

        def resume() -> None:
            tenant.resting = False
            self._start_lanes()

        if not tenant.resting:
            tenant.resting = True
            asyncio.get_running_loop().call_later(SPREAD_SECONDS, resume)

    def _whose_turn(self) -> _Workload[K] | None:
        """Of the next few in turn, the one with the fewest prompt keys, or the slowest would hold most places."""
        if len(self._prompt) >= self.limit.value or len(self._slow) >= self._most_slow:
            return None
        best: _Workload[K] | None = None
        compared = 0
        for tenant in self._turns:
            if (best is None or tenant.prompt < best.tenant.prompt) and (workload := self._whose_turn_in(tenant)):
                best = workload
            if best:
                compared += 1
                if not best.tenant.prompt or compared == _COMPARED:
                    break
        return best

    def _whose_turn_in(self, tenant: _Tenant[K]) -> _Workload[K] | None:
        candidates: Iterable[_Workload[K]] = tenant.turns
        if tenant.prompt and len(self._slow) >= self._most_slow / 2:
            return None  # it may be about to turn slow too, and would take many of the places that are left
        if tenant.slow:
            if tenant.resting or tenant.slow >= self._most_slow / 4 or len(self._slow) >= self._most_slow / 2:
                return None
            if tenant.slow >= self._most_slow / 8 or len(self._slow) >= self._most_slow / 4:
                candidates = (workload for workload in tenant.turns if not workload.slow)
        best: _Workload[K] | None = None
        for workload in itertools.islice(candidates, _COMPARED):
            if not workload.prompt:
                return workload
            if best is None or workload.prompt < best.prompt:
                best = workload
        return best

    def _take(self, workload: _Workload[K]) -> K:
        key, tenant = workload.waiting.popleft(), workload.tenant
        if workload.waiting:
            tenant.turns.move_to_end(workload)
        else:
            del tenant.turns[workload]
        if tenant.turns:
            self._turns.move_to_end(tenant)
        else:
            del self._turns[tenant]
        workload.prompt += 1
        tenant.prompt += 1
        self._prompt[key] = self._now()
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(SLOW_SECONDS, self._mark_slow)
        return key

    def _finish(self, key: K) -> bool:
        """Returns whether the key was slow."""
        workload = self._workloads.pop(key)
        tenant = workload.tenant
        was_slow = self._prompt.pop(key, None) is None
        if was_slow:
            del self._slow[key]
            workload.slow -= 1
            tenant.slow -= 1
        else:
            workload.prompt -= 1
            tenant.prompt -= 1
        if key in self._again:
            self._again.remove(key)
            self._enqueue(key, tenant.name, workload.name)
        elif not workload.waiting:
            self._forget_if_idle(workload)
        return was_slow

    def _forget_if_idle(self, workload: _Workload[K]) -> None:
        if not (workload.prompt or workload.slow):
            tenant = workload.tenant
            del tenant.workloads[workload.name]
            if not tenant.workloads:
                del self._tenants[tenant.name]

    def _mark_slow(self) -> None:
        self._timer, now = None, self._now()
        for key, started in list(self._prompt.items()):
            left = started + self.limit.distance + SLOW_SECONDS - now
            if left > SLOW_SECONDS / 10:  # those that are nearly due go too, to save a timer for each
                self._timer = asyncio.get_running_loop().call_later(min(left, SLOW_SECONDS), self._mark_slow)
                break
            self._slow[key] = self._prompt.pop(key)
            workload = self._workloads[key]
            workload.prompt -= 1
            workload.slow += 1
            workload.tenant.prompt -= 1
            workload.tenant.slow += 1
            self.limit.overdue()
        self._start_lanes()
