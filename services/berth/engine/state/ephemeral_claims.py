"""What becomes of a pod's generic ephemeral volumes when it is replaced."""

from __future__ import annotations

from msgspec.structs import replace

from berth.engine.state.cluster import Cluster
from berth.model.pod import Pod
from berth.model.storage import StorageClass, VolumeClaim


def ephemeral_claim_keys(pod: Pod) -> list[str]:
    return [f"{pod.namespace}/{claim.name}" for claim in pod.claims if claim.ephemeral]


def renew_ephemeral_claims(cluster: Cluster, pod: Pod) -> None:
    """An ephemeral volume goes with its pod. If its class does not wait for the pod, the next is taken to be alike."""
    for key in ephemeral_claim_keys(pod):
        old = cluster.objects(VolumeClaim).get(key)
        storage_class = cluster.objects(StorageClass).get(old.storage_class) if old else None
        if old and storage_class and storage_class.waits_for_pod:
            cluster.apply(replace(old, uid="", volume="", bound=False, selected_node=""))
