"""A bound pod's conditions, packed. Only PodLifeTime looks at these, so a watcher stores them only on request."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from msgspec import msgpack

from berth.model.wire.base import Condition, seconds

_State = tuple[str, str, str]  # a type, a status and a reason

# Those of a sound pod are stored as their places in this list, so only add to its end.
_USUAL: list[_State] = [
    (kind, "True", "")
    for kind in ("PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")
]
_PLACES = {state: place for place, state in enumerate(_USUAL)}
_decode = msgpack.Decoder(list[tuple[int | _State, datetime | None]]).decode


class PodCondition(NamedTuple):
    type: str
    status: str
    reason: str = ""
    since: float = 0.0  # lastTransitionTime, in seconds since 1970; 0 if unknown


def pack_conditions(conditions: Iterable[Condition]) -> bytes:
    entries = []
    for condition in conditions:
        state = condition.type, condition.status, condition.reason
        entries.append((_PLACES.get(state, state), condition.last_transition_time))
    return msgpack.encode(entries)


def unpack_conditions(packed: bytes) -> list[PodCondition]:
    return [
        PodCondition(*(_USUAL[state] if isinstance(state, int) else state), seconds(since))
        for state, since in (_decode(packed) if packed else ())
    ]
