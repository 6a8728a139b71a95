"""An Event of events.k8s.io, within the lengths that the API server allows."""

from __future__ import annotations

import time

from berth.cluster.client import resource_path
from berth.model.timestamps import spell_micro_time

_NAME_STEM, _INSTANCE, _NOTE_BYTES = 200, 128, 1000


def events_path(namespace: str) -> str:
    return resource_path("events.k8s.io/v1", "events", namespace)


def event_json(
    regarding: dict[str, str], *, controller: str, instance: str, action: str, reason: str, note: str, warning: bool
) -> dict[str, object]:
    return {
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"name": f"{regarding['name'][:_NAME_STEM].rstrip('.-')}.{time.time_ns():x}"},
        "eventTime": spell_micro_time(time.time()),
        "reportingController": controller,
        "reportingInstance": instance[-_INSTANCE:],
        "action": action,
        "reason": reason,
        "type": "Warning" if warning else "Normal",
        "note": note.encode()[:_NOTE_BYTES].decode(errors="ignore"),
        "regarding": regarding,
    }
