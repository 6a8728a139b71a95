"""The recent evictions for balance, which the limit for each workload is counted from.

They are kept twice, in this process and in a note in Redis, and each copy restores the other. So the limit outlasts a
restart of the rebalancer, and the loss of Redis, but not both at once.

An eviction is written down before it is asked for, and withdrawn if it certainly did not happen. So a crash can make
the count too high, but never too low.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable

import msgspec

from berth.disruption.step import workload_of
from berth.model.pod import Pod
from berth.store.store import Actor, Store

log = logging.getLogger(__name__)

NOTE = "evictions for balance"


class _Eviction(msgspec.Struct, frozen=True):
    workload: str
    at: float


class History:
    def __init__(self, store: Store, window_seconds: float) -> None:
        self._store, self._window_seconds = store, window_seconds
        self._evictions: dict[str, _Eviction] = {}  # by the pod's UID
        self._withdrawn: set[str] = set()  # UIDs that the note may still have

    def by_workload(self) -> Counter[str]:
        return Counter(eviction.workload for eviction in self._evictions.values())

    def add(self, pods: Iterable[Pod], now: float) -> None:
        for pod in pods:
            self._evictions[pod.uid] = _Eviction(workload_of(pod), now)
            self._withdrawn.discard(pod.uid)

    def withdraw(self, pod: Pod) -> None:
        if self._evictions.pop(pod.uid, None):
            self._withdrawn.add(pod.uid)

    async def load(self, now: float) -> bytes:
        """Take in what the note has, and forget what has left the window. Returns the note."""
        note = await self._store.note(NOTE)
        self._evictions = {
            uid: eviction
            for uid, eviction in (_decode(note) | self._evictions).items()
            if eviction.at > now - self._window_seconds and uid not in self._withdrawn
        }
        return note

    async def save(self, actor: Actor, now: float) -> None:
        """Make both copies complete. Only the leader can."""
        while True:
            note = await self.load(now)
            text, withdrawn = msgspec.msgpack.encode(self._evictions), set(self._withdrawn)
            if text == note or await self._store.swap_note(actor, NOTE, note, text):
                self._withdrawn -= withdrawn
                return


def _decode(note: bytes) -> dict[str, _Eviction]:
    try:
        return msgspec.msgpack.decode(note, type=dict[str, _Eviction]) if note else {}
    except msgspec.DecodeError as error:
        log.warning("cannot read the note of recent evictions: %s", error)
        return {}
