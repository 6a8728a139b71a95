"""List and watch. Objects stay raw JSON, so that each is decoded once, by whoever needs it."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import AsyncGenerator, Coroutine, Iterable
from typing import Any, NamedTuple, TypeVar

import msgspec

from berth.cluster.client import ApiClient, QueryParameters
from berth.cluster.replies import ApiError, Reply, RequestOutcome, Status, read_error

T = TypeVar("T")
Work = Coroutine[Any, Any, None]

PAGE_SIZE = 1000  # of pods, that is about 10 MB


class WatchEvent(msgspec.Struct, gc=False):
    type: str  # ADDED, MODIFIED or DELETED
    object: msgspec.Raw


class Page(NamedTuple):
    items: list[msgspec.Raw]
    version: str  # the same on every page of a list


class Changes(NamedTuple):
    events: list[WatchEvent]  # empty if only the version moved on
    version: str  # where to go on from


class _Metadata(msgspec.Struct):
    version: str = msgspec.field(default="", name="resourceVersion")
    more: str = msgspec.field(default="", name="continue")


class _Versioned(msgspec.Struct):
    metadata: _Metadata
    items: list[msgspec.Raw] | None = None


_EVENTS = msgspec.json.Decoder(WatchEvent)


async def pages(
    api: ApiClient, path: str, query: QueryParameters | None = None, size: int = PAGE_SIZE
) -> AsyncGenerator[Page]:
    """A consistent list. Raises Expired if it has to start over, and ApiError for anything else."""
    query = {**(query or {}), "limit": str(size)}
    while True:
        page = decode(path, await api.get(path, query), _Versioned)
        yield Page(page.items or [], page.metadata.version)
        if not page.metadata.more:
            return
        query["continue"] = page.metadata.more


async def list_all(api: ApiClient, path: str, query: QueryParameters | None = None) -> Page:
    whole = [page async for page in pages(api, path, query)]
    return Page([item for page in whole for item in page.items], whole[-1].version)


async def finish_in_time(essential: Iterable[Work], optional: Iterable[Work], patience: float) -> None:
    """Run all at once. Optional work is cancelled if it outlasts the essential work by `patience`.

    In a cluster so large that the essential work takes longer than that, it gets as long again.
    """
    began = time.monotonic()
    awaited, others = list(map(asyncio.create_task, essential)), list(map(asyncio.create_task, optional))
    try:
        await asyncio.gather(*awaited)
        if others:
            done, _ = await asyncio.wait(others, timeout=max(patience, time.monotonic() - began))
            for task in done:
                task.result()
    finally:
        for task in (*awaited, *others):
            task.cancel()
        await asyncio.gather(*awaited, *others, return_exceptions=True)


async def watch(
    api: ApiClient, path: str, version: str, query: QueryParameters | None = None, seconds: int = 20, overdue: float = 5
) -> AsyncGenerator[Changes]:
    """What happens after the version, in batches of whatever has arrived. The first is empty: the watch is open.

    It ends when the server ends the watch, after at most `seconds`: call again with the last version. Raises Expired,
    or ApiError for anything else. Bookmarks are not promised, so only an end that is `overdue` shows a half-open watch.
    """
    lasts = random.randint((2 * seconds + 2) // 3, seconds)  # so that watches do not all end together
    asked = {"watch": "1", "allowWatchBookmarks": "true", "resourceVersion": version, "timeoutSeconds": str(lasts)}
    async with api.stream(path, {**(query or {}), **asked}, seconds=lasts + overdue) as body:
        yield Changes([], version)
        unfinished = b""
        async for chunk in body.iter_any():
            lines, _, unfinished = (unfinished + chunk).rpartition(b"\n")
            try:
                events = _EVENTS.decode_lines(lines)
            except msgspec.DecodeError as error:
                raise _garbled(path, error) from None
            failure = events.pop() if events and events[-1].type == "ERROR" else None
            if events:
                version = decode(path, events[-1].object, _Versioned).metadata.version
                yield Changes([event for event in events if event.type != "BOOKMARK"], version)
            if failure:
                code = decode(path, failure.object, Status).code or 500
                raise read_error(path, Reply.of(code, bytes(failure.object)))


def decode(path: str, body: bytes | msgspec.Raw, into: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=into)
    except msgspec.DecodeError as error:
        raise _garbled(path, error) from None


def _garbled(path: str, error: Exception) -> ApiError:
    return ApiError(path, Reply(RequestOutcome.UNKNOWN, 200, f"not what an API server sends: {error}".encode()))
