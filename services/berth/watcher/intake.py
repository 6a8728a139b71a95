"""Brings all the feeds together into one mirror.

It has two phases. `first_lists` starts the feeds, and gathers what they list while there is no mirror yet. `follow` is
then given the mirror, and the feeds go on into it. A kind that was too slow for the first phase enters the store as an
Outage, so that no pod that needs it is placed before it has been read.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Iterable

import msgspec
from msgspec.structs import replace

from berth.cluster.client import ApiClient
from berth.cluster.discovery import Discovery
from berth.cluster.reading import WatchEvent
from berth.model.kinds import KINDS, SOURCES, ApiResource
from berth.model.objects import Object
from berth.model.outage import Outage
from berth.model.wire.base import Resource
from berth.store.changes import key_of
from berth.store.leadership import first_to_end
from berth.store.store import Store
from berth.watcher import lenient_decode
from berth.watcher.feed import Compact, Feed, Timing
from berth.watcher.mirror import Mirror

_LINGER_SECONDS = 0.1  # for confirmations of binds, on which nothing waits
_FLOOD, _GATHER_SECONDS = 8, 0.025  # in a flood of them, batches are cheaper to read than single events


class Intake:
    """Call `close` when done."""

    def __init__(self, api: ApiClient, store: Store, timing: Timing, compact: Compact) -> None:
        self._store, self._timing, self.compact = store, timing, compact
        discovery = Discovery(api, fresh_seconds=timing.discovery / 2)
        self.feeds = [Feed(api, discovery, source, self, timing) for source in SOURCES]
        self.touched: set[str] | None = None  # while it is a set, it gets the key of each event
        self._queued_namespaces: tuple[str, ...] = ()
        self._tasks: list[asyncio.Task[None]] = []
        self._listed: dict[Feed, list[Object]] = {}  # and not yet passed on
        self._keys: dict[Feed, set[str]] = {}  # for kinds with several sources: the keys of each that has been listed
        self._mirror: Mirror | None = None
        self._following, self._progress, self._unflushed = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def first_lists(self, queued_namespaces: tuple[str, ...]) -> dict[str, Iterable[Object]]:
        """By kind, with the outages last. It waits for the essential kinds, however long they take."""
        self._queued_namespaces = queued_namespaces
        self._tasks = [asyncio.create_task(feed.run()) for feed in self.feeds]
        await first_to_end(self._wait_for_lists(), self._until_a_feed_fails())
        listed, self._listed = self._listed, {}
        unread = [feed for feed in self.feeds if feed not in listed]
        for feed in unread:
            feed.overdue()
        outages = self._outages()
        by_kind: dict[str, dict[str, Object]] = {feed.kind: {} for feed in self.feeds}
        for feed in unread:
            async for stored in self._store.scan_objects(feed.kind):  # what an earlier watcher read
                by_kind[feed.kind] |= {key: obj for key, obj in stored.items() if _may_be_from(feed.source, key)}
        for feed, objects in listed.items():
            by_kind[feed.kind].update((key_of(obj), obj) for obj in objects)
        return {**{kind: table.values() for kind, table in by_kind.items()}, "Outage": outages}

    async def follow(self, mirror: Mirror) -> None:
        """Raises what the mirror does."""
        self._mirror = mirror
        for feed in list(self._listed):  # since `first_lists`
            self._replace(mirror, feed, self._listed.pop(feed))
        self.outages_changed()
        self._following.set()
        await first_to_end(self._flush_now_and_then(mirror), self._until_a_feed_fails())

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def replace(self, feed: Feed, objects: list[Object]) -> None:
        if len(KINDS[feed.kind].sources) > 1:
            self._keys[feed] = set(map(key_of, objects))
        if self._mirror is not None:
            self._replace(self._mirror, feed, objects)
            await self._mirror.flush()
        else:
            self._listed[feed] = objects
            self._progress.set()
            await self._following.wait()

    async def take(self, feed: Feed, events: list[WatchEvent]) -> None:
        mirror, source, own_keys = self._mirror, feed.source, self._keys.get(feed)
        assert mirror is not None, "a feed watches only after its list has been passed on"
        for event in events:
            obj = lenient_decode.read(source, event.object) if event.type != "DELETED" else None
            key = key_of(obj) if obj else _key(source, event.object)
            if own_keys is not None:
                (own_keys.add if obj else own_keys.discard)(key)
            if obj:
                mirror.put(obj)
            else:
                mirror.remove(feed.kind, key)
            if self.touched is not None:
                self.touched.add(key)
        if mirror.urgent:
            await mirror.flush()
        elif mirror:
            self._unflushed.set()
            if len(mirror) > _FLOOD:
                await asyncio.sleep(_GATHER_SECONDS)

    def outages_changed(self) -> None:
        self._progress.set()
        if self._mirror is not None:
            self._mirror.replace_all("Outage", self._outages())
            self._unflushed.set()

    def _outages(self) -> list[Outage]:
        outages = []
        for feed in self.feeds:
            if feed.outage and not feed.essential:
                unread_queues = feed.kind == "FairQueue" and not feed.lists
                outages.append(replace(feed.outage, namespaces=self._queued_namespaces if unread_queues else ()))
        return outages

    def _replace(self, mirror: Mirror, feed: Feed, objects: list[Object]) -> None:
        """Objects of the kind's other sources stay. Of one that has not been listed, so does all that might be its."""
        spared: set[str] = set()
        for other in self.feeds:
            if other.kind == feed.kind and other is not feed:
                if other in self._keys:
                    spared |= self._keys[other]
                else:
                    spared |= {key for key in mirror.known.tables[feed.kind] if _may_be_from(other.source, key)}
        mirror.replace_all(feed.kind, objects, spared)

    async def _wait_for_lists(self) -> None:
        await self._until(lambda: all(feed in self._listed for feed in self.feeds if feed.essential))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._timing.optional_patience):
                await self._until(lambda: all(feed in self._listed or feed.outage for feed in self.feeds))

    async def _until(self, holds: Callable[[], bool]) -> None:
        while not holds():
            self._progress.clear()
            await self._progress.wait()

    async def _until_a_feed_fails(self) -> None:
        done, _ = await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()

    async def _flush_now_and_then(self, mirror: Mirror) -> None:
        while True:
            await self._unflushed.wait()
            await asyncio.sleep(_LINGER_SECONDS)
            self._unflushed.clear()
            await mirror.flush()


def _may_be_from(source: ApiResource, key: str) -> bool:
    return source.namespaced == ("/" in key)


def _key(source: ApiResource, raw: msgspec.Raw) -> str:
    metadata = msgspec.json.decode(raw, type=Resource).metadata
    if source.kind == "Pod":
        return metadata.uid
    return f"{metadata.namespace}/{metadata.name}" if source.namespaced else metadata.name
