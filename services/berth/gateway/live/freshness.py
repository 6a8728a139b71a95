"""How old the gateway's copy of the cluster is.

It comes in two hops, and either can stall without an error: from the API server to Redis, for which the watcher leaves
a heartbeat, and from Redis to here.
"""

from __future__ import annotations

import time
from typing import NamedTuple

from berth.gateway.live.overview import KINDS, Overview
from berth.store.follower import LogFollower
from berth.store.heartbeat import INTERVAL_SECONDS, Heartbeat, read_heartbeat
from berth.store.link import StoreDown
from berth.store.store import EpochOver, Store

_REDIS_PATIENCE_SECONDS = 2.5
_WATCHER_PATIENCE_SECONDS = 5.0
_SILENT_REDIS = "Redis does not answer"
_CLOSED_STORE = "the watcher has not opened the store"
_LOADING = "the gateway is reading the store"


class Staleness(NamedTuple):
    seconds: float  # since the data was last known to be current
    problem: str


class TimedFollower(LogFollower):
    def __init__(self, store: Store, overview: Overview) -> None:
        super().__init__(store, overview, KINDS)
        self.has_loaded = False
        self._confirmed_at = time.time()
        self._problem = ""
        self._heartbeat: Heartbeat | None = None
        self._heartbeat_read_at = self._watcher_seen_at = 0.0

    async def step(self, wait_seconds: float = 0) -> None:
        try:
            if time.time() > self._heartbeat_read_at + INTERVAL_SECONDS:
                self._note(await read_heartbeat(self.store))
            await super().step(wait_seconds)
        except StoreDown as error:
            self._problem = _CLOSED_STORE if isinstance(error, EpochOver) else _SILENT_REDIS
            raise
        if self.current:
            self.has_loaded, self._confirmed_at, self._problem = True, time.time(), ""

    def _note(self, heartbeat: Heartbeat | None) -> None:
        """A heartbeat that is seen to move is timed by our clock, so that the watcher's need not agree with it."""
        if heartbeat and self._heartbeat is None:
            self._watcher_seen_at = min(heartbeat.at, time.time())
        elif heartbeat and self._heartbeat and heartbeat.at != self._heartbeat.at:
            self._watcher_seen_at = time.time()
        self._heartbeat, self._heartbeat_read_at = heartbeat, time.time()

    def staleness(self) -> Staleness | None:
        """None while the copy is current."""
        now = time.time()
        since = min(self._confirmed_at, self._watcher_seen_at) if self._heartbeat else self._confirmed_at
        is_late = now > self._confirmed_at + _REDIS_PATIENCE_SECONDS
        if not self.has_loaded or is_late or self._problem == _SILENT_REDIS:
            return Staleness(now - since, self._problem or (_SILENT_REDIS if self.current else _LOADING))
        if self._heartbeat and self._heartbeat.problem:
            return Staleness(now - since, f"the watcher has lost the API server ({self._heartbeat.problem})")
        if self._heartbeat and now > self._watcher_seen_at + _WATCHER_PATIENCE_SECONDS:
            return Staleness(now - since, "no watcher is following the API server")
        return None
