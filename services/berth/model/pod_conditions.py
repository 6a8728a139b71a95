"""A bound pod's conditions, packed. Every service holds every pod, and only PodLifeTime ever looks at these."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import msgpack

_State = tuple[str, str, str]  # a type, a status and a reason

# Those of a sound pod are stored as their places in this list, so only add to its end.
_USUAL: list[_State] = [
    (kind, "True", "")
    for kind in ("PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")
]
_PLACES = {state: place for place, state in enumerate(_USUAL)}
_decode = msgpack.Decoder(list[tuple[int | _State, int]]).decode


class PodCondition(NamedTuple):
    type: str
    status: str
    reason: str = ""
    since: int = 0  # lastTransitionTime, in seconds since 1970; 0 if unknown


def pack_conditions(conditions: Iterable[tuple[_State, int]]) -> bytes:
    return msgpack.encode([(_PLACES.get(state, state), since) for state, since in conditions])


def unpack_conditions(packed: bytes) -> list[PodCondition]:
    entries = _decode(packed) if packed else []
    return [PodCondition(*(_USUAL[state] if isinstance(state, int) else state), since) for state, since in entries]
