"""Reads the table of pods, decoding only one pod of each workload in full. That halves the time for replicas."""

from __future__ import annotations

from typing import cast

import msgspec
from msgspec.structs import replace

from berth.model.bulk import intern_labels, intern_text
from berth.model.digests import short_digest
from berth.model.kinds import decode
from berth.model.pod import Pod
from berth.store.changes import Put, encode
from berth.store.likeness import Differences, decode_differences

_split_fields = msgspec.msgpack.Decoder(dict[str, msgspec.Raw]).decode


class PodRows:
    def __init__(self) -> None:
        self._first: dict[bytes, Pod] = {}  # by a digest of all but its `Differences`

    def read(self, row: Put) -> Pod:
        common = _split_fields(row.body)
        for name in Differences.__struct_fields__:
            common.pop(name, None)
        digest = short_digest(encode(common), 16)
        if (first := self._first.get(digest)) is None:
            first = self._first[digest] = cast("Pod", decode("Pod", row.body))
            return first
        own = decode_differences(row.body)
        return replace(
            first,
            name=own.name,
            uid=own.uid,
            version=own.version,
            node_name=intern_text(own.node_name),
            created=own.created,
            started=own.started,
            annotations=intern_labels(own.annotations),
            conditions=own.conditions,
        )
