"""The running rebalancer's loop: plan, and hand the moves to the `Evictor`.

Each round makes a plan, and gives each namespace's moves a task of their own, so that a slow webhook delays no other
namespace. After five seconds the round ends: moves that have not begun are dropped, and the next plan decides afresh.

The next plan goes ahead whatever is unfinished, and leaves out only those concerned:

- a namespace, while the API server has not answered one of its evictions;
- a workload, while one of its pods is being replaced;
- a workload whose eviction failed, for a time that doubles with each failure.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence

from msgspec.structs import replace
from prometheus_client import Gauge

from berth.cluster.events import EventQueue
from berth.cluster.port import ClusterPort
from berth.disruption.executor import span_attributes
from berth.manifests.reader import Reader
from berth.model.errors import BadInput
from berth.model.objects import Object
from berth.model.pod import Pod
from berth.model.reservation import Reservation
from berth.questions.requests import RebalanceRequest
from berth.questions.world import World
from berth.rebalancer.answer import plan_for
from berth.rebalancer.evictor import Evictor, as_step
from berth.rebalancer.history import History
from berth.rebalancer.in_flight import InFlight
from berth.rebalancer.plan import Move, Plan
from berth.rebalancer.policy import Policy, read_policy
from berth.rebalancer.priority_classes import PriorityClasses
from berth.rebalancer.restraints import Restraints, workload_sizes
from berth.rebalancer.strategies import BALANCING
from berth.rpc.settings import Settings
from berth.store.engine_view import EngineView
from berth.store.store import Actor
from berth.telemetry import tracing
from berth.telemetry.trouble import Trouble

log = logging.getLogger(__name__)

PLANNED = Gauge("berth_planned_evictions", "Evictions in the latest plan.")
LIMITED = Gauge("berth_eviction_limited_workloads", "Workloads whose limit on evictions for balance keeps a pod.")

ROUND_SECONDS = 5.0


class Evicting:
    def __init__(
        self,
        settings: Settings,
        view: EngineView,
        actor: Actor,
        cluster: ClusterPort,
        events: EventQueue,
        history: History,
        priority_classes: PriorityClasses,
    ) -> None:
        self._settings, self._view, self._actor, self._history = settings, view, actor, history
        self._priority_classes = priority_classes
        self._in_flight = InFlight(settings.plan_seconds)
        self._evictor = Evictor(view, actor, cluster, events, history, self._in_flight)
        self._tasks: dict[str, asyncio.Task[None]] = {}  # by namespace
        self._at_limit, self._cannot_plan = Trouble(stops_scheduling=False), Trouble(stops_scheduling=False)
        self._warned: set[str] = set()  # by the last plan

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(self._settings.plan_seconds)
                await self._view.follower.loaded()
                await self.round()
        finally:
            self._report_limit(None)
            self._cannot_plan.clear()
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def round(self) -> None:
        self._forget_what_is_over()
        await self._history.save(self._actor, time.time())
        try:
            priorities = await self._priority_classes.values((await self._policy()).priority_classes)
            restraints, started = self.restraints(), time.time()
            groups, _, warnings = await asyncio.to_thread(self._plan, self._objects(), restraints, priorities)
        except BadInput as error:
            self._cannot_plan.report("rebalancer_policy", f"cannot plan: {error}")
            return
        self._cannot_plan.clear()
        self._log_new(warnings)
        PLANNED.set(sum(map(len, groups)))
        self._report_limit(restraints)
        if groups and self._settings.evict and not self._evictor.is_paused:
            _trace_plan(groups, started)
            await self._carry_out(groups)

    async def _policy(self) -> Policy:
        """The file may change at any time."""
        return await asyncio.to_thread(read_policy, self._settings.policy) if self._settings.policy else Policy()

    def _log_new(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            if warning not in self._warned:
                log.warning("%s", warning)
        self._warned = set(warnings)

    def restraints(self) -> Restraints:
        replica = self._view.replica
        return Restraints(
            window_seconds=self._settings.balance_window_seconds,
            sizes=workload_sizes(replica.pods.values()),
            evictions=self._history.by_workload(),
            unbound=frozenset(replica.assumptions),
            held_workloads=self._in_flight.held_workloads(replica.of(Reservation).values(), time.time()),
            held_namespaces={name: f"an eviction in namespace {name} has had no answer yet" for name in self._tasks},
        )

    def _forget_what_is_over(self) -> None:
        for namespace, task in list(self._tasks.items()):
            if task.done():
                self._tasks.pop(namespace).result()  # raises if the store failed it
        self._in_flight.forget_what_is_over(self._view.replica.pods, time.time())

    def _objects(self) -> list[Object]:
        """A pod whose eviction the watch has yet to show is terminating too, or it would count on both nodes."""
        return [
            replace(found, terminating=True) if isinstance(found, Pod) and self._in_flight.is_leaving(found) else found
            for found in self._view.replica.contents()
        ]

    def _plan(self, objects: list[Object], restraints: Restraints, priorities: Mapping[str, int]) -> Plan:
        settings, reader = self._settings, Reader()
        reader.add_model(iter(objects), "the cluster")
        if settings.policy:
            reader.read_path(settings.policy)
        elif "TelemetryPolicy" not in reader.found:
            return Plan([], [], [])
        request = RebalanceRequest(served=True, other_schedulers=settings.other_schedulers)
        return plan_for(World(reader, settings.config, call_extenders=True), request, restraints, priorities)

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
            started = {
                namespace: asyncio.create_task(self._evictor.work_off(queue)) for namespace, queue in queues.items()
            }
            self._tasks |= started
            await asyncio.wait(started.values(), timeout=ROUND_SECONDS)
        finally:
            for queue in queues.values():
                while queue:
                    for move in queue.pop():
                        self._history.withdraw(move.pod)
        await self._history.save(self._actor, time.time())


def _trace_plan(groups: list[list[Move]], started: float) -> None:
    """The plan is a span in the trace of each pod that it evicts."""
    count, ended = sum(map(len, groups)), time.time()
    for step in map(as_step, groups):
        for move in step.moves:
            attributes = {**span_attributes(move, step.strategy), "berth.evictions": count}
            tracing.record("plan rebalance", [move.pod], started, ended, attributes)
