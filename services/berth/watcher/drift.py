"""Compares the store with fresh lists, while the watches go on. Each kind that can be listed is compared."""

from __future__ import annotations

import asyncio
import logging

from prometheus_client import Counter

from berth.cluster.client import ApiClient
from berth.cluster.reading import finish_in_time
from berth.cluster.replies import ApiError
from berth.model.objects import Object
from berth.store.changes import key_of
from berth.store.store import EpochOver, Store
from berth.watcher.feed import Feed, State, Timing, list_objects
from berth.watcher.intake import Intake
from berth.watcher.mirror import Mirror

log = logging.getLogger(__name__)

DRIFT = Counter("berth_drift", "Objects that differed between the store and the cluster, and were mended.", ["kind"])

_WATCH_LAG_SECONDS = 5.0


async def until_drift(api: ApiClient, mirror: Mirror, intake: Intake, every_seconds: float, timing: Timing) -> None:
    """Returns when the store differs from the cluster. Starting over mends that, since a start lists everything."""
    while True:
        await asyncio.sleep(every_seconds)
        lists_before = {feed: feed.lists for feed in intake.feeds}
        touched = intake.touched = set[str]()
        try:
            differing = await _compare(api, mirror, intake.feeds, min(_WATCH_LAG_SECONDS, every_seconds), timing)
        finally:
            intake.touched = None
        for feed in intake.feeds:
            if feed.state is State.OUT or feed.lists != lists_before[feed]:
                differing.pop(feed.kind, None)
        if drifted := {kind: count for kind, keys in differing.items() if (count := len(keys - touched))}:
            log.warning("the store has drifted from the cluster; mending it", extra={"objects": drifted})
            for kind, count in drifted.items():
                DRIFT.labels(kind).inc(count)
            return


async def _compare(
    api: ApiClient, mirror: Mirror, feeds: list[Feed], lag_seconds: float, timing: Timing
) -> dict[str, set[str]]:
    """By kind, the keys of the objects that differ. Those that changed meanwhile may be among them."""
    listed = await _list_again(api, mirror, feeds, timing)
    await asyncio.sleep(lag_seconds)
    differing = {}
    for kind in {feed.kind for feed in feeds} - {feed.kind for feed in feeds if feed not in listed}:
        truth = {key_of(obj): obj for feed in feeds if feed.kind == kind for obj in listed[feed]}
        differing[kind] = await _differing_keys(mirror.store, kind, truth)
    if not await mirror.stands():
        raise EpochOver("the epoch has ended")
    return differing


async def _list_again(api: ApiClient, mirror: Mirror, feeds: list[Feed], timing: Timing) -> dict[Feed, list[Object]]:
    listed: dict[Feed, list[Object]] = {feed: [] for feed in feeds if feed.state is State.ABSENT}

    async def list_one(feed: Feed) -> None:
        try:
            listed[feed] = (await list_objects(api, feed.source, feed.api_version, compact=mirror.compact)).objects
        except ApiError as error:
            log.warning("%s were not compared with the store: %s", feed.source.resource, error)

    current = [feed for feed in feeds if feed.state is State.CURRENT]
    optional = [feed for feed in current if not feed.essential]
    await finish_in_time(
        [list_one(feed) for feed in current if feed.essential], map(list_one, optional), timing.optional_patience
    )
    for feed in optional:
        if feed not in listed:
            feed.doubt()
    return listed


async def _differing_keys(store: Store, kind: str, truth: dict[str, Object]) -> set[str]:
    """It holds only a few stored objects at a time."""
    differing, unseen = set[str](), set(truth)
    async for stored in store.scan_objects(kind):
        differing.update(key for key, obj in stored.items() if truth.get(key) != obj)
        unseen.difference_update(stored)
    return differing | unseen
