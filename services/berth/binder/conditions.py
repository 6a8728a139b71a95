"""Tells pending pods why they wait: by the PodScheduled condition, and by a FailedScheduling event.

A condition is *outdated* while it differs from the pod's refusal in the log. That comparison is all that has to
survive, so another binder can take over at any time. What a binder remembers only spares writes:

- A pod's first condition and a new nominated node are written at once. Rewrites come ever more slowly, and slowest if
  only the numbers in the message have changed. Those get no event.
- The event follows the condition. If the condition is refused, or is not written within seconds, it goes without.
- A pod that waits for the rest of its gang, or for its claim to be made, may be bound at any moment, and a bind
  that crosses a condition has to be sent twice. So its condition waits a moment, and its event some seconds more. It
  then costs four writes at most.
"""

from __future__ import annotations

import asyncio
import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from berth.binder.backoff import LOG_LAG_SECONDS, backoff_seconds, now
from berth.binder.health import Write, WriteHealth
from berth.cluster.events import EventQueue
from berth.cluster.port import ClusterPort, PodEvent
from berth.cluster.replies import Reply
from berth.cluster.work_queue import WorkQueue, workload_of
from berth.model.decision import WAITING_FOR_CLAIM
from berth.model.pod import Pod
from berth.store.changes import Refused
from berth.store.follower import LogFollower

_AT_ONCE = 8
_BRIEF_REASONS = "WaitingForGang", WAITING_FOR_CLAIM
_BRIEF_SECONDS = 1.0
_EVENT_SECONDS = 5.0


@dataclass(slots=True)
class _History:
    """What this binder has done for one pod."""

    first_seen: float
    writes: int = 0
    written_at: float = -math.inf
    failures: int = 0
    retry_at: float = -math.inf
    replaced_version: str | None = None  # the pod has moved on from it
    replaced_at: float = -math.inf
    event_gist: str = ""  # of the last event, or of the condition that the pod had already
    event_at: float = math.inf  # when the next event is due


@functools.lru_cache(maxsize=1024)
def _gist(reason: str, message: str) -> str:
    """Without the numbers, and in an order that does not depend on them."""
    parts = re.split(r"[,.:] ", re.sub(r"\d+", "", message).rstrip("."))
    return f"{reason}: {sorted(part.strip() for part in parts)}"


def _is_outdated(pod: Pod, refusal: Refused) -> bool:
    return pod.condition != (refusal.reason, refusal.message) or pod.nominated_node != refusal.nominated


def _write_at(pod: Pod, refusal: Refused, history: _History) -> float:
    """The earliest time for the next write."""
    if history.replaced_version == pod.version:
        return max(history.retry_at, history.replaced_at + LOG_LAG_SECONDS)
    if pod.nominated_node != refusal.nominated:
        wanted_at = -math.inf
    elif pod.condition is None and refusal.reason in _BRIEF_REASONS:
        wanted_at = history.first_seen + _BRIEF_SECONDS
    elif pod.condition and _gist(*pod.condition) == _gist(refusal.reason, refusal.message):
        wanted_at = history.written_at + min(2.5 * 2.0 ** min(history.writes, 10), 300)
    else:
        wanted_at = history.written_at + min(0.1 * 2.0 ** min(history.writes, 10), 30)
    return max(history.retry_at, wanted_at)


class Conditions:
    def __init__(
        self,
        follower: LogFollower,
        cluster: ClusterPort,
        events: EventQueue,
        health: WriteHealth,
        binds_saturate: Callable[[], bool],
    ) -> None:
        self._follower, self._cluster, self._events, self._health = follower, cluster, events, health
        self._binds_saturate = binds_saturate
        self.queue: WorkQueue[str] = WorkQueue(self._write, _AT_ONCE, most_slow=256)
        self._histories: dict[str, _History] = {}

    def offer(self, uid: str) -> None:
        """For a pod that has a refusal."""
        replica = self._follower.replica
        pod, refusal, history = replica.pods[uid], replica.refusals[uid], self._histories.get(uid)
        if _is_outdated(pod, refusal):
            if history is None:
                history = _History(now(), event_gist=_gist(*pod.condition) if pod.condition else "")
                self._histories[uid] = history
            if history.event_at == math.inf and history.event_gist != _gist(refusal.reason, refusal.message):
                history.event_at = now() + _EVENT_SECONDS
            if uid not in self.queue and _write_at(pod, refusal, history) <= now():
                self.queue.add(uid, pod.namespace, workload_of(pod))
        if history and history.event_at != math.inf and history.event_at <= now():
            self._emit(pod, refusal, history)

    def review(self) -> None:
        pods = self._follower.replica.pods
        for uid in [uid for uid in self._histories if uid not in pods or pods[uid].node_name]:
            del self._histories[uid]

    async def _write(self, uid: str) -> Reply | None:
        refusal = self._follower.replica.refusals.get(uid)
        gives_way = refusal and not refusal.nominated and self._binds_saturate()
        if gives_way:
            await asyncio.sleep(0.1)  # binds come first
        replica = self._follower.replica
        pod, refusal, history = replica.pods.get(uid), replica.refusals.get(uid), self._histories.get(uid)
        if not (pod and refusal and history and _is_outdated(pod, refusal)):
            return None
        reply = await self._cluster.report(pod, refusal.reason, refusal.message, refusal.nominated)
        self._health.note(Write.CONDITIONS, pod, reply)
        if reply.ok:
            history.writes, history.written_at, history.failures = history.writes + 1, now(), 0
            history.replaced_version, history.replaced_at = pod.version, now()
        elif reply.status in (404, 409):
            history.replaced_version, history.replaced_at = pod.version, now()
            return reply
        else:
            history.failures += 1
            failing_pods = self._health.failing_pods(Write.CONDITIONS, pod.namespace)
            history.retry_at = now() + backoff_seconds(history.failures, failing_pods)
        if refusal.reason not in _BRIEF_REASONS:
            self._emit(pod, refusal, history)
        elif reply.ok:
            history.event_at = now() + _EVENT_SECONDS
        return None if gives_way else reply  # the limit must not grow while binds need the server

    def _emit(self, pod: Pod, refusal: Refused, history: _History) -> None:
        history.event_at = math.inf
        gist = _gist(refusal.reason, refusal.message)
        if gist != history.event_gist:
            history.event_gist = gist
            self._events.add(PodEvent(pod, "FailedScheduling", "Scheduling", refusal.message, warning=True))
