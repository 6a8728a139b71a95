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
from berth.model.files import file_error

_PATIENCE_SECONDS = 5
_CONNECTIONS = 16

# As a command's last argument, it stands for the run_id of the instance that gets the command.
RUN_ID = object()


class StoreDown(Unavailable):
    """Redis did not answer, or cannot serve now. A write may or may not have happened."""


class Rejected(Exception):
    """Redis answered with an error."""


class Link(Protocol):
    async def call(self, *command: Any) -> Any:
        """Raises Rejected or StoreDown."""

    def twin(self) -> Link:
        """A link to the same Redis, for another event loop."""

    async def close(self) -> None: ...


class RedisLink:
    """Takes redis://, rediss://, unix://, and redis+sentinel://HOST:PORT,HOST:PORT/MASTER (or rediss+sentinel://)."""

    def __init__(self, url: str, password_file: Path | None = None) -> None:
        self._url, self._password_file = url, password_file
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
            raise file_error(error, str(password_file)) from None
        except ValueError:
            raise BadInput("expected a redis://, rediss://, unix:// or redis+sentinel:// URL", "--redis") from None

    def twin(self) -> RedisLink:
        return RedisLink(self._url, self._password_file)

    async def call(self, *command: Any) -> Any:
        """Straight on a connection: the client's own path costs twice as much, and can swallow a cancellation."""
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS), self._slots:
                connection = self._idle.pop() if self._idle else await self._connect()
                try:
                    if command[-1] is RUN_ID:
                        command = *command[:-1], (await self._ask(connection, ("INFO", "server")))["run_id"]
                    reply = await self._ask(connection, command)
                except BaseException as error:
                    await self._put_away(connection, error)
                    raise
                self._idle.append(connection)
                return reply
        except (redis.RedisError, OSError) as error:
            # If Redis has gone, fallen silent or been demoted, the idle connections are no better.
            if not _spares_the_connection(error):
                await self._drop(*self._take_idle())
            raise translated(error) from None

    async def _ask(self, connection: Connection, command: tuple[Any, ...]) -> Any:
        await connection.send_packed_command(hiredis.pack_command(command), check_health=False)
        return await self._redis.parse_response(connection, command[0])

    async def _put_away(self, connection: Connection, error: BaseException) -> None:
        if _spares_the_connection(error):
            self._idle.append(connection)
        else:
            await self._drop(connection)

    async def _connect(self) -> Connection:
        connection: Connection = await self._redis.connection_pool.get_connection()  # type: ignore[no-untyped-call]
        return connection

    def _take_idle(self) -> list[Connection]:
        idle, self._idle = self._idle, []
        return idle

    async def _drop(self, *connections: Connection) -> None:
        for connection in connections:
            await connection.disconnect(nowait=True)
            await self._redis.connection_pool.release(connection)

    async def close(self) -> None:
        await self._drop(*self._take_idle())
        await self._redis.aclose()


def _spares_the_connection(error: BaseException) -> bool:
    """After a failover behind one address, open connections still lead to the old primary. New ones do not."""
    demoted = isinstance(error, redis.ReadOnlyError | redis.exceptions.MasterDownError)
    return isinstance(error, redis.ResponseError) and not demoted


def translated(error: Exception) -> Exception:
    if isinstance(error, redis.exceptions.AuthenticationError | redis.exceptions.NoPermissionError):
        return BadInput(f"Redis refused the user: {error}", "--redis")
    if isinstance(error, redis.exceptions.NoScriptError):
        return Rejected("NOSCRIPT")
    if isinstance(error, redis.exceptions.OutOfMemoryError):
        return Rejected("OOM")
    if isinstance(error, redis.ReadOnlyError):
        return StoreDown("Redis is a replica, not the primary")
    if type(error) is redis.ResponseError:
        return Rejected(str(error))
    return StoreDown(f"Redis: {str(error) or 'no answer'}")


def _through_sentinel(url: str, options: dict[str, Any], secret: dict[str, str]) -> Redis:
    parts = urlsplit(url)
    user, at, hosts = parts.netloc.rpartition("@")
    sentinels = [(host, int(port)) for host, _, port in (address.rpartition(":") for address in hosts.split(","))]
    given: dict[str, Any] = {**parse_url(f"{parts.scheme.partition('+')[0]}://{user}{at}/?{parts.query}"), **secret}
    given["ssl"] = given.pop("connection_class", None) is not None
    of_sentinels = {key: value for key, value in given.items() if key.startswith("ssl")}
    of_sentinels |= {name: given.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    sentinel = Sentinel(sentinels, sentinel_kwargs={**options, **of_sentinels, "socket_timeout": 1})
    master: Redis = sentinel.master_for(parts.path.strip("/"), **options, **given)
    return master
