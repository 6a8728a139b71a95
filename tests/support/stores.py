"""An open store on a real Redis."""

import contextlib
import time

from berth.store.link import RedisLink
from berth.store.replica import Replica
from berth.store.store import Actor, Store
from berth.watcher.mirror import Mirror

WATCHER = Actor("watcher", "watcher")


async def begin(store, epoch="epoch", **options):
    """Returns the watcher's mirror of an empty cluster. `options` are the mirror's."""
    await store.lead(WATCHER, 60)
    await store.begin_epoch(WATCHER, epoch, keep_objects=False)
    await store.set_open(WATCHER, epoch, True)
    return Mirror(store, WATCHER, Replica(epoch), time.time, **options)


@contextlib.asynccontextmanager
async def open_mirror(redis, **options):
    async with contextlib.aclosing(Store(RedisLink(redis.url), "test")) as store:
        yield await begin(store, **options)


async def write(mirror, *objects):
    for obj in objects:
        mirror.put(obj)
    await mirror.flush()
