"""Reads the table of pods, decoding only one pod of each workload in full. That halves the time for replicas."""

from __future__ import annotations

from hashlib import blake2b
from typing import cast

import msgspec
from msgspec.structs import replace

from berth.model.bulk import intern_text
from berth.model.kinds import decode
from berth.model.pod import Pod
from berth.store.changes import Put, encode


class _Own(msgspec.Struct, gc=False):
    """The fields of a Pod in which running replicas differ, with the same defaults."""

    name: str
    uid: str
    version: str = ""
    node_name: str = ""
    created: float = 0.0
    started: float = 0.0
    conditions: bytes = b""


_decode_own = msgspec.msgpack.Decoder(_Own).decode
_split_fields = msgspec.msgpack.Decoder(dict[str, msgspec.Raw]).decode


class PodRows:
    def __init__(self) -> None:
        self._first: dict[bytes, Pod] = {}  # by a digest of all but its own fields

    def read(self, row: Put) -> Pod:
        common = _split_fields(row.body)
        for name in _Own.__struct_fields__:
            common.pop(name, None)
        digest = blake2b(encode(common), digest_size=16).digest()
        if (first := self._first.get(digest)) is None:
            first = self._first[digest] = cast("Pod", decode("Pod", row.body))
            return first
        own = _decode_own(row.body)
        return replace(
            first,
            name=own.name,
            uid=own.uid,
            version=own.version,
            node_name=intern_text(own.node_name),
            created=own.created,
            started=own.started,
            conditions=own.conditions,
        )
