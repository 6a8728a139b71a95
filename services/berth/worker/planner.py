"""From leased pods to a committed plan, within one slice of time.

The planner plans on trial, and asks the store to commit. After a conflict it takes in what it missed and plans again,
offering each pod the node that it had. Pods that the slice did not reach, or whose search it cut short, are postponed.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from berth.engine.framework.timeslice import Notes, Timeslice, subject_of
from berth.engine.placement.options import Options
from berth.model.controls import PREEMPTION
from berth.model.decision import ClusterEvent, Decision, ExtenderResults, Placed, ScoreRecord, Unschedulable, Waiting
from berth.model.pod import Pod
from berth.model.reservation import Reservation
from berth.store.changes import Assumed, Refused
from berth.store.engine_view import EngineView
from berth.store.store import Actor, Proposal

SLICE_SECONDS = 0.1
_ORDINARY_SECONDS = 0.002  # placing a pod takes less, so what takes more is its owner's cost
_TELLING_SECONDS = 5.0
_SEARCHING = "no node has been found for it yet; the search for room goes on, in turns with other pods"
_NOTES_SECONDS = 600.0  # after which the notes of a search that has not gone on are dropped


@dataclass
class Result:
    decisions: list[Decision] = field(default_factory=list)
    postponed: list[str] = field(default_factory=list)  # UIDs
    costs: dict[str, float] = field(default_factory=dict)  # by UID: seconds beyond those of an ordinary placement
    conflicts: int = 0
    replanned: int = 0  # placements whose node no longer held after a conflict
    planned_at: float = 0.0


@dataclass
class _Batch:
    """What lasts from one try at a commit to the next."""

    uids: list[str]
    extender_results: dict[str, ExtenderResults]
    seconds: float
    pods: list[Pod] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    nodes: dict[str, str] = field(default_factory=dict)  # by UID: the node that it last got
    score_records: dict[str, ScoreRecord] = field(
        default_factory=dict
    )  # by UID: the scores from when that node was chosen
    moved: set[str] = field(default_factory=set)
    spent: Counter[str] = field(default_factory=Counter)
    planned_at: float = 0.0

    def record(self, decisions: list[Decision]) -> None:
        self.decisions = decisions
        for decision in decisions:
            uid, node = decision.pod.uid, decision.node if isinstance(decision, Placed) else ""
            if self.nodes.get(uid, node) != node:
                self.moved.add(uid)
            if isinstance(decision, Placed) and decision.score_record:
                self.nodes[uid], self.score_records[uid] = node, decision.score_record


class Planner:
    def __init__(self, view: EngineView, identity: str, needs_extenders: Callable[[Pod], object] | None = None) -> None:
        self._view, self._actor = view, Actor(identity)
        self._needs_extenders = needs_extenders
        self._tokens = (f"{identity[-6:]}{number:x}" for number in itertools.count())
        self._notes: dict[Hashable, Notes] = {}  # of the searches that are under way, by subject

    def pods_for(self, uids: Iterable[str]) -> list[Pod]:
        """Those that still wait, with the rest of their gangs."""
        replica, wanted = self._view.replica, dict.fromkeys(uids)
        leased = [replica.pods[uid] for uid in wanted if uid in replica.pods]
        for gang in dict.fromkeys((pod.namespace, pod.gang.name) for pod in leased if pod.gang):
            wanted |= self._view.gangs.get(gang, {})
        ours = self._view.engine.profiles.by_name
        return [pod for uid in wanted if replica.waits(uid) and (pod := replica.pods[uid]).scheduler_name in ours]

    def timeslice(self, seconds: float, notes: dict[Hashable, Notes]) -> Timeslice:
        replica = self._view.replica
        return Timeslice(self._view.clock, seconds, notes, (replica.epoch, replica.fit_position))

    async def decide(
        self,
        uids: list[str],
        extender_results: Mapping[str, ExtenderResults] | None = None,
        seconds: float = SLICE_SECONDS,
    ) -> Result:
        """Raises StoreDown."""
        batch = _Batch(uids, dict(extender_results or {}), seconds)
        conflicts = await self._view.commit(self._actor, lambda: self._plan(batch))
        decided = {decision.pod.uid for decision in batch.decisions}
        postponed = [pod for pod in batch.pods if pod.uid not in decided]
        self._keep_notes(batch, postponed)
        uids = [pod.uid for pod in postponed]
        return Result(batch.decisions, uids, self._costs(batch), conflicts, len(batch.moved), batch.planned_at)

    async def give_up(self, pods: list[Pod], message: str) -> Result:
        """Say why the pods could not be evaluated. They are tried again after their backoff."""
        decisions = [Waiting(pod, "SchedulerError", message, ClusterEvent.TIME) for pod in pods]
        proposal = Proposal(refusals=[self._refusal(decision, None) for decision in decisions])
        conflicts = await self._view.commit(self._actor, lambda: proposal)
        return Result(list(decisions), conflicts=conflicts, planned_at=self._view.clock())

    def _plan(self, batch: _Batch) -> Proposal:
        view, cluster = self._view, self._view.engine.cluster
        batch.pods = self.pods_for(batch.uids)
        for pod in filter(self._needs_extenders, batch.pods) if self._needs_extenders else ():
            # If it has none, it joined its gang after the extenders were asked.
            batch.extender_results.setdefault(pod.uid, ExtenderResults(asked=frozenset()))
        timeslice = self.timeslice(batch.seconds, self._notes)
        preempt = not view.replica.paused(PREEMPTION)
        options = Options(
            extender_results=batch.extender_results,
            hints=batch.nodes,
            preempt=preempt,
            score_records=True,
            timeslice=timeslice,
        )
        with cluster.what_if() as trial:
            decisions = view.engine.plan(batch.pods, view.clock(), options)
            changed = trial.replaced(Reservation)
            trial.keep()
        timeslice.end_decision()
        batch.record(decisions)
        batch.spent.update(timeslice.spent)
        batch.planned_at = view.clock()
        # Taken from the engine's own state, so that it and the store cannot come to differ.
        ends = [name for name in changed if name not in cluster.reservations]
        reservations = [cluster.reservations[name] for name in changed if name in cluster.reservations]
        return Proposal(
            ends, reservations, self._assumptions(batch, changed), self._refusals(batch) + self._interim(batch)
        )

    def _assumptions(self, batch: _Batch, ended: Mapping[str, Reservation | None]) -> list[Assumed]:
        token, assumptions = next(self._tokens), []
        for decision in batch.decisions:
            if isinstance(decision, Placed):
                pod, extender_results = decision.pod, batch.extender_results.get(decision.pod.uid)
                assumptions.append(
                    Assumed(
                        uid=pod.uid,
                        node=decision.node,
                        version=pod.version,
                        token=token,
                        at=batch.planned_at,
                        allocations=decision.allocations,
                        score_record=batch.score_records.get(pod.uid),
                        notes=extender_results.notes if extender_results else (),
                        needs_digest=pod.requirements_digest,
                        replaces=_replaced_uid(decision, ended) if decision.ends else "",
                    )
                )
        return assumptions

    def _refusals(self, batch: _Batch) -> list[Refused]:
        leased, logged, refusals = set(batch.uids), self._view.replica.refusals, []
        for decision in batch.decisions:
            if isinstance(decision, Placed) or decision.reason == "SchedulingGated":
                continue  # a gated member of a leased gang is left alone
            refusal = self._refusal(decision, batch.extender_results.get(decision.pod.uid))
            # Each member that joins a gang would have all the earlier ones logged again.
            repeated = decision.reason == "WaitingForGang" and logged.get(refusal.uid) == refusal
            if refusal.uid in leased or not repeated:
                refusals.append(refusal)
        return refusals

    def _interim(self, batch: _Batch) -> list[Refused]:
        """A word for pods that have had none for long, because their own namespace's searches take all the time."""
        decided = {decision.pod.uid: decision for decision in batch.decisions}
        if len(decided) == len(batch.pods):
            return []
        fruitless: Counter[str] = Counter()
        for pod in batch.pods:
            if not isinstance(decided.get(pod.uid), Placed):
                fruitless[pod.namespace] += batch.spent[pod.uid]
        return [
            Refused(pod.uid, "Searching", _SEARCHING, int(ClusterEvent.TIME))
            for pod in batch.pods
            if fruitless[pod.namespace] > batch.seconds / 2 and pod.created < batch.planned_at - _TELLING_SECONDS
            if not (pod.uid in decided or pod.uid in self._view.replica.refusals or pod.condition or pod.gates)
        ]

    def _refusal(self, decision: Unschedulable | Waiting, extender_results: ExtenderResults | None) -> Refused:
        uid = decision.pod.uid
        reservation = self._view.engine.cluster.reservations.get(uid)
        nominated = reservation.node if reservation and reservation.purpose == "preemption" else ""
        message = (isinstance(decision, Waiting) and decision.steady_message) or decision.message
        if extender_results is None:
            return Refused(uid, decision.reason, message, int(decision.wake), nominated)
        wake = decision.wake | ClusterEvent.TIME  # an extender may change its mind at any time
        return Refused(uid, decision.reason, " ".join((message, *extender_results.notes)), int(wake), nominated)

    def _costs(self, batch: _Batch) -> dict[str, float]:
        """A gang's time stands under its first member. A refusal is all cost, with its part of the commit."""
        commit_share = (self._view.clock() - batch.planned_at) / max(len(batch.decisions), 1)
        placed = Counter(subject_of(decision.pod) for decision in batch.decisions if isinstance(decision, Placed))
        costs: dict[str, float] = {}
        for pod in batch.pods:
            if pod.uid in batch.spent:
                pods_placed = placed[subject_of(pod)]
                cost = batch.spent[pod.uid] + (-pods_placed * _ORDINARY_SECONDS if pods_placed else commit_share)
                if cost > 0:
                    costs[pod.uid] = cost
        return costs

    def _keep_notes(self, batch: _Batch, postponed: list[Pod]) -> None:
        if not self._notes:
            return
        unfinished = {subject_of(pod) for pod in postponed}
        finished = {subject_of(pod) for pod in batch.pods} - unfinished
        abandoned = self._view.clock() - _NOTES_SECONDS
        for subject, notes in list(self._notes.items()):
            if subject in finished or notes.resumed_at < abandoned:
                del self._notes[subject]


def _replaced_uid(placed: Placed, ended: Mapping[str, Reservation | None]) -> str:
    """Of the evicted pod whose reservation this one used as its own. One that it took by priority does not count."""
    for name in placed.ends:
        reservation = ended.get(name)
        if reservation and reservation.purpose == "rebalance" and reservation.is_for(placed.pod):
            return reservation.pod.uid
    return ""
