"""The writes to the cluster by which berth's own plugins carry out their allocations."""

from __future__ import annotations

from typing import NamedTuple

from msgspec import Struct

from berth.model.resource_claims import AllocationResult, Consumer, ResourceClaim
from berth.model.storage import Volume, VolumeClaim


class GiveVolume(NamedTuple):
    """Promise the volume to the claim. Without a volume, ask for one to be made for the node."""

    claim: VolumeClaim
    volume: Volume | None
    node: str


class _ToClaim(Struct, frozen=True, tag=True, array_like=True):
    """Unless it says otherwise, it lands only if the ResourceClaim still has this version."""

    claim: ResourceClaim


class AnnounceAllocation(_ToClaim, frozen=True):
    """Add the finalizer, and the annotation that says what is about to be allocated."""

    result: AllocationResult


class WithdrawAnnouncement(_ToClaim, frozen=True):
    """Take both off a claim that is not allocated."""


class AllocateClaim(_ToClaim, frozen=True):
    """Write what has been announced as the claim's allocation, and reserve the claim."""

    consumer: Consumer
    classes_with_config: tuple[str, ...] = ()


class ReserveClaim(_ToClaim, frozen=True):
    """Add a consumer to an allocated claim, at any version, so that the pods of one claim do not conflict."""

    consumer: Consumer


class ReleaseClaim(_ToClaim, frozen=True):
    """Leave the claim reserved for these consumers only."""

    remaining: tuple[Consumer, ...]
    deallocate: bool


class FenceClaim(_ToClaim, frozen=True):
    """Give the claim a new version, and change nothing else that matters."""


class ExtendedResource(Struct, frozen=True, array_like=True):
    """One that a pod gets from devices."""

    name: str
    device_class: str
    count: int


class _ForPod(Struct, frozen=True, tag=True, array_like=True):
    namespace: str
    pod: Consumer
    claim_name: str
    resources: tuple[ExtendedResource, ...]


class CreateExtendedClaim(_ForPod, frozen=True):
    """Make the claim for a pod's extended resources."""


class NameExtendedClaim(_ForPod, frozen=True):
    """Set the pod's `extendedResourceClaimStatus`, if the pod still has this version. An empty name clears it."""

    pod_version: str


ExistingClaimWrite = (
    AnnounceAllocation | WithdrawAnnouncement | AllocateClaim | ReserveClaim | ReleaseClaim | FenceClaim
)
ClaimWrite = ExistingClaimWrite | CreateExtendedClaim | NameExtendedClaim
AllocationWrite = GiveVolume | ClaimWrite  # `cluster.port.send_write` sends each
