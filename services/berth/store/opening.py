"""From a service's settings to its store."""

from __future__ import annotations

import contextlib

from berth.rpc.settings import Settings
from berth.store.link import RedisLink
from berth.store.store import Store


def open_store(settings: Settings) -> contextlib.aclosing[Store]:
    link = RedisLink(settings.redis_url, settings.redis_password_file)
    return contextlib.aclosing(Store(link, settings.cluster_name))
