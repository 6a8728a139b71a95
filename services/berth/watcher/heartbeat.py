"""Tells the store's readers how current it is: they cannot tell a quiet cluster from a lost one."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Sequence

from berth.store.heartbeat import INTERVAL_SECONDS, Heartbeat, write_heartbeat
from berth.store.link import StoreDown
from berth.store.store import Store
from berth.watcher.feed import Feed


async def keep_beating(store: Store, feeds: Sequence[Feed]) -> None:
    current_at = time.time()
    while True:
        problem = next((feed.outage.problem for feed in feeds if feed.essential and feed.outage), "")
        if not problem:
            current_at = time.time()
        with contextlib.suppress(StoreDown):  # the store reports that itself
            await write_heartbeat(store, Heartbeat(current_at, problem))
        await asyncio.sleep(INTERVAL_SECONDS)
