"""The note in which the watcher says when the store last followed the API server. A standalone berth has none."""

from __future__ import annotations

import msgspec

from berth.store.store import Store

INTERVAL_SECONDS = 1.0
_NOTE = "heartbeat"


class Heartbeat(msgspec.Struct, frozen=True):
    at: float  # seconds since 1970
    problem: str = ""  # why it has not moved on since then, if the watcher could still say


async def read_heartbeat(store: Store) -> Heartbeat | None:
    note = await store.note(_NOTE)
    return msgspec.json.decode(note, type=Heartbeat) if note else None


async def write_heartbeat(store: Store, heartbeat: Heartbeat) -> None:
    await store.set_note(_NOTE, msgspec.json.encode(heartbeat))
