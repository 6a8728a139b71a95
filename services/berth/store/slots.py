"""A scale-up plan's room, waiting for its nodes. The estimator writes it, and the watcher hands it out."""

from __future__ import annotations

import msgspec

from berth.model.groups import NodeGroup
from berth.model.reservation import Reservation
from berth.store.changes import put
from berth.store.store import Write

NOTE = "slots"
HOLD_SECONDS = 900.0


class Slots(msgspec.Struct):
    group: NodeGroup
    nodes: list[list[str]]  # for each node to come, the UIDs of its pods


def encode_slots(slots: list[Slots]) -> bytes:
    return msgspec.msgpack.encode(slots) if any(each.nodes for each in slots) else b""


def decode_slots(note: bytes) -> list[Slots]:
    return msgspec.msgpack.decode(note, type=list[Slots]) if note else []


def reserving(reservation: Reservation) -> Write:
    """It is passed over if the pod no longer waits."""
    return "reserve", "Reservation", reservation.name, put(reservation), "", 0
