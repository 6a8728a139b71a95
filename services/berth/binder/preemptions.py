"""Removes the victims that reservations name.

A reservation says who was in the way when it was made. berth must not delete a pod that frees nothing, so each victim
is looked at again just before its delete, and the delete has a precondition for what may happen after that. A victim
that is only assumed is deleted at its assumption's version: a release begins with a fence, which ends that version.
A gang that goes whole has victims on other nodes too. Each is deleted only while it is on the node that it had.

Nobody is removed until the preemptor shows its nominated node, which is what reserves the node if Redis is lost.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from berth.binder.backoff import backoff_seconds, now
from berth.binder.health import Write, WriteHealth
from berth.cluster.events import EventQueue
from berth.cluster.port import ClusterPort, PodEvent
from berth.cluster.work_queue import WorkQueue, workload_of
from berth.model.controls import PREEMPTION
from berth.model.pod import Pod
from berth.model.reservation import Reservation
from berth.store.follower import LogFollower
from berth.store.replica import Replica
from berth.telemetry.metrics import PREEMPTION_VICTIMS

_AT_ONCE = 16
_LOG_SECONDS = 30.0  # for the log to show a delete
_CONFLICTS_BEFORE_TELLING = 4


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
        if victim is None or victim.terminating or victim.finished or _in_one_gang(victim, preemptor):
            continue
        node = reservation.node_of(victim)
        if victim.node_name == node:
            victims[victim.uid] = victim
        elif assumption and assumption.node == node:
            victims[victim.uid] = victim.at_version(assumption.version)
    return victims


class Preemptions:
    def __init__(self, follower: LogFollower, cluster: ClusterPort, events: EventQueue, health: WriteHealth) -> None:
        self._follower, self._cluster, self._events, self._health = follower, cluster, events, health
        self.queue: WorkQueue[_Removal] = WorkQueue(self._remove, _AT_ONCE, most_slow=256)
        self._tries: dict[_Removal, _Tries] = {}

    def offer(self, preemptor_uid: str) -> None:
        victims = removable_victims(self._follower.replica, preemptor_uid)
        if victims and not any(_Removal(preemptor_uid, uid) in self._tries for uid in victims):
            PREEMPTION_VICTIMS.observe(len(victims))
        for victim in victims.values():
            removal = _Removal(preemptor_uid, victim.uid)
            if self._tries.setdefault(removal, _Tries()).retry_at <= now() and removal not in self.queue:
                self.queue.add(removal, victim.namespace, workload_of(victim))

    def review(self) -> None:
        pods = self._follower.replica.pods
        self._tries = {
            removal: tries
            for removal, tries in self._tries.items()
            if removal.victim_uid in pods and removal.preemptor_uid in pods and pods[removal.preemptor_uid].pending
        }

    async def _remove(self, removal: _Removal) -> None:
        replica = self._follower.replica
        victim = removable_victims(replica, removal.preemptor_uid).get(removal.victim_uid)
        if victim is None or not self._follower.current:
            return
        preemptor, tries = replica.pods[removal.preemptor_uid], self._tries.setdefault(removal, _Tries())
        node = preemptor.nominated_node
        reply = await self._cluster.preempt(victim, preemptor)
        self._health.note(Write.PREEMPTIONS, victim, reply)
        if reply.ok:
            said = f"Preempted by pod {preemptor.uid} on node {node}"
            self._events.add(PodEvent(victim, "Preempted", "Preempting", said))
        if reply.ok or reply.status == 404:
            tries.retry_at = now() + _LOG_SECONDS
            return
        tries.failures += 1
        failing_pods = self._health.failing_pods(Write.PREEMPTIONS, victim.namespace)
        tries.retry_at = now() + backoff_seconds(tries.failures, failing_pods)
        if not tries.told and (reply.status != 409 or tries.failures >= _CONFLICTS_BEFORE_TELLING):
            tries.told = True
            said = f"cannot preempt {victim.key} on node {node}: {reply.message}"
            self._events.add(PodEvent(preemptor, "FailedScheduling", "Preempting", said, warning=True))
