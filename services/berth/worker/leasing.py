"""A worker's life: lease a batch, decide, and ask for the next."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import grpc
from prometheus_client import Counter

from berth.engine.plugin import PluginFailed
from berth.extenders.advisers import Advisers
from berth.extenders.client import ExtenderFailed
from berth.model.decision import Advice, Placed, Unschedulable
from berth.model.pod import Pod
from berth.store.engine_view import EngineView
from berth.store.link import StoreDown
from berth.telemetry import tracing
from berth.telemetry.metrics import ATTEMPT_DURATION, PREEMPTION_ATTEMPTS, SCHEDULE_ATTEMPTS, labelled
from berth.v1.queue_pb2 import LeaseRequest, LeaseResponse
from berth.worker.planner import Planner, Result

if TYPE_CHECKING:
    from berth.v1.queue_pb2_grpc import QueueServiceAsyncStub

log = logging.getLogger(__name__)

COMMITS = Counter("berth_commits", "Plans that were committed.")
CONFLICTS = Counter("berth_commit_conflicts", "Commits that were refused because the log had moved on.")
REPLANNED = Counter("berth_replanned_placements", "Placements whose node no longer held after a conflict.")

BATCH = 256
_CONSULTATIONS_AT_ONCE = 64


class Leasing:
    def __init__(
        self, view: EngineView, planner: Planner, advisers: Advisers, as_written: Callable[[Pod], Awaitable[object]]
    ) -> None:
        self._view, self._planner, self._advisers, self._as_written = view, planner, advisers, as_written
        self._consulting: set[str] = set()
        self._slots: defaultdict[object, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_CONSULTATIONS_AT_ONCE)
        )
        self._undecided: list[str] = []

    async def run(self, queue: QueueServiceAsyncStub) -> None:
        async with asyncio.TaskGroup() as self._aside:
            while True:
                await self._view.follower.loaded()
                stream = queue.Lease(wait_for_ready=True)
                try:
                    while True:
                        undecided, self._undecided = self._undecided, []
                        await stream.write(LeaseRequest(most=BATCH, undecided=undecided))
                        if not isinstance(lease := await stream.read(), LeaseResponse):
                            break
                        await self._work(lease)
                except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
                    log.info("lost the queue; calling it again")
                finally:
                    stream.cancel()
                await asyncio.sleep(0.05)

    async def _work(self, lease: LeaseResponse) -> None:
        view, uids, started = self._view, list(lease.uids), time.time()
        try:
            async with asyncio.timeout(2):
                await view.follower.until(
                    lambda: view.replica.epoch == lease.epoch and view.replica.position >= lease.position
                )
            if self._advisers:
                uids = self._set_aside(uids)
            _observe(await self._planner.decide(uids), started)
        except (StoreDown, TimeoutError):
            self._undecided += uids

    def _set_aside(self, uids: list[str]) -> list[str]:
        """Pods that need an extender go their own way, each with its gang, so that they delay no one else."""
        waiting = self._planner.pods_for(uids)
        for pod in waiting:
            if pod.uid not in self._consulting and self._advisers.concerned(pod):
                party = self._planner.pods_for([pod.uid])
                self._consulting.update(each.uid for each in party)
                self._aside.create_task(self._consult(party))
        busy_gangs = {(pod.namespace, pod.gang.name) for pod in waiting if pod.gang and pod.uid in self._consulting}
        return [
            pod.uid
            for pod in waiting
            if pod.uid not in self._consulting and not (pod.gang and (pod.namespace, pod.gang.name) in busy_gangs)
        ]

    async def _consult(self, party: list[Pod]) -> None:
        started, uids = time.time(), [pod.uid for pod in party]
        try:
            try:
                concerned = [pod for pod in party if self._advisers.concerned(pod)]
                advice = dict(
                    zip((x.uid for x in concerned), await asyncio.gather(*map(self._advice, concerned)), strict=True)
                )
            except (ExtenderFailed, PluginFailed) as failure:
                _observe(await self._planner.give_up(party, str(failure)), started)
            else:
                _observe(await self._planner.decide(uids, advice), started)
        except StoreDown:
            self._undecided += uids
        finally:
            self._consulting.difference_update(uids)

    async def _advice(self, pod: Pod) -> Advice:
        async with self._slots[tuple(self._advisers.concerned(pod))]:  # a slow extender holds only its own
            written = await self._as_written(pod)
            async with self._view.follower.lock:
                brief = self._advisers.brief(self._view.engine, pod, time.time())
            return await self._advisers.ask(brief, written)


def _observe(result: Result, started: float) -> None:
    if not result.decisions:
        return
    now = time.time()
    COMMITS.inc()
    if result.conflicts:
        CONFLICTS.inc(result.conflicts)
        REPLANNED.inc(result.replanned)
    for each in result.decisions:
        outcome = (
            "scheduled" if isinstance(each, Placed) else "error" if each.reason == "SchedulerError" else "unschedulable"
        )
        labelled(SCHEDULE_ATTEMPTS, outcome, each.pod.scheduler_name).inc()
        labelled(ATTEMPT_DURATION, outcome, each.pod.scheduler_name).observe((now - started) / len(result.decisions))
        if isinstance(each, Unschedulable) and each.reservation and each.reservation.victims:
            PREEMPTION_ATTEMPTS.inc()
        if tracing.trace_id(each.pod.uid):
            said = {"k8s.node.name": each.node} if isinstance(each, Placed) else {"berth.message": each.message}
            tracing.record(
                "plan", [each.pod], started, result.planned_at, {"berth.batch": len(result.decisions), **said}
            )
            tracing.record("redis commit", [each.pod], result.planned_at, now, {"berth.conflicts": result.conflicts})
