"""Keeps a replica up to date, whatever happens to Redis."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable, Collection, Iterable

from prometheus_client import Gauge

from berth.model.objects import Object
from berth.store.changes import Entry
from berth.store.link import StoreDown
from berth.store.replica import Listener, Replica
from berth.store.store import EpochOver, Store
from berth.telemetry.trouble import Trouble

READY = Gauge("berth_replica_ready", "Whether this service's copy of the store is current.")

_WAIT_SECONDS = 0.5  # after which it asks whether the epoch still stands
_RETRY_SECONDS = 0.05
_OPENING_SECONDS = 5.0  # for which a closed store is no trouble yet, since each epoch begins so


class LogFollower:
    def __init__(self, store: Store, listener: Listener, kinds: Collection[type[Object]] | None = None) -> None:
        self.store, self._listener, self._kinds = store, listener, kinds
        self.replica = Replica(kinds=kinds)
        self.current = False
        self.lock = asyncio.Lock()  # held by whoever needs the replica to stand still across an await
        self._moved = asyncio.Event()

    async def run(self, tell_ready: Callable[[bool], Awaitable[None]] | None = None) -> None:
        clock, closed = asyncio.get_running_loop().time, Trouble(stops_scheduling=True)
        told, closed_since = False, math.inf
        while True:
            try:
                await self.step(_WAIT_SECONDS)
            except StoreDown as error:  # the store itself reports Redis's own failures
                ready = False
                closed_since = min(closed_since, clock()) if isinstance(error, EpochOver) else math.inf
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                ready, closed_since = self.current, math.inf
            if clock() > closed_since + _OPENING_SECONDS:
                closed.report("store_closed", "the watcher has not opened the store: see its log")
            else:
                closed.clear()
            if told != ready:
                told = ready
                READY.set(ready)
                if tell_ready:
                    await tell_ready(ready)

    async def step(self, wait_seconds: float = 0) -> None:
        """Load the replica if need be, or else take in what has been logged. Raises StoreDown."""
        if not self.current:
            fresh = await Replica.load(self.store, self._kinds)
            async with self.lock:
                self.replica, self.current = fresh, True
                self._listener.reset(fresh)
            self.signal()
            return
        entries = await self.store.entries_after(self.replica.position, wait_seconds)
        if entries:
            async with self.lock:
                self.absorb(entries)
        elif (await self.store.status())[:2] != (self.replica.epoch, True):
            self.current = False

    def absorb(self, entries: Iterable[Entry]) -> None:
        try:
            self.replica.absorb(entries, self._listener)
        except EpochOver:
            self.current = False
            raise
        finally:
            self.signal()

    def signal(self) -> None:
        """Make those who wait in `until` look again."""
        self._moved.set()
        self._moved.clear()

    async def loaded(self) -> None:
        await self.until(lambda: True)

    async def until(self, holds: Callable[[], object]) -> None:
        while not (self.current and holds()):
            await self._moved.wait()
