"""The pods that a scale-up has for each node to come. The estimator writes it, and the watcher hands it out."""

from __future__ import annotations

import msgspec

from berth.model.groups import NodeGroup
from berth.model.node import Node
from berth.model.reservation import Reservation
from berth.store.changes import put
from berth.store.runs import Write

NOTE = "slots"


class Slots(msgspec.Struct):
    group: NodeGroup
    nodes: list[list[str]]  # for each node to come, the UIDs of its pods
    template: Node | None = None  # what such a node is like once it has started


def encode_slots(slots: list[Slots]) -> bytes:
    return msgspec.msgpack.encode(slots) if any(waiting.nodes for waiting in slots) else b""


def decode_slots(note: bytes) -> list[Slots]:
    return msgspec.msgpack.decode(note, type=list[Slots]) if note else []


def reserving(reservation: Reservation) -> Write:
    """It is passed over if the pod no longer waits."""
    return "reserve", "Reservation", reservation.name, put(reservation), "", 0
