"""What is amiss between PodGroups and their pods."""

from __future__ import annotations

from collections.abc import Iterable

from berth.model.objects import Object
from berth.model.pod import GangKey, Pod
from berth.model.wire.pod import KUEUE_POD_SET, KUEUE_PREFERRED, KUEUE_REQUIRED
from berth.model.workloads import PodGroup

_KUEUE_SLICES = "kueue.x-k8s.io/podset-slice-required-topology"
_UNHEEDED = {
    KUEUE_REQUIRED: "they are in no gang",
    KUEUE_PREFERRED: "they are in no gang",
    _KUEUE_SLICES: "berth does not cut a pod set into slices",
}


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


def topology_warnings(pods: Iterable[Pod]) -> list[str]:
    """A pod that Kueue has admitted gets its domain from Kueue, as a node selector."""
    unheeded: dict[str, list[str]] = {}
    for pod in pods:
        if pod.annotations and pod.pending and not (pod.gates or KUEUE_POD_SET in pod.labels):
            for key in pod.annotations.keys() & _UNHEEDED.keys():
                if key == _KUEUE_SLICES or not pod.gang:
                    unheeded.setdefault(key, []).append(pod.key)
    return [
        f"{key} has no effect on {len(keys):,} pod(s), such as {keys[0]}, unless Kueue admits them: {_UNHEEDED[key]}"
        for key, keys in sorted(unheeded.items())
    ]
