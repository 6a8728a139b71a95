"""Removes the victims that reservations name.

A reservation says who was in the way when it was made. berth must not delete a pod that frees nothing, so each victim
is looked at again just before its delete, and the delete has a precondition for what may happen after that. A victim
that is only assumed is deleted at its assumption's version: a release begins with a fence, which ends that version.
A gang that goes whole has victims on other nodes too. Each is deleted only while it is on the node that it had, and in
the order that `whole_gangs.py` gives.

Nobody is removed until the preemptor shows its nominated node, which is what reserves the node if Redis is lost.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from berth.binder.backoff import LOG_LAG_SECONDS, backoff_seconds, now
from berth.binder.health import Write, WriteHealth
from berth.binder.whole_gangs import WholeGangs
from berth.cluster.events import EventQueue
from berth.cluster.port import ClusterPort, PodEvent
from berth.cluster.replies import Reply
from berth.cluster.work_queue import WorkQueue, workload_of
from berth.model.controls import PREEMPTION
from berth.model.gang_mark import GangMark
from berth.model.pod import Pod
from berth.model.reservation import Reservation
from berth.store.follower import LogFollower
from berth.store.replica import Replica
from berth.telemetry.metrics import PREEMPTION_VICTIMS

_AT_ONCE = 16
_MARK_SECONDS = 2.0  # for the log to show a mark
_CONFLICTS_BEFORE_TELLING = 4
_BY_ITS_MARK = ""  # in place of a preemptor's UID


class _Removal(NamedTuple):
    preemptor_uid: str
    victim_uid: str


@dataclass(slots=True)
class _Tries:
    failures: int = 0
    retry_at: float = -math.inf
    told: bool = False


def _in_one_gang(pod: Pod, other: Pod) -> bool:
    return pod.gang_key is not None and pod.gang_key == other.gang_key


def removable_victims(replica: Replica, preemptor_uid: str) -> dict[str, Pod]:
    """By UID. One that is only assumed has the version of its assumption."""
    reservation = replica.of(Reservation).get(preemptor_uid)
    if not (reservation and reservation.victims and replica.waits(preemptor_uid)) or replica.paused(PREEMPTION):
        return {}
    preemptor, victims = replica.pods[preemptor_uid], dict[str, Pod]()
    if preemptor.nominated_node != reservation.node:
        return {}
    for named in reservation.victims:
        victim, assumption = replica.pods.get(named.uid), replica.assumptions.get(named.uid)
        if victim is None or not victim.active or _in_one_gang(victim, preemptor):
            continue
        node = reservation.node_of(victim)
        if victim.node_name == node:
            victims[victim.uid] = victim
        elif assumption and assumption.node == node:
            victims[victim.uid] = victim.at_version(assumption.version)
    return victims


class Preemptions:
    def __init__(
        self,
        follower: LogFollower,
        cluster: ClusterPort,
        events: EventQueue,
        health: WriteHealth,
        mine: Callable[[str], bool],
    ) -> None:
        self._follower, self._cluster, self._events, self._health, self._mine = follower, cluster, events, health, mine
        self.queue: WorkQueue[_Removal] = WorkQueue(self._handle, _AT_ONCE, most_slow=256)
        self.gangs = WholeGangs(follower)
        self._tries: dict[_Removal, _Tries] = {}

    def offer(self, preemptor_uid: str) -> None:
        victims = removable_victims(self._follower.replica, preemptor_uid)
        if victims and not any(_Removal(preemptor_uid, uid) in self._tries for uid in victims):
            PREEMPTION_VICTIMS.observe(len(victims))
        for victim in victims.values():
            removal = _Removal(preemptor_uid, victim.uid)
            self._tries.setdefault(removal, _Tries())
            if self._may_delete(victim, preemptor_uid) or self.gangs.mark_needed(victim, preemptor_uid):
                self._add(removal, victim)

    def review(self) -> None:
        pods = self._follower.replica.pods
        self._tries = {removal: tries for removal, tries in self._tries.items() if self._is_open(removal)}
        self.gangs.review()
        for uid in filter(self._mine, self.gangs.marked):
            if self.gangs.is_doomed(pods[uid]) or self.gangs.is_reprieved(pods[uid]):
                self._add(_Removal(_BY_ITS_MARK, uid), pods[uid])

    def _is_open(self, removal: _Removal) -> bool:
        if removal.preemptor_uid == _BY_ITS_MARK:
            return removal.victim_uid in self.gangs.marked
        pods = self._follower.replica.pods
        return removal.victim_uid in pods and removal.preemptor_uid in pods and pods[removal.preemptor_uid].pending

    def _add(self, removal: _Removal, victim: Pod) -> None:
        if self._tries.setdefault(removal, _Tries()).retry_at <= now() and removal not in self.queue:
            self.queue.add(removal, victim.namespace, workload_of(victim))

    def _may_delete(self, victim: Pod, preemptor_uid: str) -> bool:
        nomination = self._follower.replica.of(Reservation)[preemptor_uid]
        return victim.gang_key not in nomination.whole_gangs or self.gangs.is_next(victim)

    async def _handle(self, removal: _Removal) -> Reply | None:
        if not self._follower.current:
            return None
        tries = self._tries.setdefault(removal, _Tries())
        if removal.preemptor_uid == _BY_ITS_MARK:
            await self._follow_mark(removal.victim_uid, tries)
            return None
        return await self._follow_nomination(removal, tries)

    async def _follow_nomination(self, removal: _Removal, tries: _Tries) -> Reply | None:
        replica, preemptor_uid = self._follower.replica, removal.preemptor_uid
        if (victim := removable_victims(replica, preemptor_uid).get(removal.victim_uid)) is None:
            return None
        if self._may_delete(victim, preemptor_uid):
            return await self._delete(victim, replica.pods[preemptor_uid], tries)
        if mark := self.gangs.mark_needed(victim, preemptor_uid):
            preemptor = replica.pods[preemptor_uid]
            self._note(await self._cluster.mark(victim, mark), victim, preemptor, tries, _MARK_SECONDS)
        return None

    async def _follow_mark(self, uid: str, tries: _Tries) -> None:
        replica = self._follower.replica
        if not ((member := replica.pods.get(uid)) and (mark := GangMark.of(member))):
            return
        if self.gangs.is_reprieved(member):
            self._note(await self._cluster.mark(member, None), member, None, tries, _MARK_SECONDS)
        elif self.gangs.is_doomed(member) and not replica.paused(PREEMPTION):
            await self._delete(member, replica.pods.get(mark.preemptor), tries)

    async def _delete(self, victim: Pod, preemptor: Pod | None, tries: _Tries) -> Reply:
        reply = await self._cluster.preempt(victim, preemptor)
        if reply.ok:
            how = f"by pod {preemptor.uid}{_on_node(preemptor)}" if preemptor else "with the rest of its gang"
            self._events.add(PodEvent(victim, "Preempted", "Preempting", f"Preempted {how}"))
        self._note(reply, victim, preemptor, tries, LOG_LAG_SECONDS)
        return reply

    def _note(self, reply: Reply, victim: Pod, preemptor: Pod | None, tries: _Tries, seconds_to_show: float) -> None:
        self._health.note(Write.PREEMPTIONS, victim, reply)
        if reply.ok or reply.status == 404:
            tries.retry_at = now() + seconds_to_show
            return
        tries.failures += 1
        failing_pods = self._health.failing_pods(Write.PREEMPTIONS, victim.namespace)
        tries.retry_at = now() + backoff_seconds(tries.failures, failing_pods)
        is_lasting = reply.status != 409 or tries.failures >= _CONFLICTS_BEFORE_TELLING
        if preemptor and preemptor.pending and is_lasting and not tries.told:
            tries.told = True
            said = f"cannot preempt {victim.key}{_on_node(preemptor)}: {reply.message}"
            self._events.add(PodEvent(preemptor, "FailedScheduling", "Preempting", said, warning=True))


def _on_node(preemptor: Pod) -> str:
    node = preemptor.node_name or preemptor.nominated_node
    return f" on node {node}" if node else ""
