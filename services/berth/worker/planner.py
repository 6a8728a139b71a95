"""From leased pods to a committed plan.

1. The engine plans for one slice of time, on trial.
2. The decisions become a proposal: assumptions, refusals, and the reservations that began or ended.
3. The store commits it, unless something that affects fit has been logged meanwhile. After such a conflict the trial is
   taken back, the worker takes in what it missed, and it starts again at 1, offering each pod the node that it had.
4. Pods that the slice did not reach go back to the queue as *postponed*. A search that was cut short leaves notes here,
   and goes on from them if this worker gets its pod again.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from berth.engine.framework.timeslice import Notes, Timeslice, subject_of
from berth.engine.placement.options import Options
from berth.model.controls import PREEMPTION
from berth.model.decision import ClusterEvent, Decision, ExtenderResults, Waiting
from berth.model.pod import Pod
from berth.model.reservation import Reservation
from berth.store.engine_view import EngineView
from berth.store.store import Actor, Proposal
from berth.worker.batch import Batch, refusal_of

SLICE_SECONDS = 0.1
_NOTES_SECONDS = 600.0  # after which the notes of a search that has not gone on are dropped


@dataclass
class Result:
    decisions: list[Decision] = field(default_factory=list)
    postponed: list[str] = field(default_factory=list)  # UIDs
    costs: dict[str, float] = field(default_factory=dict)  # by UID: seconds beyond those of an ordinary placement
    seconds_spent: Mapping[str, float] = field(default_factory=dict)  # by UID; a gang's stand under its first member
    conflicts: int = 0
    replanned: int = 0  # placements whose node no longer held after a conflict
    planned_at: float = 0.0


class Planner:
    def __init__(self, view: EngineView, identity: str, needs_extenders: Callable[[Pod], object] | None = None) -> None:
        self._view, self._actor = view, Actor(identity)
        self._needs_extenders = needs_extenders
        self._tokens = (f"{identity[-6:]}{number:x}" for number in itertools.count())
        self._notes: dict[Hashable, Notes] = {}  # of the searches that are under way, by subject

    async def decide(
        self,
        uids: list[str],
        extender_results: Mapping[str, ExtenderResults] | None = None,
        seconds: float = SLICE_SECONDS,
    ) -> Result:
        """Raises StoreDown."""
        batch = Batch(uids, dict(extender_results or {}), seconds)
        conflicts = await self._view.commit(self._actor, lambda: self._propose(batch))
        postponed = batch.undecided()
        self._drop_finished_notes(batch.pods, postponed)
        return Result(
            decisions=batch.decisions,
            postponed=[pod.uid for pod in postponed],
            costs=batch.costs(commit_seconds=self._view.clock() - batch.planned_at),
            seconds_spent=batch.seconds_spent,
            conflicts=conflicts,
            replanned=len(batch.replanned),
            planned_at=batch.planned_at,
        )

    async def give_up(self, pods: list[Pod], message: str) -> Result:
        """Say why the pods could not be evaluated. They are tried again after their backoff."""
        reservations = self._view.engine.cluster.reservations
        decisions = [Waiting(pod, "SchedulerError", message, ClusterEvent.TIME) for pod in pods]
        refusals = [refusal_of(decision, reservations.get(decision.pod.uid)) for decision in decisions]
        conflicts = await self._view.commit(self._actor, lambda: Proposal(refusals=refusals))
        return Result(list(decisions), conflicts=conflicts, planned_at=self._view.clock())

    def pods_for(self, uids: Iterable[str]) -> list[Pod]:
        """Those that still wait, with the rest of their gangs."""
        replica, wanted = self._view.replica, dict.fromkeys(uids)
        leased = [replica.pods[uid] for uid in wanted if uid in replica.pods]
        for gang in dict.fromkeys(pod.gang_key for pod in leased if pod.gang):
            wanted |= self._view.gangs.get(gang, {})
        waiting = [replica.pods[uid] for uid in wanted if replica.waits(uid)]
        our_names = self._view.engine.profiles.by_name
        return [pod for pod in waiting if pod.scheduler_name in our_names]

    def timeslice(self, seconds: float, notes: dict[Hashable, Notes]) -> Timeslice:
        replica = self._view.replica
        return Timeslice(self._view.clock, seconds, notes, (replica.epoch, replica.fit_position))

    def _propose(self, batch: Batch) -> Proposal:
        cluster, logged = self._view.engine.cluster, self._view.replica.refusals
        with cluster.what_if() as trial:  # only to see what changed: `EngineView.commit` is what takes a plan back
            self._plan(batch)
            # Taken from the engine's own state, so that it and the store cannot come to differ.
            former = trial.replaced(Reservation)
            trial.keep()
        return Proposal(
            ends=[name for name in former if name not in cluster.reservations],
            reservations=[cluster.reservations[name] for name in former if name in cluster.reservations],
            assumptions=batch.assumptions(next(self._tokens), former),
            refusals=batch.refusals(logged, cluster.reservations) + batch.still_searching(logged),
        )

    def _plan(self, batch: Batch) -> None:
        view = self._view
        batch.pods = self.pods_for(batch.leased)
        if self._needs_extenders:
            for pod in filter(self._needs_extenders, batch.pods):
                # A pod without results joined its gang after the extenders were asked. No node will do for it yet.
                batch.extender_results.setdefault(pod.uid, ExtenderResults(asked=frozenset()))
        timeslice = self.timeslice(batch.slice_seconds, self._notes)
        options = Options(
            extender_results=batch.extender_results,
            hints=batch.last_node,
            preempt=not view.replica.paused(PREEMPTION),
            score_records=True,
            timeslice=timeslice,
        )
        decisions = view.engine.plan(batch.pods, view.clock(), options)
        timeslice.end_decision()
        batch.record(decisions, timeslice.spent, view.clock())

    def _drop_finished_notes(self, pods: list[Pod], postponed: list[Pod]) -> None:
        if not self._notes:
            return
        finished = set(map(subject_of, pods)) - set(map(subject_of, postponed))
        abandoned_before = self._view.clock() - _NOTES_SECONDS
        for subject, notes in list(self._notes.items()):
            if subject in finished or notes.resumed_at < abandoned_before:
                del self._notes[subject]
