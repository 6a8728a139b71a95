"""Carries plans out: reserve the new home, then evict.

Each round makes a plan, and gives each namespace's moves a task of their own, so that a slow webhook delays no other
namespace. After five seconds the round ends: moves that have not begun are dropped, and the next plan decides afresh.

The next plan goes ahead whatever is unfinished, and leaves out only those concerned:

- a namespace, while the API server has not answered one of its evictions;
- a workload, while one of its pods is between homes;
- a workload whose eviction failed, for a time that doubles with each failure.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections import defaultdict, deque
from typing import NamedTuple

from msgspec.structs import replace
from prometheus_client import Counter, Gauge

from berth.cluster.events import EventQueue
from berth.cluster.port import ClusterPort, PodEvent
from berth.cluster.replies import Reply, RequestOutcome
from berth.manifests.reader import Reader
from berth.model.controls import EVICTIONS
from berth.model.errors import BadInput
from berth.model.objects import Object
from berth.model.pod import Pod
from berth.model.reservation import Reservation
from berth.questions.requests import RebalanceRequest
from berth.questions.world import World
from berth.rebalancer.answer import plan_for
from berth.rebalancer.history import History
from berth.rebalancer.plan import Move
from berth.rebalancer.restraints import Restraints, workload_of, workload_sizes
from berth.rebalancer.strategies import BALANCING
from berth.rpc.settings import Settings
from berth.store.engine_view import EngineView
from berth.store.store import Actor, Proposal
from berth.telemetry.trouble import Trouble

log = logging.getLogger(__name__)

PLANNED = Gauge("berth_planned_evictions", "Evictions in the latest plan.")
EVICTED = Counter("berth_evictions", "Evictions that were asked for.", ["strategy", "outcome"])
LIMITED = Gauge("berth_eviction_limited_workloads", "Workloads whose limit on evictions for balance keeps a pod.")

HOLD_SECONDS = 300.0
ROUND_SECONDS = 5.0


class _Leaving(NamedTuple):
    workload: str
    until: float  # when to stop waiting for the pod to go


class _Backoff(NamedTuple):
    seconds: float
    until: float


class Evicting:
    def __init__(
        self,
        settings: Settings,
        view: EngineView,
        actor: Actor,
        cluster: ClusterPort,
        events: EventQueue,
        history: History,
    ) -> None:
        self._settings, self._view, self._actor, self._cluster, self._events = settings, view, actor, cluster, events
        self._history = history
        self._tasks: dict[str, asyncio.Task[None]] = {}  # by namespace
        self._leaving: dict[str, _Leaving] = {}  # by UID
        self._backoffs: dict[str, _Backoff] = {}  # by workload
        self._at_limit = Trouble(stops_scheduling=False)

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(self._settings.plan_seconds)
                await self._view.follower.loaded()
                await self.round()
        finally:
            self._report_limit(None)
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def round(self) -> None:
        self._forget_what_is_over()
        await self._history.save(self._actor, time.time())
        restraints = self.restraints()
        try:
            groups = await asyncio.to_thread(self._plan, self._objects(), restraints)
        except BadInput as error:
            log.error("cannot plan: %s", error)
            return
        PLANNED.set(sum(map(len, groups)))
        self._report_limit(restraints)
        if groups and self._settings.evict and not self._view.replica.paused(EVICTIONS):
            await self._carry_out(groups)

    def restraints(self) -> Restraints:
        replica, now = self._view.replica, time.time()
        reserved = (held.pod for held in replica.of(Reservation).values() if held.purpose == "rebalance")
        moving = {*map(workload_of, reserved), *(leaving.workload for leaving in self._leaving.values())}
        held_workloads = {workload: f"a pod of {workload} is between homes" for workload in moving}
        for workload, backoff in self._backoffs.items():
            if backoff.until > now:
                held_workloads[workload] = f"the last eviction of a pod of {workload} failed"
        return Restraints(
            window_seconds=self._settings.balance_window_seconds,
            sizes=workload_sizes(replica.pods.values()),
            evictions=self._history.by_workload(),
            unbound=frozenset(replica.assumptions),
            held_workloads=held_workloads,
            held_namespaces={name: f"an eviction in namespace {name} has had no answer yet" for name in self._tasks},
        )

    def _forget_what_is_over(self) -> None:
        pods, now = self._view.replica.pods, time.time()
        for namespace, task in list(self._tasks.items()):
            if task.done():
                self._tasks.pop(namespace).result()  # raises if the store failed it
        self._leaving = {uid: leaving for uid, leaving in self._leaving.items() if uid in pods and leaving.until > now}
        self._backoffs = {name: last for name, last in self._backoffs.items() if last.until + HOLD_SECONDS > now}

    def _objects(self) -> list[Object]:
        """A pod whose eviction the watch has yet to show is terminating too, or it would count in both its homes."""
        return [
            replace(found, terminating=True) if isinstance(found, Pod) and found.uid in self._leaving else found
            for found in self._view.replica.contents()
        ]

    def _plan(self, objects: list[Object], restraints: Restraints) -> list[list[Move]]:
        settings, reader = self._settings, Reader()
        reader.add_model(iter(objects), "the cluster")
        if settings.policy:
            reader.read_path(settings.policy)
        elif "TelemetryPolicy" not in reader.found:
            return []
        request = RebalanceRequest(served=True, other_schedulers=settings.other_schedulers)
        return plan_for(World(reader, settings.config, call_extenders=True), request, restraints).moves

    def _report_limit(self, restraints: Restraints | None) -> None:
        LIMITED.set(len(restraints.limited) if restraints else 0)
        if restraints and restraints.limited:
            first, *others = sorted(restraints.limited)
            more = f", and so have {len(others)} other workload(s)" if others else ""
            self._at_limit.report("eviction_limit", restraints.limit_message(first) + more)
        else:
            self._at_limit.clear()

    async def _carry_out(self, groups: list[list[Move]]) -> None:
        queues: defaultdict[str, deque[list[Move]]] = defaultdict(deque)
        for group in groups:
            queues[group[0].pod.namespace].append(group)
            self._history.add((move.pod for move in group if move.strategy in BALANCING), time.time())
        try:
            await self._history.save(self._actor, time.time())
            started = {namespace: asyncio.create_task(self._work_off(queue)) for namespace, queue in queues.items()}
            self._tasks |= started
            await asyncio.wait(started.values(), timeout=ROUND_SECONDS)
        finally:
            for queue in queues.values():
                while queue:
                    for move in queue.pop():
                        self._history.withdraw(move.pod)
        await self._history.save(self._actor, time.time())

    async def _work_off(self, queue: deque[list[Move]]) -> None:
        failed: set[str] = set()  # workloads
        while queue and not self._view.replica.paused(EVICTIONS):
            group = queue.popleft()
            workloads = {workload_of(move.pod) for move in group}
            if not (failed.isdisjoint(workloads) and await self._reserve(group)):
                for move in group:
                    self._history.withdraw(move.pod)
            elif await self._evict_group(group):
                for workload in workloads:
                    self._backoffs.pop(workload, None)
            else:
                failed |= workloads
                for workload in workloads:
                    self._back_off(workload)

    def _back_off(self, workload: str) -> None:
        last = self._backoffs.get(workload)
        seconds = min(2 * (last.seconds if last else self._settings.plan_seconds), HOLD_SECONDS)
        self._backoffs[workload] = _Backoff(seconds, time.time() + seconds)

    async def _reserve(self, group: list[Move]) -> bool:
        """False if the cluster has moved on since the plan."""
        held: list[Reservation] | None = None

        def propose() -> Proposal:
            nonlocal held
            held = self._reservations(group)
            return Proposal(reservations=held or ())

        await self._view.commit(self._actor, propose)
        return held is not None

    def _reservations(self, group: list[Move]) -> list[Reservation] | None:
        """None unless the pods are still bound where they were, and their new homes still take them."""
        engine, pods, held = self._view.engine, self._view.replica.pods, []
        if not all((pod := pods.get(x.pod.uid)) and pod.node_name == x.source and not pod.terminating for x in group):
            return None
        with engine.cluster.what_if():
            for move in group:
                engine.cluster.remove_pod(move.pod.uid)
            for move in (move for move in group if move.target):
                if not engine.evaluate(new := move.pod.replacement(), time.time()).allows(move.target):
                    return None
                engine.cluster.assume(new, move.target)
                if new.owner and new.scheduler_name in engine.profiles.by_name:
                    expires = time.time() + HOLD_SECONDS
                    held.append(
                        Reservation(name=_name(move), pod=new, node=move.target, purpose="rebalance", expires=expires)
                    )
        return held

    async def _evict_group(self, group: list[Move]) -> bool:
        """Whether every eviction went through. A pod that certainly stays gives up its reservation."""
        outcomes = [RequestOutcome.REFUSED] * len(group)
        if len(group) == 1 or await self._would_all_go(group):
            outcomes = [await self._evict(move) for move in group]
        staying = [
            move
            for move, outcome in zip(group, outcomes, strict=True)
            if outcome in (RequestOutcome.REFUSED, RequestOutcome.DEFERRED)
        ]
        for move in staying:
            self._history.withdraw(move.pod)
        if staying:
            await self._view.commit(self._actor, lambda: Proposal(ends=[_name(move) for move in staying]))
        return all(outcome is RequestOutcome.DONE for outcome in outcomes)

    async def _would_all_go(self, gang: list[Move]) -> bool:
        """So that a budget cannot stop a gang half way."""
        for move in gang:
            if not (reply := await self._cluster.evict(move.pod, dry_run=True)).ok:
                _log_failure(move, reply)
                return False
        return True

    async def _evict(self, move: Move) -> RequestOutcome:
        pod = move.pod
        self._leaving[pod.uid] = _Leaving(workload_of(pod), time.time() + HOLD_SECONDS)
        reply = await self._cluster.evict(pod)
        EVICTED.labels(move.strategy, reply.outcome.value).inc()
        if reply.ok:
            home = f"; its new home is {move.target}" if move.target else ""
            self._events.add(
                PodEvent(pod, "Rebalanced", "Evicting", f"Evicted from {move.source} by {move.strategy}{home}")
            )
            log.info("evicted", extra=_about(move))
        else:
            self._leaving.pop(pod.uid, None)
            _log_failure(move, reply)
        return reply.outcome


def _log_failure(move: Move, reply: Reply) -> None:
    log.warning("eviction failed: %s", reply.message, extra=_about(move))


def _about(move: Move) -> dict[str, str]:
    return {"pod": move.pod.key, "uid": move.pod.uid, "strategy": move.strategy}


def _name(move: Move) -> str:
    return f"for the replacement of {move.pod.uid}"
