"""The saved form of a cluster: the model's objects, which hold no secret, as JSON."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from types import GenericAlias
from typing import Any

import msgspec

from berth.model.errors import BadInput
from berth.model.kinds import KINDS, for_storing, kind_name, shared
from berth.model.objects import Object
from berth.model.outage import Outage
from berth.model.wire.base import Json

FORMAT = 1

# The first release refuses a snapshot with any other kind among its `objects`, so those go in `moreObjects`.
_FIRST_KINDS = {
    *("Namespace", "Node", "Pod", "Service", "ReplicaSet", "StatefulSet", "ReplicationController", "DaemonSet"),
    *("Volume", "VolumeClaim", "StorageClass", "AttachLimits", "Driver", "Capacity", "Attachment"),
    *("DisruptionBudget", "PodGroup", "FairQueue", "TelemetryPolicy", "Metric", "NodeGroup", "Reservation", "Controls"),
}


class Snapshot(msgspec.Struct, rename="camel"):
    api_version: str = "berth.dev/v1"
    kind: str = "Snapshot"
    format: int = FORMAT
    taken_at: datetime | None = None
    server_version: str = ""  # of Kubernetes
    objects: dict[str, msgspec.Raw] = {}  # lists, by kind
    more_objects: dict[str, msgspec.Raw] = {}  # likewise, but a reader passes over the kinds that it does not know
    items: list[msgspec.Raw] = []  # workloads and admission rules, with only the fields that berth reads
    outages: list[Outage] = []  # not among the objects, where an older berth would refuse the kind
    notes: list[str] = []  # warnings about the objects that had to be left out

    @property
    def warnings(self) -> list[str]:
        return self.notes + [
            f"the snapshot's objects of the kind {kind} were not taken into account: upgrade berth"
            for kind in self.more_objects
            if kind not in KINDS
        ]

    def contents(self) -> Iterator[Object]:
        known = {kind: raw for kind, raw in self.more_objects.items() if kind in KINDS}
        for kind, raw in (self.objects | known).items():
            if kind not in KINDS:
                raise BadInput(f'unknown kind "{kind}"', "objects")
            many: Any = GenericAlias(list, KINDS[kind].type)
            try:
                yield from map(shared, msgspec.json.decode(raw, type=many))
            except msgspec.ValidationError as error:
                raise BadInput(str(error), f"objects.{kind}") from None
        yield from self.outages


def write_snapshot(
    objects: Iterable[Object],
    taken_at: float,
    items: Sequence[Any] = (),
    server_version: str = "",
    *,
    warnings: Sequence[str] = (),
) -> bytes:
    snapshot, encode = Snapshot(taken_at=datetime.fromtimestamp(taken_at, UTC)), msgspec.json.encode
    snapshot.server_version = server_version
    by_kind: dict[str, list[Object]] = {}
    for obj in objects:
        if isinstance(obj, Outage):
            snapshot.outages.append(obj)
        else:
            by_kind.setdefault(kind_name(obj), []).append(for_storing(obj))
    for kind, found in by_kind.items():
        (snapshot.objects if kind in _FIRST_KINDS else snapshot.more_objects)[kind] = msgspec.Raw(encode(found))
    snapshot.items = [msgspec.Raw(encode(item)) for item in items]
    snapshot.notes = list(warnings)
    return encode(snapshot)


def read_snapshot(raw: Json) -> Snapshot:
    try:
        snapshot = msgspec.json.decode(raw, type=Snapshot)
    except msgspec.ValidationError as error:
        raise BadInput(str(error), "Snapshot") from None
    if snapshot.format > FORMAT:
        raise BadInput(
            f"this snapshot has format {snapshot.format}, and this berth reads up to {FORMAT}: upgrade berth"
        )
    return snapshot
