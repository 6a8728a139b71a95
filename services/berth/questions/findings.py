"""From what is stuck after a rehearsal to the gate's findings: one for each workload, and for each node."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from berth.controllers.disturbance import Disturbance
from berth.controllers.kubelets import FAILED_ATTACH, NODE_NOT_READY
from berth.controllers.rehearsal import Rehearsal
from berth.controllers.stuck import EVICTION_BLOCKED, FAILED_CREATE, ROLLOUT_STUCK, STUCK_TERMINATING, Stuck
from berth.controllers.workload import Workload
from berth.model.decision import without_preemption
from berth.questions.answers import GateFinding

# A pod that waits for such a reason may well run: another scheduler, a controller or a later berth decides.
_UNDECIDED = "Unsupported", "SchedulingGated", "WaitingForKind", "SchedulerError"
_FATES = {
    STUCK_TERMINATING: "must go first",
    FAILED_CREATE: "is refused",
    NODE_NOT_READY: "cannot start",
    FAILED_ATTACH: "cannot start",
}
_KINDS = {
    STUCK_TERMINATING: "pods-cannot-start",
    FAILED_CREATE: "pods-refused",
    NODE_NOT_READY: "pods-cannot-start",
    FAILED_ATTACH: "pods-cannot-start",
}
_OTHER_NODES = re.compile(r"\d+ node\(s\) didn't satisfy plugin\(s\) \[NodeAffinity\](, |\.$)")


class Findings:
    def __init__(self) -> None:
        self.all: list[GateFinding] = []
        self.not_understood: list[str] = []
        self._found_without_an_outage: set[tuple[str, str, tuple[str, ...]]] = set()

    def add_refused_changes(self, workloads: Iterable[Workload]) -> None:
        for workload in workloads:
            if workload.refusal:
                why = f"the API server refuses the change, since {workload.refusal}"
                self._add("apply-refused", workload.id, why, [], "")

    def add(self, rehearsal: Rehearsal, stuck: Sequence[Stuck], disturbance: Disturbance, loss: str) -> None:
        by_node: dict[str, list[Stuck]] = {}
        by_owner: dict[str, list[Stuck]] = {}
        lost = {pod.uid for pod, _ in rehearsal.displaced if not pod.owner}
        for entry in stuck:
            if entry.reason == EVICTION_BLOCKED:
                by_node.setdefault(entry.node, []).append(entry)
            elif entry.pod.uid not in lost:
                by_owner.setdefault(_owner_of(entry), []).append(entry)
        for node, entries in by_node.items():
            self._add("drain-stuck", f"Node/{node}", _why_it_stalls(rehearsal, disturbance, entries), entries, loss)
        for pod, node in rehearsal.displaced:
            if node and not (pod.owner or pod.terminating):
                why = (
                    f"it has no controller, so kubectl drain refuses {node} without --force, and nothing makes it again"
                )
                self._add("pod-lost", f"Pod/{pod.key}", why, [Stuck(pod, "", why, None)], loss)
        for victim, preemptor in rehearsal.preempted:
            if not victim.owner and preemptor.uid in rehearsal.api.made and victim.uid not in rehearsal.api.controllers:
                why = f"it is preempted by {preemptor.key}, and has no controller to make it again"
                self._add("pod-lost", f"Pod/{victim.key}", why, [Stuck(victim, "", why, None)], loss)
        for key, why in rehearsal.refused_claims.items():
            self._add("apply-refused", f"PersistentVolumeClaim/{key}", why, [], loss)
        histories = {pod.uid: "loses its node, and its replacement " for pod, _ in rehearsal.displaced}
        histories |= {pod.uid: f"is preempted by {by.key}, and its replacement " for pod, by in rehearsal.preempted}
        for owner, entries in by_owner.items():
            self._add_owner(rehearsal, owner, entries, histories, loss)

    def _add_owner(
        self, rehearsal: Rehearsal, owner: str, entries: list[Stuck], histories: Mapping[str, str], loss: str
    ) -> None:
        """`histories` says, by UID, what befell a pod before it got stuck."""
        causes = [entry for entry in entries if entry.reason != ROLLOUT_STUCK]
        if causes and all(entry.reason in _UNDECIDED for entry in causes):
            self.not_understood.append(f"{owner}: {causes[0].message}")
            return
        first = next((entry for entry in causes if entry.reason not in _UNDECIDED), entries[0])
        fate = histories.get(first.pod.uid, "") + _FATES.get(first.reason, "finds no node")
        cause = f"{first.pod.key} {fate}: {_short(first.message)}" if causes else first.message
        controller = rehearsal.controllers.get(first.workload) if first.workload else None
        if progress := controller.progress() if controller else "":
            kind, message = "rollout-stuck", f"the rollout stops at {progress}. {cause}" if causes else cause
        else:
            kind = _KINDS.get(first.reason, "pods-unschedulable")
            message = f"{len(entries):,} pods would not run. {cause}" if len(entries) > 1 else cause
        self._add(kind, owner, message, entries, loss)

    def _add(self, kind: str, obj: str, message: str, entries: Sequence[Stuck], loss: str) -> None:
        """An outage does not repeat what is found without it."""
        pods = [entry.pod.key for entry in entries]
        if (kind, obj, tuple(pods)) in self._found_without_an_outage:
            return
        if not loss:
            self._found_without_an_outage.add((kind, obj, tuple(pods)))
        self.all.append(GateFinding(kind=kind, object=obj, message=message, pods=pods, lose=loss or None))


def _owner_of(entry: Stuck) -> str:
    pod = entry.pod
    if entry.workload:
        return entry.workload.id
    return f"{pod.owner.kind}/{pod.namespace}/{pod.owner.name}" if pod.owner else f"Pod/{pod.key}"


def _why_it_stalls(rehearsal: Rehearsal, disturbance: Disturbance, entries: list[Stuck]) -> str:
    first = entries[0]
    message = f"{first.pod.key} cannot be evicted: {first.message}."
    waiting = (refusal for refusal in rehearsal.api.unschedulable.values() if refusal.pod.owner == first.pod.owner)
    if awaited := next((refusal for refusal in waiting if refusal.pod.namespace == first.pod.namespace), None):
        message += f" The replacement of {awaited.pod.key} finds no node: {_short(awaited.message)}"
    if first.node in disturbance.roll and first.node not in disturbance.drain:
        return f"the upgrade stalls here, after {rehearsal.nodes_rolled} of {len(disturbance.roll)} nodes. {message}"
    return message


def _short(message: str) -> str:
    """Without why preemption does not help, and without the nodes that a DaemonSet's pod is not meant for."""
    message = without_preemption(message)
    shorter = _OTHER_NODES.sub("", message).rstrip(", ")
    return message if shorter.endswith(":") else shorter
