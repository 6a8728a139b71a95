"""The connection to Redis, directly or through Sentinel."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

import redis
from redis.asyncio import BlockingConnectionPool, Redis, Sentinel
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from berth.model.errors import BadInput, Unavailable


class StoreDown(Unavailable):
    """Redis did not answer, or cannot serve now. A write may or may not have happened."""


class Rejected(Exception):
    """Redis answered with an error."""


class Link(Protocol):
    async def call(self, *command: Any) -> Any: ...

    async def close(self) -> None: ...


class RedisLink:
    """Takes redis://, rediss://, unix://, and redis+sentinel://HOST:PORT,HOST:PORT/MASTER (or rediss+sentinel://)."""

    def __init__(self, url: str, password_file: Path | None = None) -> None:
        # No retries: a script that ran twice would be told that it had lost to itself.
        options: dict[str, Any] = {
            "protocol": 2,
            "retry": Retry(NoBackoff(), 0),
            "socket_timeout": 5,
            "socket_connect_timeout": 2,
        }
        try:
            secret = {"password": password_file.read_text().strip()} if password_file else {}
            if "+sentinel://" in url:
                self._redis = _through_sentinel(url, options, secret)
            else:
                self._redis = Redis.from_pool(BlockingConnectionPool(**{**options, **parse_url(url), **secret}))
        except OSError as error:
            raise BadInput(error.strerror or str(error), str(password_file)) from None
        except ValueError:
            raise BadInput("expected a redis://, rediss://, unix:// or redis+sentinel:// URL", "--redis") from None

    async def call(self, *command: Any) -> Any:
        task = asyncio.current_task()
        assert task is not None
        cancellations = task.cancelling()
        try:
            return await self._redis.execute_command(*command)  # type: ignore[no-untyped-call]
        except (redis.RedisError, OSError) as error:
            raise translated(error) from None
        finally:
            if task.cancelling() > cancellations:  # the client can swallow one, and a loop would then never stop
                raise asyncio.CancelledError

    async def close(self) -> None:
        await self._redis.aclose()


def translated(error: Exception) -> Exception:
    if isinstance(error, redis.exceptions.AuthenticationError | redis.exceptions.NoPermissionError):
        return BadInput(f"Redis refused the user: {error}", "--redis")
    if isinstance(error, redis.exceptions.NoScriptError):
        return Rejected("NOSCRIPT")
    return Rejected(str(error)) if type(error) is redis.ResponseError else StoreDown(str(error))


def _through_sentinel(url: str, options: dict[str, Any], secret: dict[str, str]) -> Redis:
    parts = urlsplit(url)
    user, at, hosts = parts.netloc.rpartition("@")
    sentinels = [(host, int(port)) for host, _, port in (each.rpartition(":") for each in hosts.split(","))]
    given: dict[str, Any] = {**parse_url(f"{parts.scheme.partition('+')[0]}://{user}{at}/?{parts.query}"), **secret}
    given["ssl"] = given.pop("connection_class", None) is not None
    of_sentinels = {key: value for key, value in given.items() if key.startswith("ssl")}
    of_sentinels |= {name: given.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    sentinel = Sentinel(sentinels, sentinel_kwargs={**options, **of_sentinels, "socket_timeout": 1})
    master: Redis = sentinel.master_for(parts.path.strip("/"), **options, **given)
    return master
