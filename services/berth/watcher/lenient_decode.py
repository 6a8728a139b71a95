"""On a live cluster, one odd object never stops the others. What berth could not read of it is logged and counted."""

from __future__ import annotations

import logging

from prometheus_client import Counter

from berth.model.errors import BadInput
from berth.model.kinds import ApiResource, shared
from berth.model.objects import Object
from berth.model.wire.base import Json, decode_loosely
from berth.model.wire.pod import parse_pod_in_part
from berth.model.wire.resource_claims import parse_claim_in_part
from berth.model.workloads import DaemonSet

log = logging.getLogger(__name__)

UNREADABLE = Counter("berth_unreadable_objects", "Objects of the cluster that berth could not read in full.", ["kind"])
WITH_UNKNOWN_FIELDS = Counter(
    "berth_objects_with_unknown_fields", "Versions of objects with a field that berth does not know.", ["kind"]
)

_IN_PART = {"Pod": parse_pod_in_part, "ResourceClaim": parse_claim_in_part}  # these may hold capacity
_MOST_LOGGED = 256
_logged: set[tuple[str, str]] = set()  # by kind and path


def read(source: ApiResource, raw: Json) -> Object | None:
    try:
        obj = source.parse(raw)
    except BadInput as error:
        UNREADABLE.labels(source.kind).inc()
        log.warning("cannot read %s %s: %s", source.kind, decode_loosely(raw).get("metadata", {}).get("name"), error)
        read_in_part = _IN_PART.get(source.kind)
        return read_in_part(raw) if read_in_part else None
    if paths := getattr(obj.template if type(obj) is DaemonSet else obj, "unknown_fields", ()):
        _tell_of_unknown_fields(source.kind, obj, paths)
    return shared(obj)


def _tell_of_unknown_fields(kind: str, obj: Object, paths: tuple[str, ...]) -> None:
    """A newer server may give one to every pod, so each is logged only once."""
    WITH_UNKNOWN_FIELDS.labels(kind).inc()
    for path in paths:
        if (kind, path) not in _logged and len(_logged) < _MOST_LOGGED:
            _logged.add((kind, path))
            log.warning("%s %s has the field %s, which berth does not take into account", kind, obj.key, path)
