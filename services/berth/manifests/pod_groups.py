"""What is amiss between PodGroups and their pods."""

from __future__ import annotations

from collections.abc import Iterable

from berth.model.objects import Object
from berth.model.pod import GangKey, Pod
from berth.model.workloads import PodGroup


def priority_warnings(objects: Iterable[Object], pods: Iterable[Pod]) -> list[str]:
    """kube-scheduler 1.36 goes by the group's priority, and later ones refuse a group whose pods have another."""
    priorities: dict[GangKey | None, int] = {
        (obj.namespace, obj.name): obj.priority
        for obj in objects
        if isinstance(obj, PodGroup) and obj.priority is not None
    }
    if not priorities:
        return []
    differing = [pod.key for pod in pods if pod.pending and priorities.get(pod.gang_key, pod.priority) != pod.priority]
    if not differing:
        return []
    return [
        f"{len(differing):,} pod(s), such as {differing[0]}, differ in priority from their PodGroup: "
        "berth goes by the pod's priority, and kube-scheduler does not"
    ]
