"""QueueService."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections import defaultdict
from collections.abc import AsyncIterator

from prometheus_client import Gauge

from berth.model.controls import ACTIONS
from berth.plugins.registry import build_profiles
from berth.queue import upkeep
from berth.queue.core import ACTIVE, ASSUMED, BACKOFF, GATED, KINDS, LEASED, PARKED, QueueCore, Waiter
from berth.queue.share_metrics import keep_share_metrics
from berth.rpc.errors import Context
from berth.rpc.runtime import Runtime
from berth.store.follower import LogFollower
from berth.store.opening import open_store
from berth.store.store import Actor
from berth.telemetry import tracing
from berth.telemetry.metrics import PENDING_PODS, POD_SCHEDULING_DURATION, labelled
from berth.telemetry.replacements import record_replacement
from berth.v1 import queue_pb2 as pb
from berth.v1.queue_pb2_grpc import QueueServiceServicer, add_QueueServiceServicer_to_server

PAUSED = Gauge("berth_paused", "1 while `berth pause` stops the action.", ["action"])
PENDING_GANGS = Gauge("berth_pending_gangs", "Gangs with members that wait, and none that runs.")
GANG_NODES = Gauge("berth_gang_reserved_nodes", "Nodes reserved for a waiting gang, or a failed member's replacement.")


class Servicer(QueueServiceServicer):
    def __init__(self, core: QueueCore, follower: LogFollower) -> None:
        self._core, self._follower = core, follower
        self._streams = itertools.count()

    async def Lease(
        self, request_iterator: AsyncIterator[pb.LeaseRequest], context: Context
    ) -> AsyncIterator[pb.LeaseResponse]:
        core, holder = self._core, str(next(self._streams))
        try:
            async for request in request_iterator:
                core.take_back(holder, request.undecided)
                core.acknowledge(holder, request.postponed, request.costs)
                await self._follower.until(lambda: core.has_work)
                leased = core.lease(holder, max(1, request.most))
                for pod, since in leased if tracing.enabled() else ():
                    tracing.record("wait in queue", [pod], since)
                replica = core.replica
                yield pb.LeaseResponse(
                    uids=[pod.uid for pod, _ in leased], epoch=replica.epoch, position=replica.position
                )
        finally:
            core.take_back(holder)

    async def ListWaiting(self, request: pb.ListWaitingRequest, context: Context) -> pb.ListWaitingResponse:
        core = self._core
        wanted = (entry for entry in core.waiting() if request.namespace in ("", entry[0].pod.namespace))
        pods = [
            pb.WaitingPod(
                pod=waiter.pod.key,
                state=waiter.state,
                reason=reason,
                message=message,
                attempts=waiter.attempts,
                queue=core.shares.queue_of(waiter.pod),
            )
            for waiter, reason, message in itertools.islice(wanted, request.limit if request.limit > 0 else 1000)
        ]
        return pb.ListWaitingResponse(
            pods=pods, counts={state: core.counts[state] for state in (ACTIVE, BACKOFF, PARKED, GATED, LEASED, ASSUMED)}
        )


class _BoundPods:
    """Tells metrics and traces of the pods that were bound, once for all that the log has just shown."""

    def __init__(self) -> None:
        self._untold: list[Waiter] = []

    def add(self, waiter: Waiter) -> None:
        if not self._untold:
            asyncio.get_running_loop().call_soon(self._tell)
        self._untold.append(waiter)

    def _tell(self) -> None:
        waiters, self._untold, now = self._untold, [], time.time()
        by_attempts: defaultdict[int, list[float]] = defaultdict(list)
        for waiter in waiters:
            by_attempts[waiter.attempts].append(now - waiter.entered)
            if waiter.replaces or tracing.enabled():
                _trace(waiter)
        for attempts, seconds in by_attempts.items():
            labelled(POD_SCHEDULING_DURATION, str(min(attempts, 15))).observe_all(seconds)


def _trace(waiter: Waiter) -> None:
    attributes: dict[str, str | int] = {"berth.attempts": waiter.attempts}
    if waiter.replaces:
        attributes |= record_replacement(waiter.pod, waiter.replaces, waiter.entered)
    tracing.record("schedule pod", [waiter.pod], waiter.entered, attributes=attributes, root=True)


async def run(runtime: Runtime) -> None:
    config = runtime.settings.config
    core = QueueCore(config, build_profiles(config, evaluating=False), time.time, _BoundPods().add)
    for state in (ACTIVE, BACKOFF, PARKED, GATED):
        PENDING_PODS.labels(state).set_function(lambda state=state: core.counts[state])  # type: ignore[misc]
    PENDING_GANGS.set_function(core.pending_gangs)
    GANG_NODES.set_function(core.nodes_reserved_for_gangs)
    for action in ACTIONS:
        PAUSED.labels(action).set_function(lambda action=action: core.replica.paused(action))  # type: ignore[misc]
    async with open_store(runtime.settings) as store:
        follower = LogFollower(store, core, KINDS)
        add_QueueServiceServicer_to_server(Servicer(core, follower), runtime.server)
        await runtime.start()
        await runtime.until_stopped(
            follower.run(runtime.set_ready),
            upkeep.keep_time(core, follower),
            keep_share_metrics(core, time.time),
            upkeep.end_lapsed_reservations(core, follower, Actor(runtime.identity)),
            upkeep.watch_the_others(core, follower, time.time, shadow=runtime.settings.shadow),
        )
