"""On a live cluster, one odd object never stops the others."""

from __future__ import annotations

import logging

import msgspec
from msgspec.structs import replace
from prometheus_client import Counter

from berth.model.errors import BadInput
from berth.model.kinds import ApiResource
from berth.model.objects import Object
from berth.model.pod import Pod
from berth.model.wire.base import Json, decode_loosely

log = logging.getLogger(__name__)

UNREADABLE = Counter("berth_unreadable_objects", "Objects of the cluster that berth could not read in full.", ["kind"])

# Less and less of a pod's spec. One that runs must keep its requests, and one that waits must be told why.
_FALLBACKS = (
    ("nodeName", "schedulerName", "priority", "containers", "initContainers", "overhead", "resources"),
    ("nodeName", "schedulerName"),
)


def read(source: ApiResource, raw: Json) -> Object | None:
    try:
        return source.parse(raw)
    except BadInput as error:
        written = decode_loosely(raw)
        UNREADABLE.labels(source.kind).inc()
        log.warning("cannot read %s %s: %s", source.kind, written.get("metadata", {}).get("name"), error)
        for kept in _FALLBACKS if source.kind == "Pod" else ():
            spec = {"containers": [{}], **{key: value for key, value in written["spec"].items() if key in kept}}
            try:
                pod = source.parse(msgspec.json.encode({**written, "spec": spec}))
            except BadInput:
                continue
            return replace(pod, unsupported=(str(error),)) if isinstance(pod, Pod) else None
        return None
