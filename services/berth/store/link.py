"""The connection to Redis, directly or through Sentinel."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

import hiredis
import redis
from redis.asyncio import ConnectionPool, Redis, Sentinel
from redis.asyncio.connection import Connection, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from berth.model.errors import BadInput, Unavailable

_PATIENCE_SECONDS = 5
_CONNECTIONS = 16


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
        self._idle: list[Connection] = []
        self._slots = asyncio.Semaphore(_CONNECTIONS)
        # No retries: a script that ran twice would be told that it had lost to itself.
        options: dict[str, Any] = {
            "protocol": 2,
            "retry": Retry(NoBackoff(), 0),
            "socket_timeout": None,
            "socket_connect_timeout": 2,
        }
        try:
            secret = {"password": password_file.read_text().strip()} if password_file else {}
            if "+sentinel://" in url:
                self._redis = _through_sentinel(url, options, secret)
            else:
                self._redis = Redis.from_pool(ConnectionPool(**{**options, **parse_url(url), **secret}))
        except OSError as error:
            raise BadInput(error.strerror or str(error), str(password_file)) from None
        except ValueError:
            raise BadInput("expected a redis://, rediss://, unix:// or redis+sentinel:// URL", "--redis") from None

    async def call(self, *command: Any) -> Any:
        """Straight on a connection: the client's own path costs twice as much, and can swallow a cancellation."""
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS), self._slots:
                connection = self._idle.pop() if self._idle else await self._connect()
                try:
                    await connection.send_packed_command(hiredis.pack_command(command), check_health=False)
                    reply = await self._redis.parse_response(connection, command[0])
                except redis.ResponseError:
                    self._idle.append(connection)
                    raise
                except BaseException as error:
                    # If Redis has gone, the idle connections have too.
                    await self._drop(connection, *(self._take_idle() if isinstance(error, Exception) else ()))
                    raise
                self._idle.append(connection)
                return reply
        except (redis.RedisError, OSError) as error:
            raise translated(error) from None

    async def _connect(self) -> Connection:
        connection: Connection = await self._redis.connection_pool.get_connection()  # type: ignore[no-untyped-call]
        return connection

    def _take_idle(self) -> list[Connection]:
        idle, self._idle = self._idle, []
        return idle

    async def _drop(self, *connections: Connection) -> None:
        for each in connections:
            await each.disconnect(nowait=True)
            await self._redis.connection_pool.release(each)

    async def close(self) -> None:
        await self._drop(*self._take_idle())
        await self._redis.aclose()


def translated(error: Exception) -> Exception:
    if isinstance(error, redis.exceptions.AuthenticationError | redis.exceptions.NoPermissionError):
        return BadInput(f"Redis refused the user: {error}", "--redis")
    if isinstance(error, redis.exceptions.NoScriptError):
        return Rejected("NOSCRIPT")
    return Rejected(str(error)) if type(error) is redis.ResponseError else StoreDown(str(error) or "no answer")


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
