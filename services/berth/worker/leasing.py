"""A worker's life: lease a batch, decide, and ask for the next."""

from __future__ import annotations

import asyncio
import collections
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import grpc
from prometheus_client import Counter

from berth.extenders.extenders import Extenders
from berth.model.decision import Decision, Placed, Unschedulable
from berth.model.pod import Pod
from berth.store.engine_view import EngineView, TooManyUnfenced
from berth.store.link import StoreDown
from berth.telemetry import tracing
from berth.telemetry.metrics import (
    ALGORITHM_DURATION,
    ATTEMPT_DURATION,
    PREEMPTION_ATTEMPTS,
    SCHEDULE_ATTEMPTS,
    labelled,
)
from berth.telemetry.trouble import Trouble
from berth.v1.queue_pb2 import LeaseRequest, LeaseResponse
from berth.worker.consulting import Consulting
from berth.worker.gang_metrics import observe_gangs
from berth.worker.planner import Planner, Result

if TYPE_CHECKING:
    from berth.v1.queue_pb2_grpc import QueueServiceAsyncStub

log = logging.getLogger(__name__)

COMMITS = Counter("berth_commits", "Plans that were committed.")
CONFLICTS = Counter("berth_commit_conflicts", "Commits that were refused because the log had moved on.")
REPLANNED = Counter("berth_replanned_placements", "Placements whose node no longer held after a conflict.")

BATCH, _LARGEST_BATCH = 256, 1024


class Leasing:
    def __init__(
        self, view: EngineView, planner: Planner, extenders: Extenders, as_written: Callable[[Pod], Awaitable[object]]
    ) -> None:
        self._view, self._planner = view, planner
        self._consulting = Consulting(view, planner, extenders, as_written) if extenders else None
        self._request = LeaseRequest(most=BATCH)  # the next one, with what there is to say about the last lease
        self._unfenced = Trouble(stops_scheduling=True)

    async def run(self, queue: QueueServiceAsyncStub) -> None:
        async with asyncio.TaskGroup() as self._aside:
            while True:
                await self._view.follower.loaded()
                stream = queue.Lease(wait_for_ready=True)
                try:
                    while True:
                        request, self._request = self._request, LeaseRequest(most=BATCH)
                        await stream.write(request)
                        if not isinstance(lease := await stream.read(), LeaseResponse):
                            break
                        await self._work(lease)
                except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
                    log.info("lost the queue; calling it again")
                finally:
                    stream.cancel()
                await asyncio.sleep(0.05)

    async def _work(self, lease: LeaseResponse) -> None:
        view, uids, started = self._view, list(lease.uids), self._view.clock()
        try:
            async with asyncio.timeout(2):
                await view.follower.until(
                    lambda: view.replica.epoch == lease.epoch and view.replica.position >= lease.position
                )
            if self._consulting:
                uids, groups = self._consulting.set_aside(uids)
                for pods in groups:
                    self._aside.create_task(self._consult(self._consulting, pods))
            result = await self._planner.decide(uids)
        except (StoreDown, TimeoutError) as error:
            self._request.undecided.extend(uids)
            if isinstance(error, TooManyUnfenced):
                self._unfenced.report("unfenced_pods", str(error), seconds=3)
        else:
            self._request.postponed.extend(result.postponed)
            self._request.costs.update(result.costs)
            self._request.most = next_batch_size(len(uids), result)
            _observe(result, started)

    async def _consult(self, consulting: Consulting, pods: list[Pod]) -> None:
        started = self._view.clock()
        try:
            _observe(await consulting.decide(pods), started)
        except StoreDown:
            self._request.undecided.extend(pod.uid for pod in pods)


def next_batch_size(last_size: int, result: Result) -> int:
    """Each batch costs every service a few messages, so it grows while pods are simply placed.

    A pod that arrives behind a large one waits for one time slice at most, as it does behind a small one.
    """
    if result.postponed or result.costs or result.conflicts:
        return BATCH
    return max(BATCH, min(2 * last_size, _LARGEST_BATCH))


def _observe(result: Result, started: float) -> None:
    if not result.decisions:
        return
    now = time.time()
    COMMITS.inc()
    observe_gangs(result.decisions, now)
    if result.conflicts:
        CONFLICTS.inc(result.conflicts)
        REPLANNED.inc(result.replanned)
    spent, uids = result.seconds_spent, (decision.pod.uid for decision in result.decisions)
    ALGORITHM_DURATION.observe_all([spent[uid] for uid in uids if uid in spent])
    attempts = collections.Counter((_outcome(decision), decision.pod.scheduler_name) for decision in result.decisions)
    for labels, count in attempts.items():
        labelled(SCHEDULE_ATTEMPTS, *labels).inc(count)
        labelled(ATTEMPT_DURATION, *labels).observe_all([(now - started) / len(result.decisions)] * count)
    for decision in result.decisions:
        if isinstance(decision, Unschedulable) and decision.reservation and decision.reservation.victims:
            PREEMPTION_ATTEMPTS.inc()
    if tracing.enabled():
        _trace(result, started, now)


def _outcome(decision: Decision) -> str:
    if isinstance(decision, Placed):
        return "scheduled"
    return "error" if decision.reason == "SchedulerError" else "unschedulable"


def _trace(result: Result, started: float, now: float) -> None:
    for decision in result.decisions:
        if not tracing.trace_id(decision.pod.uid):
            continue
        said = {"k8s.node.name": decision.node} if isinstance(decision, Placed) else {"berth.message": decision.message}
        pods = [decision.pod]
        tracing.record("plan", pods, started, result.planned_at, {"berth.batch": len(result.decisions), **said})
        tracing.record("redis commit", pods, result.planned_at, now, {"berth.conflicts": result.conflicts})
