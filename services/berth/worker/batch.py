"""One lease's pods, from one try at a commit to the next, and the entries that their decisions become in the log."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from msgspec import Raw

from berth.engine.framework.timeslice import subject_of
from berth.model.decision import ClusterEvent, Decision, ExtenderResults, Placed, ScoreRecord, Unschedulable, Waiting
from berth.model.pod import Pod
from berth.model.reservation import Reservation
from berth.store.changes import Assumed, Refused, encode

_ORDINARY_SECONDS = 0.002  # placing a pod takes less, so what takes more is its owner's cost
_SILENCE_SECONDS = 5.0  # for which a pod may wait without a word
_SEARCHING = "no node has been found for it yet; the search goes on, in turns with other pods"


@dataclass
class Batch:
    leased: list[str]  # UIDs
    extender_results: dict[str, ExtenderResults]  # by UID, as all that follow
    slice_seconds: float

    # Of the latest try.
    pods: list[Pod] = field(default_factory=list)  # those that still wait, with the rest of their gangs
    decisions: list[Decision] = field(default_factory=list)
    planned_at: float = 0.0

    # Of all tries.
    last_node: dict[str, str] = field(default_factory=dict)
    score_records: dict[str, ScoreRecord] = field(default_factory=dict)  # from when that node was chosen
    replanned: set[str] = field(default_factory=set)  # their node no longer held after a conflict
    seconds_spent: Counter[str] = field(default_factory=Counter)

    def record(self, decisions: list[Decision], seconds_spent: Mapping[str, float], now: float) -> None:
        self.decisions, self.planned_at = decisions, now
        self.seconds_spent.update(seconds_spent)
        for decision in decisions:
            uid = decision.pod.uid
            node = decision.node if isinstance(decision, Placed) else ""
            if self.last_node.get(uid, node) != node:
                self.replanned.add(uid)
            if isinstance(decision, Placed) and decision.score_record:
                self.last_node[uid], self.score_records[uid] = node, decision.score_record

    def undecided(self) -> list[Pod]:
        """The pods that the slice did not reach, or whose search it cut short."""
        if len(self.decisions) == len(self.pods):
            return []
        decided = {decision.pod.uid for decision in self.decisions}
        return [pod for pod in self.pods if pod.uid not in decided]

    def assumptions(self, token: str, former_reservations: Mapping[str, Reservation | None]) -> list[Assumed]:
        assumptions = []
        for decision in self.decisions:
            if isinstance(decision, Placed):
                pod, extender_results = decision.pod, self.extender_results.get(decision.pod.uid)
                assumption = Assumed(
                    uid=pod.uid,
                    node=decision.node,
                    version=pod.version,
                    token=token,
                    at=self.planned_at,
                    allocations=decision.allocations,
                    packed_score_record=Raw(encode(self.score_records.get(pod.uid))),
                    notes=extender_results.notes if extender_results else (),
                    needs_digest=pod.requirements_digest,
                    replaces=_replaced_uid(decision, former_reservations) if decision.ends else "",
                )
                assumptions.append(assumption)
        return assumptions

    def refusals(self, logged: Mapping[str, Refused], reservations: Mapping[str, Reservation]) -> list[Refused]:
        leased, refusals = set(self.leased), []
        for decision in self.decisions:
            if isinstance(decision, Placed) or decision.reason == "SchedulingGated":
                continue  # a gated member of a leased gang is left alone
            uid = decision.pod.uid
            refusal = refusal_of(decision, reservations.get(uid), self.extender_results.get(uid))
            # Each member that joins a gang would have all the earlier ones logged again.
            is_repeat = decision.reason == "WaitingForGang" and logged.get(uid) == refusal
            if uid in leased or not is_repeat:
                refusals.append(refusal)
        return refusals

    def still_searching(self, logged: Mapping[str, Refused]) -> list[Refused]:
        """A word for pods that have had none for long, because their own namespace's searches take all the time."""
        undecided = self.undecided()
        if not undecided:
            return []
        placed = {decision.pod.uid for decision in self.decisions if isinstance(decision, Placed)}
        fruitless_seconds: Counter[str] = Counter()
        for pod in self.pods:
            if pod.uid not in placed:
                fruitless_seconds[pod.namespace] += self.seconds_spent[pod.uid]
        words = []
        for pod in undecided:
            reason = logged[pod.uid].reason if pod.uid in logged else pod.condition and pod.condition[0]
            has_had_a_word = pod.gates or (reason and reason != "WaitingForGang")  # its gang may be complete by now
            is_overdue = pod.created < self.planned_at - _SILENCE_SECONDS
            if is_overdue and not has_had_a_word and fruitless_seconds[pod.namespace] > self.slice_seconds / 2:
                words.append(Refused(pod.uid, "Searching", _SEARCHING, int(ClusterEvent.TIME)))
        return words

    def costs(self, commit_seconds: float) -> dict[str, float]:
        """By UID: the seconds beyond those of an ordinary placement. A gang's stand under its first member.

        So do those of a workload's placed pods, or one pod would count as costly whenever the process had lost the CPU.
        """
        placed: defaultdict[Hashable, list[str]] = defaultdict(list)
        for decision in self.decisions:
            if isinstance(decision, Placed):
                pod = decision.pod
                placed[subject_of(pod) if pod.gang else (pod.namespace, pod.owner or pod.shape)].append(pod.uid)
        spent, costs = dict(self.seconds_spent), {}
        for uids in placed.values():
            if (cost := sum([spent.pop(uid, 0.0) for uid in uids]) - len(uids) * _ORDINARY_SECONDS) > 0:
                costs[uids[0]] = cost
        share_of_commit = commit_seconds / max(len(self.decisions), 1)  # a refusal is all cost
        return costs | {pod.uid: spent[pod.uid] + share_of_commit for pod in self.pods if pod.uid in spent}


def refusal_of(
    decision: Unschedulable | Waiting, reservation: Reservation | None, extender_results: ExtenderResults | None = None
) -> Refused:
    """`reservation` is the pod's own."""
    nominated_node = reservation.node if reservation and reservation.purpose == "preemption" else ""
    message, wake = decision.message, decision.wake
    if isinstance(decision, Waiting) and decision.steady_message:
        message = decision.steady_message
    if extender_results is not None:
        message = " ".join((message, *extender_results.notes))
        wake |= ClusterEvent.TIME  # an extender may change its mind at any time
    deallocate = decision.deallocate if isinstance(decision, Unschedulable) else ()
    return Refused(decision.pod.uid, decision.reason, message, int(wake), nominated_node, deallocate)


def _replaced_uid(placed: Placed, former_reservations: Mapping[str, Reservation | None]) -> str:
    """Of the evicted pod whose reservation this one used as its own. One that it took by priority does not count."""
    for name in placed.ends:
        reservation = former_reservations.get(name)
        if reservation and reservation.purpose == "rebalance" and reservation.is_for(placed.pod):
            return "" if reservation.after_failure else reservation.pod.uid
    return ""
