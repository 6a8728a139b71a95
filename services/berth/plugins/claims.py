"""What the volume plugins share: a pod's claims."""

from __future__ import annotations

from msgspec.structs import astuple

from berth.engine.state.cluster import Cluster
from berth.model.pod import Pod
from berth.model.storage import VolumeClaim


def claims_of(pod: Pod, cluster: Cluster) -> list[VolumeClaim]:
    """Those that exist."""
    known = cluster.objects(VolumeClaim)
    return [known[key] for key in dict.fromkeys(pod.volume_claim_keys) if key in known]


def unusable_claim(pod: Pod, cluster: Cluster) -> str | None:
    for name, ephemeral in map(astuple, pod.claims):
        claim = cluster.objects(VolumeClaim).get(f"{pod.namespace}/{name}")
        if claim is None and ephemeral:
            return f'waiting for ephemeral volume controller to create the persistentvolumeclaim "{name}"'
        if claim is None:
            return f'persistentvolumeclaim "{name}" not found'
        if claim.lost:
            return f'persistentvolumeclaim "{name}" bound to non-existent persistentvolume "{claim.volume}"'
        if claim.terminating:
            return f'persistentvolumeclaim "{name}" is being deleted'
        if ephemeral and claim.owner_uid != pod.uid:
            return f"PVC {claim.key} was not created for pod {pod.key} (pod is not owner)"
    return None
