"""Compares the store with fresh lists, while the watches go on. Each kind that can be listed is compared."""

from __future__ import annotations

import asyncio
import logging

from prometheus_client import Counter

from berth.cluster.client import ApiClient
from berth.cluster.reading import finish_in_time
from berth.cluster.replies import ApiError
from berth.model.objects import Object
from berth.model.pod import Pod
from berth.store.changes import key_of
from berth.store.replica import Replica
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
            listed = await _list_again(api, intake.feeds, timing)
            await asyncio.sleep(min(_WATCH_LAG_SECONDS, every_seconds))
            stored = await Replica.load(mirror.store)
        finally:
            intake.touched = None
        truth: dict[str, dict[str, Object]] = {feed.kind: {} for feed in intake.feeds}
        for feed, objects in listed.items():
            truth[feed.kind] |= {key_of(obj): mirror.as_stored(obj) if isinstance(obj, Pod) else obj for obj in objects}
        for feed in intake.feeds:
            if feed not in listed or feed.state is State.OUT or feed.lists != lists_before[feed]:
                truth.pop(feed.kind, None)
        drift = {kind: _differences(table, stored.tables[kind], touched) for kind, table in truth.items()}
        if drifted := {kind: count for kind, count in drift.items() if count}:
            log.warning("the store has drifted from the cluster; mending it", extra={"objects": drifted})
            for kind, count in drifted.items():
                DRIFT.labels(kind).inc(count)
            return


async def _list_again(api: ApiClient, feeds: list[Feed], timing: Timing) -> dict[Feed, list[Object]]:
    listed: dict[Feed, list[Object]] = {feed: [] for feed in feeds if feed.state is State.ABSENT}

    async def list_one(feed: Feed) -> None:
        try:
            listed[feed] = (await list_objects(api, feed.source, feed.api_version)).objects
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


def _differences(truth: dict[str, Object], stored: dict[str, Object], touched: set[str]) -> int:
    return sum(truth.get(key) != stored.get(key) for key in {*truth, *stored} - touched)
