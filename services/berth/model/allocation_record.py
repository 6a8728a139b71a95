"""The value of a pod's annotation `berth.dev/allocations`, by which its allocations outlast the bind, and Redis.

It names the pod's UID and node, and counts for no other. Annotations get copied into templates and backups, and one
that is written ahead of a bind stays when the bind fails.
"""

from __future__ import annotations

from collections.abc import Iterable

import msgspec

from berth.model.pod import Allocation
from berth.model.resource_claims import DEVICES
from berth.model.storage import VOLUMES

# These plugins' allocations are in objects of their own, and no pod's annotation may speak for those.
_RECORDED_ELSEWHERE = frozenset({VOLUMES, DEVICES})


class _Record(msgspec.Struct):
    uid: str
    node: str
    allocations: tuple[Allocation, ...]


def needing_record(allocations: Iterable[Allocation]) -> tuple[Allocation, ...]:
    return tuple(allocation for allocation in allocations if allocation.plugin not in _RECORDED_ELSEWHERE)


def write_record(uid: str, node: str, allocations: Iterable[Allocation]) -> str:
    return msgspec.json.encode(_Record(uid, node, needing_record(allocations))).decode()


def read_record(annotation: str, uid: str, node: str) -> tuple[Allocation, ...]:
    """Nothing if it is malformed or stale. The plugins then adopt the pod, like any that berth did not place."""
    try:
        record = msgspec.json.decode(annotation, type=_Record)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return ()
    return needing_record(record.allocations) if (record.uid, record.node) == (uid, node) else ()
