"""The claims that a pod stands for: those that exist, and those that would be made from its templates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from berth.engine.state.cluster import Cluster
from berth.model.pod import Pod, PodResourceClaim
from berth.model.resource_claims import (
    AllocationResult,
    ClaimSpec,
    ResourceClaim,
    ResourceClaimTemplate,
    devices_by_class,
)


class PodClaim(NamedTuple):
    key: str
    spec: ClaimSpec
    claim: ResourceClaim | None  # None if it is implied
    allocation: AllocationResult | None = None


class PodClaims(NamedTuple):
    claims: list[PodClaim]
    problem: str = ""  # why the pod must wait, in kube-scheduler's words. The list then lacks that claim.


def claims_of(pod: Pod, cluster: Cluster) -> PodClaims:
    found: dict[str, PodClaim] = {}  # two entries may name one claim
    problems = []
    for entry in pod.resource_claims:
        if entry.unneeded:
            continue
        resolved = _existing(pod, entry, cluster) if entry.claim else _implied(pod, entry, cluster)
        if isinstance(resolved, str):
            problems.append(resolved)
        else:
            found[resolved.key] = resolved
    return PodClaims(list(found.values()), problems[0] if problems else "")


def _existing(pod: Pod, entry: PodResourceClaim, cluster: Cluster) -> PodClaim | str:
    key = f"{pod.namespace}/{entry.claim}"
    claim = cluster.objects(ResourceClaim).get(key)
    if claim is None:
        return f'could not find ResourceClaim "{key}"'
    if claim.terminating:
        return f'resourceclaim "{claim.name}" is being deleted'
    is_handwritten = pod.uid == pod.key and claim.owner_name in ("", pod.name)
    if entry.template and claim.owner_uid != pod.uid and not is_handwritten:
        return f"ResourceClaim {key} was not created for pod {pod.key} (pod is not owner)"
    return PodClaim(key, claim.spec, claim, cluster.claims.allocation_of(claim))


def _implied(pod: Pod, entry: PodResourceClaim, cluster: Cluster) -> PodClaim | str:
    template = cluster.objects(ResourceClaimTemplate).get(f"{pod.namespace}/{entry.template}")
    missing = f'could not find ResourceClaimTemplate "{pod.namespace}/{entry.template}"'
    if entry.awaited:
        return f'pod "{pod.key}": ResourceClaim not created yet' + ("" if template else f": {missing}")
    return PodClaim(f"{pod.key}-{entry.name}", template.spec, None) if template else missing


def claims_key(pod: Pod, cluster: Cluster) -> Hashable:
    """Equal for pods whose claims get the same verdict: claims that hold nothing differ only in what they ask for."""
    claims, problem = claims_of(pod, cluster)
    in_use = {claim.key for claim in claims if claim.allocation is not None or cluster.claims.is_held(claim.key)}
    return problem or tuple((claim.key, pod.uid) if claim.key in in_use else claim.spec for claim in claims)


def new_devices_by_class(pod: Pod, cluster: Cluster) -> Counter[str]:
    """What the claims that are made for this pod add to a ResourceQuota. A claim that it only names counts already."""
    counts: Counter[str] = Counter()
    for entry in pod.resource_claims:
        if template := cluster.objects(ResourceClaimTemplate).get(f"{pod.namespace}/{entry.template}"):
            counts += devices_by_class(template.spec)
    return counts
