"""The value of a pod's annotation `berth.dev/allocations`, by which its allocations outlast the bind, and Redis.

It names the pod's UID and node, and counts for no other. Annotations get copied into templates and backups, and one
that is written ahead of a bind stays when the bind fails.
"""

from __future__ import annotations

from collections.abc import Iterable

import msgspec

from berth.model.pod import Allocation
from berth.model.resource_claims import DEVICES, claim_use
from berth.model.storage import VOLUMES


class _Record(msgspec.Struct):
    uid: str
    node: str
    allocations: tuple[Allocation, ...]


def needing_record(allocations: Iterable[Allocation]) -> tuple[Allocation, ...]:
    """Volumes and devices are in objects of their own, but for a standalone berth's implied claims."""
    return tuple(
        allocation
        for allocation in allocations
        if allocation.plugin != VOLUMES and (allocation.plugin != DEVICES or _is_from_a_template(allocation))
    )


def _is_from_a_template(allocation: Allocation) -> bool:
    use = claim_use(allocation)
    return use.implied and not use.extended_classes


def write_record(uid: str, node: str, allocations: Iterable[Allocation]) -> str:
    return msgspec.json.encode(_Record(uid, node, needing_record(allocations))).decode()


def read_record(annotation: str, uid: str, node: str, *, standalone: bool = False) -> tuple[Allocation, ...]:
    """Nothing if it is malformed or stale. The plugins then adopt the pod, like any that berth did not place.

    On a cluster, where its owner can write it, a pod's annotation never speaks for devices.
    """
    try:
        record = msgspec.json.decode(annotation, type=_Record)
        allocations = needing_record(held for held in record.allocations if standalone or held.plugin != DEVICES)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return ()
    return allocations if (record.uid, record.node) == (uid, node) else ()
