"""The objects whose status berth writes, as the API server last showed them.

They stay out of the model and the store. So a status that comes back through the watch logs nothing, and can neither
wake a parked pod nor conflict with a commit.
"""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import field

from berth.cluster.reading import WatchEvent
from berth.model.wire.base import OwnerReference, Wire

FIELD_MANAGER = "berth"
_VOLCANO_SCHEDULER = "vc-scheduler"

Fields = dict[str, Any]


class _Present(Wire):
    pass


class _FieldSet(Wire):
    spec: _Present | None = field(default=None, name="f:spec")
    status: _Present | None = field(default=None, name="f:status")


class _ManagedFields(Wire):
    manager: str = ""
    fields_v1: _FieldSet = field(default_factory=_FieldSet)


class _Metadata(Wire):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    owner_references: tuple[OwnerReference, ...] = ()
    managed_fields: tuple[_ManagedFields, ...] = ()


class Observed(Wire):
    metadata: _Metadata
    api_version: str = ""
    spec: Fields = {}
    status: Fields = {}

    @property
    def key(self) -> str:
        namespace, name = self.metadata.namespace, self.metadata.name
        return f"{namespace}/{name}" if namespace else name

    @property
    def owner(self) -> OwnerReference | None:
        owners = self.metadata.owner_references
        return next((owner for owner in owners if owner.controller), owners[0] if owners else None)

    @property
    def status_writers(self) -> set[str]:
        """The field managers of its status. Whoever made it with a first status does not count."""
        return {
            entry.manager
            for entry in self.metadata.managed_fields
            if entry.fields_v1.status and (not entry.fields_v1.spec or entry.manager == _VOLCANO_SCHEDULER)
        }


def decode_observed(raw: bytes | msgspec.Raw) -> Observed | None:
    """None for one that is so odd that berth leaves it alone."""
    try:
        return msgspec.json.decode(raw, type=Observed)
    except (msgspec.DecodeError, RecursionError):
        return None


class ObservedObjects:
    """Those of one resource."""

    def __init__(self) -> None:
        self.by_uid: dict[str, Observed] = {}
        self.first_seen: dict[str, float] = {}  # by UID, on the monotonic clock
        self.changes = 0

    def replace(self, listed: Iterable[Observed]) -> None:
        now = time.monotonic()
        self.by_uid = {observed.metadata.uid: observed for observed in listed}
        self.first_seen = {uid: self.first_seen.get(uid, now) for uid in self.by_uid}
        self.changes += 1

    def take(self, events: Iterable[WatchEvent]) -> None:
        for event in events:
            if (observed := decode_observed(event.object)) is None:
                continue
            uid = observed.metadata.uid
            if event.type == "DELETED":
                self.by_uid.pop(uid, None)
                self.first_seen.pop(uid, None)
            else:
                self.by_uid[uid] = observed
                self.first_seen.setdefault(uid, time.monotonic())
            self.changes += 1
