"""What a write makes of a ResourceClaim, and which changes of a claim bear on where pods fit."""

from __future__ import annotations

from msgspec.structs import replace

from berth.model import writes
from berth.model.resource_claims import CLAIM_FINALIZER, ResourceClaim


def after_write(claim: ResourceClaim, write: writes.ExistingClaimWrite, now: float) -> ResourceClaim | None:
    """As an API server would have it, but for the new version. None if it would answer with a conflict."""
    if isinstance(write, writes.ReserveClaim):
        if claim.uid != write.claim.uid or claim.allocation is None:
            return None
        return replace(claim, reserved_for=tuple(dict.fromkeys([*claim.reserved_for, write.consumer])))
    if claim.version != write.claim.version:
        return None
    match write:
        case writes.AnnounceAllocation(_, result):
            finalizers = tuple(dict.fromkeys([*claim.finalizers, CLAIM_FINALIZER]))
            return replace(claim, finalizers=finalizers, allocating=result)
        case writes.AllocateClaim(_, consumer):
            allocated = replace(claim, allocation=claim.allocating, allocating=None)
            return replace(allocated, allocated_at=now, reserved_for=(consumer,))
        case writes.ReleaseClaim(_, remaining, deallocate):
            return deallocated(claim) if deallocate else replace(claim, reserved_for=remaining)
        case writes.WithdrawAnnouncement():
            return deallocated(claim)
        case writes.FenceClaim():
            return claim


def deallocated(claim: ResourceClaim) -> ResourceClaim:
    finalizers = tuple(name for name in claim.finalizers if name != CLAIM_FINALIZER)
    emptied = replace(claim, allocation=None, allocating=None, allocated_at=0.0, reserved_for=(), device_statuses=())
    return replace(emptied, finalizers=finalizers)


def is_a_step_of_a_bind(old: ResourceClaim, new: ResourceClaim) -> bool:
    """Whether the change frees nothing, and takes nothing that an assumption or an announcement does not hold already.

    Then it need not be a conflict for a plan, nor wake a pod. An announcement that no assumption holds is never carried
    out.
    """
    if (old.uid, old.terminating, old.owner_uid, old.spec) != (new.uid, new.terminating, new.owner_uid, new.spec):
        return False
    if old.allocation is None and old.allocating is None:
        return new.allocation is None
    if (old.allocation or old.allocating) != (new.allocation or new.allocating) or (old.allocation and new.allocating):
        return False
    has_conditions = new.allocation and any(device.binding_conditions for device in new.allocation.devices)
    if has_conditions and old.device_statuses != new.device_statuses:
        return False
    return set(old.reserved_for) <= set(new.reserved_for)
