"""Tells pending pods why they wait, and removes the victims of their preemptions."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable

from berth.binder.chores import Chores
from berth.cluster.events import EventQueue
from berth.cluster.port import ClusterPort, Event
from berth.model.controls import PREEMPTION
from berth.model.pod import Pod
from berth.model.reservation import Reservation
from berth.store.follower import Follower
from berth.telemetry.metrics import PREEMPTION_VICTIMS

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0


class Reporting:
    """Each step compares the pod with what the log says of it, so it can be repeated, or done by another binder."""

    def __init__(
        self,
        follower: Follower,
        cluster: ClusterPort,
        events: EventQueue,
        mine: Callable[[str], bool],
        busy: Callable[[], bool],
    ) -> None:
        self._follower, self._cluster, self._events, self._mine, self._busy = follower, cluster, events, mine, busy
        self.conditions, self.preemptions = Chores(self._write_condition, 8), Chores(self._preempt, 16)
        self._written: dict[str, str] = {}  # the version that each write replaced, until the log shows the next

    def offer(self, uid: str) -> None:
        if self._mine(uid):
            if self._outdated(uid):
                self.conditions.add(uid)
            elif self._victims(uid):
                self.preemptions.add(uid)

    def review(self) -> None:
        replica = self._follower.replica
        self._written = {
            uid: old for uid, old in self._written.items() if uid in replica.pods and replica.pods[uid].version == old
        }
        for uid in replica.refusals:
            self.offer(uid)

    def _outdated(self, uid: str) -> bool:
        replica = self._follower.replica
        if (refusal := replica.refusals.get(uid)) is None:
            return False
        pod = replica.pods[uid]
        return (pod.condition, pod.nominated_node) != ((refusal.reason, refusal.message), refusal.nominated)

    async def _write_condition(self, uid: str) -> None:
        if self._busy() and not self._victims(uid):
            await asyncio.sleep(0.1)  # binds come first
        replica = self._follower.replica
        if not self._outdated(uid) or self._written.get(uid) == replica.pods[uid].version:
            return
        pod, refusal = replica.pods[uid], replica.refusals[uid]
        reply = await self._cluster.report(pod, refusal.reason, refusal.message, refusal.nominated)
        if reply.ok or reply.status in (404, 409):  # either way a newer pod is on its way through the log
            self._written[uid] = pod.version
        else:
            log.warning("cannot write the pod's condition: %s", reply.message, extra={"pod": pod.key, "uid": uid})
            await asyncio.sleep(_RETRY_SECONDS)
        if reply.ok and pod.condition != (refusal.reason, refusal.message):
            self._events.add(Event(pod, "FailedScheduling", "Scheduling", refusal.message, warning=True))

    def _victims(self, uid: str) -> list[Pod]:
        replica = self._follower.replica
        reservation = replica.of(Reservation).get(uid)
        if not (reservation and reservation.victims) or replica.paused(PREEMPTION):
            return []
        return [pod for each in reservation.victims if (pod := replica.pods.get(each.uid)) and not pod.terminating]

    async def _preempt(self, uid: str) -> None:
        """Only once the pod shows its nominated node, which is what holds the room if Redis is lost."""
        replica = self._follower.replica
        if not (victims := self._victims(uid)) or replica.pods[uid].nominated_node != replica.of(Reservation)[uid].node:
            return
        pod = replica.pods[uid]
        PREEMPTION_VICTIMS.observe(len(victims))
        for victim in victims:
            reply = await self._cluster.preempt(victim, pod)
            if reply.ok:
                self._events.add(
                    Event(victim, "Preempted", "Preempting", f"Preempted by pod {pod.uid} on node {pod.nominated_node}")
                )
            elif reply.status != 404:
                log.warning("cannot preempt %s: %s", victim.key, reply.message, extra={"pod": pod.key, "uid": uid})
        await asyncio.sleep(0.2)  # for the log to show it, before anything is tried again
