"""Sends status changes to the API server: few, fairly, and never on top of a version that berth has not seen.

Each write has the object's version as a precondition, so one from a watcher that has lost its lease, or from a plan
that is out of date, fails. What fails is not kept for another try: the next plan offers it again, if it still holds.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Collection
from dataclasses import dataclass, field

import msgspec
from prometheus_client import Counter

from berth.cluster.client import MERGE_PATCH, WRITE_SECONDS, ApiClient, resource_path
from berth.cluster.discovery import Discovery
from berth.cluster.replies import ApiError
from berth.cluster.work_queue import WorkQueue
from berth.model.kinds import ApiResource
from berth.telemetry.trouble import Trouble
from berth.watcher.feed import Timing
from berth.watcher.statuses.changes import StatusChange, differences, merge_patch
from berth.watcher.statuses.observed import FIELD_MANAGER, Fields, decode_observed

WRITES = Counter("berth_status_writes", "Writes to the status of PodGroups and Queues.", ["resource", "code"])

_AT_ONCE, _REST_SECONDS = 4, 0.1  # so at most 40 writes a second
_MOST_SLOW = 64
_LONGEST_BACKOFF = 64  # in units of `Timing.status`, unless very many fail
_UNDONE_BEFORE_TELLING = 3
_OLD_DEFINITION = "its CustomResourceDefinition has no status subresource: apply the one of this release"

Changes = dict[str, tuple[ApiResource, StatusChange]]  # by UID


def _now() -> float:
    return asyncio.get_running_loop().time()


@dataclass(slots=True)
class _History:
    tried_at: float = -math.inf
    superseded: str = ""  # the version that the last write replaced
    written: Fields = field(default_factory=dict)
    failures: int = 0  # in a row
    undone: int = 0  # writes in a row that did not last
    problem: str = ""


class StatusWriter:
    def __init__(self, api: ApiClient, timing: Timing) -> None:
        self._api, self._timing = api, timing
        self._discovery = Discovery(api, fresh_seconds=timing.discovery)
        self._queue: WorkQueue[str] = WorkQueue(self._write_and_rest, _AT_ONCE, _MOST_SLOW)
        self._changes: Changes = {}
        self._histories: dict[str, _History] = {}
        self._trouble = Trouble(stops_scheduling=False)

    async def run(self) -> None:
        try:
            await self._queue.run()
        finally:
            self._trouble.clear()

    def keep_only(self, uids: Collection[str]) -> None:
        self._histories = {uid: history for uid, history in self._histories.items() if uid in uids}

    def offer(self, changes: Changes) -> None:
        """All that are wanted now. Those that are due are written."""
        self._changes = changes
        problems = [history.problem for uid, history in self._histories.items() if history.problem and uid in changes]
        if problems:
            others = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
            self._trouble.report("statuses", problems[0] + others)
        else:
            self._trouble.clear()
        for uid, (source, change) in changes.items():
            if uid not in self._queue and self._is_due(uid, change, len(problems)):
                self._queue.add(uid, change.observed.metadata.namespace, source.resource)

    def _is_due(self, uid: str, change: StatusChange, troubled_objects: int) -> bool:
        if (history := self._histories.get(uid)) is None:
            return True
        if history.superseded == change.observed.metadata.resource_version:
            return False  # the watch has yet to show the last write
        pause = 0.0 if change.urgent else self._timing.status_counts
        if setbacks := history.failures + history.undone:
            backoff = min(2 ** min(setbacks, 20), max(_LONGEST_BACKOFF, troubled_objects))
            pause = max(pause, backoff * self._timing.status)
        return _now() >= history.tried_at + pause

    async def _write_and_rest(self, uid: str) -> None:
        if uid in self._changes:
            history = self._histories.setdefault(uid, _History())
            await self._write(*self._changes[uid], history)
            history.tried_at = _now()
            await asyncio.sleep(_REST_SECONDS)

    async def _write(self, source: ApiResource, change: StatusChange, history: _History) -> None:
        observed, metadata = change.observed, change.observed.metadata

        def fail(why: str) -> None:
            history.failures += 1
            history.problem = f"cannot write the status of {source.resource} {observed.key}: {why}"

        try:
            has_subresource = await self._discovery.has(observed.api_version, f"{source.plural}/status")
        except ApiError as error:
            return fail(error.reply.summary)
        if not has_subresource and source.kind == "Queue":
            return fail(_OLD_DEFINITION)
        # Volcano's PodGroup has no subresource.
        subresource = "status" if has_subresource else ""
        path = resource_path(observed.api_version, source.plural, metadata.namespace, metadata.name, subresource)
        patch = {
            "metadata": {"resourceVersion": metadata.resource_version},
            "status": merge_patch(observed.status, change.fields),
        }
        reply = await self._api.send(
            "PATCH",
            path,
            msgspec.json.encode(patch),
            query={"fieldManager": FIELD_MANAGER},
            content_type=MERGE_PATCH,
            seconds=WRITE_SECONDS,
        )
        WRITES.labels(source.resource, str(reply.status)).inc()
        if reply.status in (404, 409):  # it has gone or changed, which the watch will show
            history.failures += 1
            return None
        if not reply.ok:
            return fail(reply.summary)
        history.failures, history.problem = 0, ""
        history.undone = history.undone + 1 if differences(observed.status, history.written) else 0
        history.written = change.fields
        if (stored := decode_observed(reply.body)) and stored.metadata.resource_version != metadata.resource_version:
            history.superseded = metadata.resource_version
        if history.undone >= _UNDONE_BEFORE_TELLING:
            why = "something else rewrites it, or its CustomResourceDefinition drops fields"
            history.problem = f"the status of {source.resource} {observed.key} does not last: {why}"
        return None
