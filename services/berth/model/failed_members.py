"""When a member of a gang fails, the others stand idle until its replacement runs. So its place is kept for that."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from berth.model.pod import Allocation, Pod
from berth.model.reservation import Reservation, replacement_name
from berth.model.resource_claims import DEVICES, ClaimUse, ResourceClaim

KEPT_SECONDS = 60.0  # a Job waits 10, 20 and then 40 seconds before it replaces a pod


def kept_place(member: Pod, failed_at: float, claims: Mapping[str, ResourceClaim]) -> Reservation | None:
    """None unless it has failed by itself, and has a controller to replace it. A deleted pod was meant to go."""
    has_failed = member.phase == "Failed" and not (member.terminating or member.preempted)
    if not (member.gang and has_failed and member.owner and member.node_name):
        return None
    return Reservation(
        name=replacement_name(member),
        pod=replace(member.replacement(), finished_at=0.0),
        node=member.node_name,
        purpose="rebalance",  # which is how a reservation is for a replacement
        expires=failed_at + KEPT_SECONDS,
        allocations=(*member.allocations, *_devices_of(member, claims)),
        after_failure=True,
    )


def _devices_of(member: Pod, claims: Mapping[str, ResourceClaim]) -> Iterator[Allocation]:
    """Those that only its claims record, which are about to be deallocated or deleted."""
    unrecorded = member.resource_claim_keys - {held.key for held in member.allocations if held.plugin == DEVICES}
    for claim in filter(None, map(claims.get, sorted(unrecorded))):
        if claim.allocation is not None:
            yield ClaimUse(claim.allocation, claim.uid).as_allocation(claim.key)


def kept_places(pods: Sequence[Pod], now: float, claims: Mapping[str, ResourceClaim]) -> Iterator[Reservation]:
    """Those that a running berth would hold now, as far as the pods themselves show."""
    members = [pod for pod in pods if pod.gang]
    running = [pod for pod in members if pod.runs]
    for member in members:
        place = kept_place(member, member.finished_at, claims)
        if place and now < place.expires:
            rest = [pod for pod in running if pod.gang_key == member.gang_key]
            if rest and not any(pod.created >= member.finished_at and place.is_for(pod) for pod in rest):
                yield place
