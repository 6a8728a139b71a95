"""Writes as the scripts take them: see `read_chunks` in lua/common.lua."""

from __future__ import annotations

from itertools import groupby, islice
from operator import itemgetter

import msgspec

from berth.store.changes import encode

# verb, kind, key, change, detail (a pod's node, or an assumption's ticket), wake: see write.lua and commit.lua
Write = tuple[str, str, str, bytes, str, int]

_LONGEST = 1000  # Lua gives a call at most 8,000 arguments


class _Chunk(msgspec.Struct):
    """Consecutive writes that are alike."""

    verb: str
    kind: str
    wake: int
    names: tuple[str, ...]
    details: tuple[str, ...]
    sizes: list[int]  # of the changes, in bytes


def in_chunks(writes: list[Write]) -> list[bytes]:
    arguments: list[bytes] = []
    for (verb, kind, wake), like_writes in groupby(writes, itemgetter(0, 1, 5)):
        while chunk := list(islice(like_writes, _LONGEST)):
            _, _, names, changes, details, _ = zip(*chunk, strict=True)
            arguments += encode(_Chunk(verb, kind, wake, names, details, list(map(len, changes)))), b"".join(changes)
    return arguments
