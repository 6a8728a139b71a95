"""Hands one namespace's moves to the executor, a group at a time, and keeps the rebalancer's records of them."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Sequence
from functools import partial

from berth.cluster.events import EventQueue
from berth.cluster.port import ClusterPort, PodEvent
from berth.disruption import step as disruption
from berth.disruption.course import State
from berth.disruption.execution import Execution
from berth.disruption.executor import Executor
from berth.disruption.reserving import confirm
from berth.disruption.step import Step, workload_of
from berth.model.controls import BINDS, EVICTIONS
from berth.rebalancer.history import History
from berth.rebalancer.in_flight import InFlight
from berth.rebalancer.making_room import confirm_for
from berth.rebalancer.plan import Move
from berth.store.engine_view import EngineView
from berth.store.store import Actor


class Evictor:
    def __init__(
        self,
        view: EngineView,
        actor: Actor,
        cluster: ClusterPort,
        events: EventQueue,
        history: History,
        in_flight: InFlight,
    ) -> None:
        self._view, self._events, self._history, self._in_flight = view, events, history, in_flight
        self._executor = Executor(view, actor, cluster, self._announce)

    @property
    def is_paused(self) -> bool:
        """While binds are paused, an evicted pod would get no replacement."""
        return self._view.replica.paused(EVICTIONS) or self._view.replica.paused(BINDS)

    async def work_off(self, queue: deque[list[Move]]) -> None:
        """The caller may empty the queue at any time. After a failure, the workload's other moves are dropped."""
        failed: set[str] = set()  # workloads
        while queue and not self.is_paused:
            group = queue.popleft()
            workloads = {workload_of(move.pod) for move in group}
            if not failed.isdisjoint(workloads):
                for move in group:
                    self._history.withdraw(move.pod)
                continue
            execution = await self._carry_out(group)
            if execution.state is State.DONE:
                for workload in workloads:
                    self._in_flight.reset_backoff(workload)
            elif execution.has_asked_to_evict:
                failed |= workloads
                for workload in workloads:
                    self._in_flight.back_off(workload, time.time())

    async def _carry_out(self, group: list[Move]) -> Execution:
        execution = self._executor.begin(as_step(group))
        for move in group:
            self._in_flight.evicting(move.pod, time.time())
        try:
            helped = group[0].pending
            await self._executor.run(execution, partial(confirm_for, helped) if helped else confirm)
        finally:
            evicted = {pod.uid for pod in execution.evicted}
            for move in group:
                if move.pod.uid not in evicted:
                    self._in_flight.not_evicted(move.pod)
        maybe_evicted = {pod.uid for pod in execution.maybe_evicted}
        for move in group:
            if move.pod.uid not in evicted | maybe_evicted:
                self._history.withdraw(move.pod)
        return execution

    def _announce(self, move: disruption.Move, step: Step) -> None:
        note = f"Evicted from {move.source} by {step.strategy}"
        if move.target:
            note += f"; its replacement is to run on {move.target}"
        self._events.add(PodEvent(move.pod, "Rebalanced", "Evicting", note))


def as_step(group: Sequence[Move]) -> Step:
    moves = [disruption.Move(move.pod, move.source, move.target) for move in group]
    return Step(strategy=group[0].strategy, groups=[moves])
