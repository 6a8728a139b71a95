"""The pending pods, by owner and reason."""

from __future__ import annotations

from collections.abc import Iterable

from berth.model.pod import Pod
from berth.questions.answers import PendingPods
from berth.questions.causes import SCHEDULABLE, UNSCHEDULABLE, Causes
from berth.questions.workloads import Workloads


def group_pending(pods: Iterable[Pod], causes: Causes, workloads: Workloads) -> list[PendingPods]:
    """The largest groups first, and those that fit last. Each pod counts under its most decisive cause."""
    groups: dict[tuple[str, str, str], PendingPods] = {}
    for pod in pods:
        owners = workloads.owners_of(pod)
        owner = str(owners[-1]) if owners else f"pod/{pod.key}"
        cause = next(causes.of(pod))
        # Under any other reason, messages differ only in the node or the pod that they name.
        key = owner, cause.reason, cause.message if cause.reason == UNSCHEDULABLE else ""
        if key not in groups:
            groups[key] = PendingPods(owner, cause.reason, cause.message, [])
        groups[key].pods.append(pod.key)
    return sorted(groups.values(), key=lambda group: (group.reason == SCHEDULABLE, -len(group.pods), group.owner))
