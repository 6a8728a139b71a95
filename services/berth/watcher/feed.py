"""Lists and watches one resource, for as long as the watcher leads.

    UNREAD ──listed──▶ CURRENT ◀──a watch holds── OUT
      │                 │  ▲  └──fails or hangs──▶ ▲
      │                 ▼  │                       │
      ├──not served──▶ ABSENT ─────────────────────┤
      └──fails or hangs────────────────────────────┘

CURRENT covers a watch that is being reopened, or a list after a 410, so long as that works at once. OUT keeps the
objects that were last read, and ends only when a watch has held: a kind that can be listed but not watched stays out.
ABSENT has no objects, and asks discovery every few seconds.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import NamedTuple, Protocol

from berth.cluster.client import ApiClient, QueryParameters, resource_path
from berth.cluster.discovery import Discovery
from berth.cluster.reading import WatchEvent, pages, watch
from berth.cluster.replies import ApiError, Expired, Reply, RequestOutcome
from berth.model.kinds import SOURCES, ApiResource
from berth.model.objects import Object
from berth.model.outage import Outage
from berth.telemetry.trouble import Trouble
from berth.watcher import lenient_decode
from berth.watcher.statuses.observed import Observed, ObservedObjects, decode_observed

log = logging.getLogger(__name__)

# Any pod's anti-affinity may select any other by its namespace's labels, so no pod can do without those either.
ESSENTIAL = "Namespace", "Node", "Pod"

_FIRST_RETRY_SECONDS = 0.05
_MUST_LIST_AGAIN = 404, 410, 504  # 504: the version is from the future

Compact = Callable[[Object], Object]  # see `Mirror.compact`


@dataclass(frozen=True, kw_only=True)
class Timing:
    """In seconds."""

    watch: int = 20  # the longest that the server is asked to keep a watch open
    overdue: float = 5.0  # a watch that goes on for this much longer is half-open
    holds: float = 0.5  # a watch that has lasted this long works
    optional_patience: float = 3.0  # for an optional kind's list, or for its watch to open
    essential_patience: float = 10.0  # for each page of an essential kind's list, or for its watch to open
    discovery: float = 2.0  # between looks for a CRD
    longest_retry: float = 3.0
    status: float = 0.5  # between looks at which statuses are out of date
    status_counts: float = 5.0  # between writes to one status that change only counts or messages
    status_patience: float = 5.0  # for another scheduler or controller to write to a new PodGroup


class State(Enum):
    UNREAD = auto()
    CURRENT = auto()
    ABSENT = auto()
    OUT = auto()


class Listing(NamedTuple):
    objects: list[Object]
    api_version: str
    version: str  # where a watch goes on from
    observed: list[Observed]  # only where berth writes the status


class Sink(Protocol):
    compact: Compact

    async def replace(self, feed: Feed, objects: list[Object]) -> None: ...

    async def take(self, feed: Feed, events: list[WatchEvent]) -> None: ...

    def outages_changed(self) -> None: ...


async def list_objects(
    api: ApiClient,
    source: ApiResource,
    api_version: str,
    query: QueryParameters | None = None,
    on_page: Callable[[], None] = lambda: None,
    compact: Compact = lambda obj: obj,
) -> Listing:
    """Raises ApiError."""
    objects, observed, version = list[Object](), list[Observed](), ""
    async for page in pages(api, resource_path(api_version, source.plural), query):
        objects += map(compact, filter(None, (lenient_decode.read(source, item) for item in page.items)))
        if source.has_a_status_of_ours:
            observed += filter(None, map(decode_observed, page.items))
        version = page.version
        on_page()
    return Listing(objects, api_version, version, observed)


class Feed:
    def __init__(self, api: ApiClient, discovery: Discovery, source: ApiResource, sink: Sink, timing: Timing) -> None:
        self._api, self._discovery, self._sink, self._timing = api, discovery, sink, timing
        self.source, self.kind = source, SOURCES[source]
        self.essential = self.kind in ESSENTIAL
        self.state = State.UNREAD
        self.outage: Outage | None = None
        self.api_version = source.api_version
        self.observed = ObservedObjects() if source.has_a_status_of_ours else None
        self.lists = 0  # how many have changed the objects
        self._version = ""  # empty if the next step is a list
        self._listed_paths: set[str] = set()
        self._doubted = False
        self._failures = 0  # since a watch last held
        self._fruitless_watches = 0  # in a row: they broke before they had told anything
        self._failed_status: int | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._trouble = Trouble(stops_scheduling=self.essential)

    async def run(self) -> None:
        """Never returns. It raises only what the sink does."""
        try:
            while True:
                await (self._watch() if self._version else self._list())
        finally:
            self._stop_timer()
            self._trouble.clear()

    def doubt(self) -> None:
        """Someone else could not list the resource. When this watch ends, a list shall show whether it is out."""
        self._doubted = True

    def overdue(self) -> None:
        """Stop waiting for an answer, though it may still come."""
        if self.state is not State.OUT:
            waits = (self._api.throttle.wait_for("GET", path) for path in (self._path, *self._listed_paths))
            wait = next(filter(None, waits), None)
            self._go_out(wait.reply.summary if wait else "the API server has not answered yet")

    @property
    def _path(self) -> str:
        return resource_path(self.api_version, self.source.plural)

    async def _list(self) -> None:
        self._doubted = False
        try:
            listing = await self._discovery.read(
                self.source,
                self._list_in,
                absent=self.state is State.ABSENT,
                avoid=self.api_version if self._failures > 1 else "",
            )
        except ApiError as error:
            await self._failed(error, tell=not isinstance(error, Expired))
            return
        self._stop_timer()
        if listing:
            self.api_version, self._version = listing.api_version, listing.version
            if self.state is not State.OUT:
                self.state = State.CURRENT
            await self._replace(listing.objects, listing.observed)
            return
        if self.state is not State.ABSENT:
            await self._replace([], [])
            self._recover(State.ABSENT)
        await asyncio.sleep(self._timing.discovery)

    async def _list_in(self, api_version: str) -> Listing:
        self._listed_paths.add(resource_path(api_version, self.source.plural))
        listing = partial(list_objects, self._api, self.source, api_version, compact=self._sink.compact)
        if self.essential:
            self._expect_answer()
            return await listing(on_page=self._expect_answer)
        # How long the start waits is the sink's to say, since the essential kinds may be keeping this process busy.
        if self.state is not State.UNREAD and self._timer is None:
            self._expect_answer()
        return await listing()

    async def _replace(self, objects: list[Object], observed: list[Observed]) -> None:
        self.lists += 1
        if self.observed:
            self.observed.replace(observed)
        await self._sink.replace(self, objects)

    async def _watch(self) -> None:
        changes = watch(self._api, self._path, self._version, seconds=self._timing.watch, overdue=self._timing.overdue)
        clock, began_from = asyncio.get_running_loop().time, self._version
        self._expect_answer()
        try:
            async with contextlib.aclosing(changes):
                await anext(changes)  # it is open
                opened_at = clock()
                self._set_timer(self._timing.holds, lambda: self._recover(State.CURRENT))
                async for events, reached in changes:
                    self._version = reached
                    if self.observed:
                        self.observed.take(events)
                    await self._sink.take(self, events)
            if clock() < opened_at + self._timing.holds:
                raise ApiError(self._path, Reply(RequestOutcome.UNKNOWN, 0, b"the watch ended at once"), "watch")
            self._fruitless_watches = 0
        except ApiError as error:
            self._fruitless_watches = self._fruitless_watches + 1 if self._version == began_from else 0
            await self._watch_failed(error)
        self._stop_timer()
        if self._doubted:
            self._version = ""

    async def _watch_failed(self, error: ApiError) -> None:
        """Only a second failure in a row is trouble."""
        status, custom, again = error.reply.status, not self.source.built_in, self._failures > 0
        another_version_may_work = custom and (again or status != 0)
        # Watches that open and then tell nothing look healthy, so only a list can show what is so.
        opens_in_vain = not again and self._fruitless_watches > 1
        if status in _MUST_LIST_AGAIN or another_version_may_work or opens_in_vain:
            self._version = ""
        gone = custom and status == 404
        await self._failed(error, tell=again and not (gone or isinstance(error, Expired)))

    async def _failed(self, error: ApiError, *, tell: bool) -> None:
        self._stop_timer()
        if not tell:
            log.debug("trying again: %s", error)
        elif error.reply.status != self._failed_status:  # each new wording would be written to every pod that waits
            self._failed_status = error.reply.status
            self._go_out(error.reply.summary)
        self._failures += 1
        await asyncio.sleep(min(_FIRST_RETRY_SECONDS * 2 ** min(self._failures, 10), self._timing.longest_retry))

    def _go_out(self, why: str) -> None:
        self.state, self.outage = State.OUT, Outage(name=self.source.resource, kind=self.kind, why=why)
        if self.essential:
            self._trouble.report("api_server", self.outage.problem)
        else:
            self._trouble.report(f"unreadable_{self.source.plural}", self.outage.warning)
        self._sink.outages_changed()

    def _recover(self, state: State) -> None:
        self.state, self._failures, self._failed_status = state, 0, None
        if self.outage:
            self.outage = None
            self._trouble.clear()
            self._sink.outages_changed()

    def _expect_answer(self) -> None:
        timing = self._timing
        self._set_timer(timing.essential_patience if self.essential else timing.optional_patience, self.overdue)

    def _set_timer(self, seconds: float, then: Callable[[], None]) -> None:
        self._stop_timer()
        self._timer = asyncio.get_running_loop().call_later(seconds, then)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
