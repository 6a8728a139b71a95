"""What the log is made of. These are part of the Redis layout: add fields only at the end, with defaults."""

from __future__ import annotations

from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr

from berth.model.decision import ClusterEvent, ScoreRecord
from berth.model.kinds import for_storing, kind_name
from berth.model.objects import Object
from berth.model.pod import Allocation, Pod

_NO_RECORD = msgspec.Raw(msgspec.msgpack.encode(None))
_decode_score_record = msgspec.msgpack.Decoder(ScoreRecord | None).decode


class _Change(Struct, frozen=True, array_like=True, gc=False, tag=str.lower):
    pass


class Put(_Change, frozen=True):
    kind: str
    body: msgspec.Raw
    like: int = 0  # see `likeness`


class Gone(_Change, frozen=True):
    kind: str
    key: str


class Assumed(_Change, frozen=True):
    """The pod is charged to the node. A bind may be tried only with this version of the pod."""

    uid: str
    node: str
    version: str
    token: str  # tells this assumption from a later one of the same pod
    at: float
    allocations: tuple[Allocation, ...] = ()
    packed_score_record: msgspec.Raw = _NO_RECORD  # few readers need it, and it would be most of their work
    notes: tuple[str, ...] = ()
    needs_digest: int = 0  # of the pod as it was planned
    replaces: str = ""  # the UID of the evicted pod whose reservation it took, so that that pod's trace can go on

    def __post_init__(self) -> None:
        force_setattr(self, "packed_score_record", self.packed_score_record.copy())  # or it keeps its whole log entry

    @property
    def score_record(self) -> ScoreRecord | None:
        record: ScoreRecord | None = _decode_score_record(self.packed_score_record)
        return record

    @property
    def ticket(self) -> str:
        return f"{self.token} {self.version} {self.node}"


class Released(_Change, frozen=True):
    uid: str


class Refused(_Change, frozen=True):
    """Why the pod was not placed at its last try."""

    uid: str
    reason: str
    message: str
    wake: int = ClusterEvent.ANYTHING
    nominated: str = ""
    deallocate: tuple[str, ...] = ()  # the keys of its resource claims whose allocation is of no use to it


Change = Put | Gone | Assumed | Released | Refused


class Entry(NamedTuple):
    position: int
    epoch: str
    wake: int  # 0 if nothing in it affects fit
    changes: bytes


encode = msgspec.msgpack.Encoder().encode
decode_change = msgspec.msgpack.Decoder(Change).decode
decode_changes = msgspec.msgpack.Decoder(list[Change]).decode


def put(obj: Object, like: int = 0) -> bytes:
    return encode(("put", kind_name(obj), for_storing(obj), like))


def key_of(obj: Object) -> str:
    """A pod that is made again under its name is another pod."""
    return obj.uid if isinstance(obj, Pod) else obj.key
