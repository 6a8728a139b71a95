"""Keeps the status of PodGroups and Queues up to date, for as long as this watcher leads.

    the watches ──▶ a copy of what they showed ──plan, in a thread──▶ changes ──▶ the writer

A plan looks at every pod, and the watcher's event loop is on each pod's way to its node. So it is made aside, only when
something has changed, and with pauses that keep it to a small part of the watcher's time. In a cluster with no PodGroup
and no Queue there is none.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Collection, Sequence

from berth.cluster.client import ApiClient
from berth.cluster.work_queue import WorkQueue
from berth.store.leadership import first_to_end
from berth.telemetry.trouble import Trouble
from berth.watcher.feed import Feed, State, Timing
from berth.watcher.mirror import Mirror
from berth.watcher.statuses.observed import Observed
from berth.watcher.statuses.owners import schedulers_of_owner
from berth.watcher.statuses.writer import Changes, StatusWriter

_PAUSE_FOR_EACH_CPU_SECOND = 20
_LOOKUPS_AT_ONCE, _MOST_SLOW_LOOKUPS = 2, 16


class StatusKeeper:
    def __init__(
        self, api: ApiClient, mirror: Mirror, feeds: Sequence[Feed], scheduler_names: Collection[str], timing: Timing
    ) -> None:
        self._api, self._mirror, self._scheduler_names, self._timing = api, mirror, scheduler_names, timing
        self._feeds = feeds
        self._watched = {feed: feed.observed for feed in feeds if feed.observed}
        self._writer = StatusWriter(api, timing)
        self._lookups: WorkQueue[str] = WorkQueue(self._look_up_owner, _LOOKUPS_AT_ONCE, _MOST_SLOW_LOOKUPS)
        self._owners_to_look_up: dict[str, Observed] = {}  # by the PodGroup's UID
        self._schedulers_of_owners: dict[str, frozenset[str]] = {}  # likewise
        self._lookups_ended = 0
        self._trouble = Trouble(stops_scheduling=False)

    async def run(self) -> None:
        """Never returns."""
        try:
            await first_to_end(self._keep_planning(), self._writer.run(), self._lookups.run())
        finally:
            self._trouble.clear()

    async def _keep_planning(self) -> None:
        changes: Changes = {}
        planned_for: object = None
        plan_at = 0.0
        while True:
            await asyncio.sleep(self._timing.status)
            new_uids = self._new_uids()
            inputs = self._changes_so_far(), new_uids
            if inputs != planned_for and time.monotonic() >= plan_at:
                planned_for = inputs
                changes, cpu_seconds = await self._plan(new_uids)
                plan_at = time.monotonic() + _PAUSE_FOR_EACH_CPU_SECOND * cpu_seconds
            self._writer.offer(changes)

    def _changes_so_far(self) -> object:
        """It differs whenever a plan might."""
        watched = [observed.changes for observed in self._watched.values()]
        return self._mirror.flushes, watched, [feed.state for feed in self._feeds], self._lookups_ended

    def _new_uids(self) -> set[str]:
        """Of the objects that another scheduler or controller may not have got to yet."""
        since = time.monotonic() - self._timing.status_patience
        return {uid for objects in self._watched.values() for uid, at in objects.first_seen.items() if at > since}

    async def _plan(self, new_uids: set[str]) -> tuple[Changes, float]:
        """The changes, and the CPU time that they took."""
        uids = {uid for objects in self._watched.values() for uid in objects.by_uid}
        self._writer.keep_only(uids)
        self._schedulers_of_owners = {uid: names for uid, names in self._schedulers_of_owners.items() if uid in uids}
        if not uids or any(feed.essential and feed.state is not State.CURRENT for feed in self._feeds):
            return {}, 0.0
        from berth.engine.state import shares  # most watchers never need the engine's accounts
        from berth.watcher.statuses import planning

        inputs = planning.Inputs(
            observed={
                feed.source: list(objects.by_uid.values())
                for feed, objects in self._watched.items()
                if feed.state is State.CURRENT
            },
            pods=list(self._mirror.known.pods.values()),
            objects=[obj for kind in shares.KINDS for obj in self._mirror.known.of(kind).values()],
            scheduler_names=self._scheduler_names,
            new_uids=new_uids,
            schedulers_of_owners=dict(self._schedulers_of_owners),
            now=time.time(),
        )

        def timed() -> tuple[planning.Plan, float]:
            began = time.thread_time()
            return planning.plan(inputs), time.thread_time() - began

        try:
            plan, cpu_seconds = await asyncio.to_thread(timed)
        except Exception as error:  # statuses are not worth the watcher, which all scheduling needs
            self._trouble.report("statuses", f"cannot work out the statuses of PodGroups and Queues: {error!r}")
            return {}, 0.0
        self._trouble.clear()
        self._owners_to_look_up = {group.metadata.uid: group for group in plan.owners_to_look_up}
        for uid, group in self._owners_to_look_up.items():
            self._lookups.add(uid, group.metadata.namespace)
        return plan.changes, cpu_seconds

    async def _look_up_owner(self, uid: str) -> None:
        if (group := self._owners_to_look_up.pop(uid, None)) and uid not in self._schedulers_of_owners:
            if (names := await schedulers_of_owner(self._api, group)) is None:
                await asyncio.sleep(self._timing.status_patience)  # the next plan asks again
            else:
                self._schedulers_of_owners[uid] = names
            self._lookups_ended += 1
