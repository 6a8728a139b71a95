"""From a service's settings to its store."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator

from berth.rpc.settings import Settings
from berth.store.link import RedisLink
from berth.store.store import Store


@contextlib.asynccontextmanager
async def open_store(settings: Settings) -> AsyncIterator[Store]:
    link = RedisLink(settings.redis_url, settings.redis_password_file)
    try:
        yield Store(link, settings.cluster_name)
    finally:
        await link.close()
