"""The pods that a scale-up has for each node to come. The estimator writes it, and the watcher hands it out."""

from __future__ import annotations

from collections.abc import Collection

import msgspec

from berth.model.groups import NodeGroup
from berth.model.node import Node
from berth.model.reservation import Reservation
from berth.model.starting_nodes import once_started
from berth.store.changes import put
from berth.store.store import Actor, Store
from berth.store.writes import Write

NOTE = "slots"


class Slots(msgspec.Struct):
    group: NodeGroup
    nodes: list[list[str]]  # for each node to come, the UIDs of its pods
    template: Node | None = None  # what such a node is like once it has started


def encode_slots(slots: list[Slots]) -> bytes:
    return msgspec.msgpack.encode(slots) if any(waiting.nodes for waiting in slots) else b""


def decode_slots(note: bytes) -> list[Slots]:
    return msgspec.msgpack.decode(note, type=list[Slots]) if note else []


async def take(store: Store, actor: Actor, joined: Collection[Node]) -> tuple[list[Node], dict[str, list[str]]]:
    """The nodes that a plan was waiting for, as they will be once they have started, and the UIDs for each."""
    while note := await store.note(NOTE):
        groups, nodes, uids_on = decode_slots(note), [], {}
        for node in joined:
            if waiting := next((waiting for waiting in groups if waiting.nodes and waiting.group.owns(node)), None):
                nodes.append(once_started(node, waiting.template) if waiting.template else node)
                uids_on[node.name] = waiting.nodes.pop(0)
        if await store.swap_note(actor, NOTE, note, encode_slots(groups)):
            return nodes, uids_on
    return [], {}


def reserving(reservation: Reservation) -> Write:
    """It is passed over if the pod no longer waits."""
    return "reserve", "Reservation", reservation.name, put(reservation), "", 0
