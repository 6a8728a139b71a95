"""An open store on a real Redis."""

import contextlib
import time

from berth.store.link import RedisLink
from berth.store.replica import Replica
from berth.store.store import Actor, Store
from berth.watcher.mirror import Mirror


@contextlib.asynccontextmanager
async def open_mirror(redis):
    """The watcher's mirror of an empty cluster."""
    store, watcher = Store(RedisLink(redis.url), "test"), Actor("watcher", "watcher")
    try:
        await store.lead(watcher, 60)
        await store.begin_epoch(watcher, "epoch", keep_objects=False)
        await store.set_open(watcher, "epoch", True)
        yield Mirror(store, watcher, Replica("epoch"), time.time)
    finally:
        await store.link.close()
