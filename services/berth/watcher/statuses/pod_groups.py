"""The status of a PodGroup, in the terms of each API's own scheduler. No I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from berth.model.pod import Pod
from berth.model.workloads import PodGroup
from berth.watcher.statuses.changes import condition, conditions_of, is_true, with_condition
from berth.watcher.statuses.observed import Fields, Observed

VOLCANO, SCHEDULER_PLUGINS = "scheduling.volcano.sh", "scheduling.x-k8s.io"

_DISRUPTION_TARGET = "DisruptionTarget"


class Members:
    """The pods of one group."""

    def __init__(self, pods: Sequence[Pod], group: PodGroup) -> None:
        self.pods, self.minimum, self._min_per_role = pods, group.min_members, group.min_per_role
        self.phases = Counter(pod.phase for pod in pods)
        self.bound = [pod for pod in pods if pod.node_name and not pod.finished]
        refused = (pod for pod in pods if pod.pending and pod.condition and not pod.terminating)
        first = min(refused, key=lambda pod: pod.name, default=None)
        self.refusal = first.condition if first else None  # a reason and a message

    @cached_property
    def lacking(self) -> int:
        """How many more must be bound, in all or to give each task its minimum."""
        present = [*self.bound, *(pod for pod in self.pods if pod.phase == "Succeeded")]
        by_role = Counter(pod.gang.role for pod in present if pod.gang)
        of_roles = sum(max(least - by_role[role], 0) for role, least in self._min_per_role)
        return max(self.minimum - len(present), of_roles)

    @property
    def counts(self) -> Fields:
        return {phase.lower(): self.phases[phase] for phase in ("Running", "Succeeded", "Failed")}


def volcano_status(group: Observed, members: Members, objection: str, now: float) -> Fields:
    """`objection` says why its queue can never admit it, if that is so."""
    if not members.pods and group.status.get("phase") == "Completed":
        return {}  # its pods have been cleared away
    phase = _volcano_phase(group, members, objection)
    ours = None
    if phase == "Pending":
        ours = condition("Unschedulable", True, "NotEnoughResources", objection)
    elif not members.lacking:
        ours = condition("Scheduled", True, "tasks in gang are ready to be scheduled")
    elif members.refusal:
        message = f"{members.lacking}/{len(members.pods)} tasks in gang unschedulable: {members.refusal[1]}"
        ours = condition("Unschedulable", True, "NotEnoughResources", message)
    # Volcano never sets either to False, and its job controller heeds the later. Only the one that holds is kept.
    outdated = [name for name in ("Scheduled", "Unschedulable") if not ours or name != ours["type"]]
    conditions = [old for old in conditions_of(group.status) if old.get("type") not in outdated]
    if ours:
        conditions = with_condition(conditions, ours | {"transitionID": group.metadata.uid}, now)
    return {"phase": phase, **members.counts, "conditions": conditions}


def _volcano_phase(group: Observed, members: Members, objection: str) -> str:
    if members.phases["Running"] and members.lacking and members.refusal:
        return "Unknown"  # a part runs, and the rest cannot
    if len(members.bound) + members.phases["Succeeded"] + members.phases["Failed"] >= members.minimum:
        unfinished = any(not pod.finished for pod in members.pods)
        return "Running" if unfinished else "Completed"
    return "Pending" if objection and group.status.get("phase") != "Inqueue" else "Inqueue"


def scheduler_plugins_status(group: Observed, members: Members) -> Fields:
    """As that project's controller writes it. Its scheduler writes none."""
    if group.status.get("phase") in ("Finished", "Failed"):
        return {}
    running, succeeded, failed = (members.phases[phase] for phase in ("Running", "Succeeded", "Failed"))
    if len(members.pods) < members.minimum:
        return {"phase": "Pending", **members.counts}
    if succeeded >= members.minimum:
        phase = "Finished"
    elif failed and running + succeeded + failed >= members.minimum:
        phase = "Failed"
    else:
        phase = "Running" if running + succeeded >= members.minimum else "Scheduling"
    owners = sorted({f"{pod.namespace}/{pod.owner.name}" for pod in members.pods if pod.owner})
    return {"phase": phase, **members.counts, "occupiedBy": owners[0] if owners else ""}


def kubernetes_status(group: Observed, members: Members, now: float) -> Fields:
    scheduled = "PodGroupScheduled" if group.api_version.endswith("/v1alpha2") else "PodGroupInitiallyScheduled"
    changed = []
    if not is_true(group.status, scheduled):  # once true, it stays so
        if not members.lacking:
            changed.append(condition(scheduled, True, "Scheduled"))
        elif members.refusal:
            reason, message = members.refusal
            changed.append(
                condition(scheduled, False, reason if reason == "SchedulerError" else "Unschedulable", message)
            )
    preempted = sum(pod.preempted for pod in members.bound)
    if preempted and preempted == len(members.bound):
        changed.append(condition(_DISRUPTION_TARGET, True, "PreemptionByScheduler", "all its pods have been preempted"))
    elif is_true(group.status, _DISRUPTION_TARGET) and not preempted and not members.lacking:
        changed.append(condition(_DISRUPTION_TARGET, False, "Scheduled"))
    conditions = conditions_of(group.status)
    for new in changed:
        conditions = with_condition(conditions, new | {"observedGeneration": group.metadata.generation}, now)
    return {"conditions": conditions}
