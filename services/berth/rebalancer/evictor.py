"""Carries out one namespace's moves, a group at a time.

1. Check the move again and reserve the targets (`reserving`), in one optimistic commit.
2. For a gang, ask for every eviction as a dry run, so that a budget cannot stop it half way.
3. Call the Eviction API.
4. Release the reservation of each pod that certainly stays. If the answer was lost, the reservation runs its time.
"""

from __future__ import annotations

import logging
import time
from collections import deque

from prometheus_client import Counter

from berth.cluster.events import EventQueue
from berth.cluster.port import ClusterPort, PodEvent
from berth.cluster.replies import Reply, RequestOutcome
from berth.model.controls import EVICTIONS
from berth.model.reservation import replacement_name
from berth.rebalancer.history import History
from berth.rebalancer.in_flight import InFlight
from berth.rebalancer.plan import Move
from berth.rebalancer.reserving import Confirmed, Outdated, confirm
from berth.rebalancer.restraints import workload_of
from berth.store.engine_view import EngineView
from berth.store.store import Actor, Proposal
from berth.telemetry import tracing

log = logging.getLogger(__name__)

EVICTED = Counter("berth_evictions", "Evictions that were asked for.", ["strategy", "outcome"])

_CERTAINLY_STAYS = RequestOutcome.REFUSED, RequestOutcome.DEFERRED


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
        self._view, self._actor, self._cluster, self._events = view, actor, cluster, events
        self._history, self._in_flight = history, in_flight

    async def work_off(self, queue: deque[list[Move]]) -> None:
        """The caller may empty the queue at any time. After a failure, the workload's other moves are dropped."""
        failed: set[str] = set()  # workloads
        while queue and not self._view.replica.paused(EVICTIONS):
            group = queue.popleft()
            workloads = {workload_of(move.pod) for move in group}
            if not (failed.isdisjoint(workloads) and await self._reserve(group)):
                for move in group:
                    self._history.withdraw(move.pod)
            elif await self._evict_group(group):
                for workload in workloads:
                    self._in_flight.reset_backoff(workload)
            else:
                failed |= workloads
                for workload in workloads:
                    self._in_flight.back_off(workload, time.time())

    async def _reserve(self, group: list[Move]) -> bool:
        """Whether the move is still on."""
        view, started = self._view, time.time()
        results: list[Confirmed | Outdated] = []  # one for each try at the commit

        def propose() -> Proposal:
            result = confirm(group, view.engine, view.replica.pods, time.time())
            results.append(result)
            return Proposal(reservations=result.reservations) if isinstance(result, Confirmed) else Proposal()

        conflicts = await view.commit(self._actor, propose)
        result = results[-1]
        why_not = result.why if isinstance(result, Outdated) else ""
        for move in group:
            attributes = {**span_attributes(move), "berth.conflicts": conflicts}
            tracing.record("reserve for replacement", [move.pod], started, attributes=attributes, error=why_not)
        if why_not:
            log.info("move dropped: %s", why_not, extra=_log_fields(group[0]))
        return isinstance(result, Confirmed)

    async def _evict_group(self, group: list[Move]) -> bool:
        """Whether every eviction went through."""
        if len(group) == 1 or await self._dry_run_passes(group):
            outcomes = [await self._evict(move) for move in group]
        else:
            outcomes = [RequestOutcome.REFUSED] * len(group)
        staying = [move.pod for move, outcome in zip(group, outcomes, strict=True) if outcome in _CERTAINLY_STAYS]
        for pod in staying:
            self._history.withdraw(pod)
        if staying:
            await self._view.commit(self._actor, lambda: Proposal(ends=[replacement_name(pod) for pod in staying]))
        return all(outcome is RequestOutcome.DONE for outcome in outcomes)

    async def _dry_run_passes(self, gang: list[Move]) -> bool:
        for move in gang:
            reply = await self._ask_to_evict(move, dry_run=True)
            if not reply.ok:
                return False
        return True

    async def _evict(self, move: Move) -> RequestOutcome:
        self._in_flight.evicting(move.pod, time.time())
        reply = await self._ask_to_evict(move, dry_run=False)
        EVICTED.labels(move.strategy, reply.outcome.value).inc()
        if reply.ok:
            note = f"Evicted from {move.source} by {move.strategy}"
            if move.target:
                note += f"; its replacement is to run on {move.target}"
            self._events.add(PodEvent(move.pod, "Rebalanced", "Evicting", note))
            log.info("evicted", extra=_log_fields(move))
        else:
            self._in_flight.not_evicted(move.pod)
        return reply.outcome

    async def _ask_to_evict(self, move: Move, *, dry_run: bool) -> Reply:
        started = time.time()
        reply = await self._cluster.evict(move.pod, dry_run=dry_run)
        name, error = "evict (dry run)" if dry_run else "evict", "" if reply.ok else reply.outcome.value
        tracing.record(name, [move.pod], started, attributes=span_attributes(move), error=error)
        if not reply.ok:
            log.warning("eviction failed: %s", reply.message, extra=_log_fields(move))
        return reply


def span_attributes(move: Move) -> tracing.Attributes:
    return {"berth.strategy": move.strategy, "k8s.node.name": move.source, "berth.target": move.target}


def _log_fields(move: Move) -> dict[str, str]:
    return {"pod": move.pod.key, "uid": move.pod.uid, "strategy": move.strategy}
