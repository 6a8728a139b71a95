"""Most pods in the log are nearly one that their reader has already. A hint on the `Put` says which.

The reader then decodes only what differs, and the two pods share the rest. The body is always whole, so a reader may
ignore the hint: older releases do, and so does whoever reads a table, whose rows are in no order.

A replica that is being loaded replays the log over tables that are ahead of it. It may then take a later version of a
pending pod for the one that was bound, until the log comes to that version. So no hint rests on a bound pod.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import cast

import msgspec
from msgspec.structs import replace

from berth.model.bulk import intern_labels, intern_text
from berth.model.kinds import decode
from berth.model.pod import Pod
from berth.store.changes import Put

# Each hint lets only some of the `Differences` differ. Older readers take just those, so a hint can never gain one.
LIKE_NONE = 0
LIKE_PREVIOUS = 1  # a replica of the pod that was last put in the same entry; neither has a node
LIKE_PENDING = 2  # the pending pod of the same UID, now bound; nothing else that bears on fit has changed


class Differences(msgspec.Struct, gc=False):
    """The fields of a Pod in which healthy replicas differ, with the same defaults."""

    name: str
    uid: str
    version: str = ""
    created: float = 0.0
    started: float = 0.0
    node_name: str = ""
    annotations: dict[str, str] = {}
    conditions: bytes = b""


decode_differences = msgspec.msgpack.Decoder(Differences).decode


def likeness(pod: Pod, before: Pod | None, previous: Pod | None) -> int:
    """`before` is the same pod as the store had it until now."""
    if pod.node_name:
        is_like = before and before.pending and pod == _bound(before, pod.node_name, pod.annotations, pod.conditions)
        return LIKE_PENDING if is_like else LIKE_NONE
    return LIKE_PREVIOUS if previous and pod == _replica(previous, pod) else LIKE_NONE


def read_pod(put: Put, pods: Mapping[str, Pod], previous: Pod | None) -> Pod:
    """Where the reader lacks the pod that the hint names, it decodes the whole body."""
    if put.like == LIKE_PREVIOUS and previous:
        return _replica(previous, decode_differences(put.body))
    if put.like == LIKE_PENDING:
        own = decode_differences(put.body)
        if (before := pods.get(own.uid)) and before.pending:
            return _bound(before, intern_text(own.node_name), intern_labels(own.annotations), own.conditions)
    return cast("Pod", decode("Pod", put.body))


def _replica(pod: Pod, own: Pod | Differences) -> Pod:
    return replace(pod, name=own.name, uid=own.uid, version=own.version, created=own.created)


def _bound(pod: Pod, node: str, annotations: dict[str, str], conditions: bytes) -> Pod:
    return replace(
        pod,
        node_name=node,
        annotations=annotations,
        conditions=conditions,
        version="",
        condition=None,
        nominated_node="",
    )
