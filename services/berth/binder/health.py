"""Says when the binder's writes fail or are slow, and in which namespaces.

A failure counts against its pod until the same write succeeds, the pod no longer needs it, or it has not been tried for
long. A namespace is in trouble once it has had such pods for some seconds. Only a failure that has nothing to do with
the pod can mean that berth cannot schedule at all: a tenant's webhook must not fail the binder's probes.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum
from typing import Any

from berth.binder.backoff import now
from berth.cluster.replies import Reply
from berth.cluster.work_queue import WorkQueue
from berth.model.pod import Pod
from berth.store.follower import LogFollower
from berth.telemetry.trouble import Trouble

_LOOK_SECONDS = 0.5
_GRACE_SECONDS = 2.0  # a write may take, or keep failing, this long without a word
_SLOW_FOR_SECONDS = 5.0  # after the last slow write, so that the report does not come and go with each
_FORGET_SECONDS = 90.0
_NAMESPACES_NAMED = 10


class Write(StrEnum):
    """The values are causes in the metrics."""

    BINDS = "binds"
    EXTENDER_BINDS = "extender_binds"
    CLAIMS = "volume_claims"
    RESOURCE_CLAIMS = "resource_claims"
    CONDITIONS = "conditions"
    PREEMPTIONS = "preemptions"
    EVENTS = "events"


class _Blame(Enum):
    POD = "something about the pod or its namespace, such as a webhook"
    CONNECTION = "the API server cannot be reached, or does not know us"
    RBAC = "we lack the permission, in this namespace and perhaps in all"


@dataclass(slots=True)
class _Failures:
    """Of one kind of write in one namespace."""

    since: float
    blame: _Blame = _Blame.POD
    blamed_since: float = 0.0
    message: str = ""
    latest: float = 0.0
    pods: dict[str, float] = field(default_factory=dict)  # by UID: when it last failed


def _blame(reply: Reply) -> _Blame:
    message = reply.message
    if "admission webhook" in message or "AdmissionPolicy" in message:  # these choose their own status
        return _Blame.POD
    if reply.status in (0, 401, 502, 503):
        return _Blame.CONNECTION
    return _Blame.RBAC if reply.status == 403 and "cannot create resource" in message else _Blame.POD


def _named(namespaces: list[str]) -> str:
    more = len(namespaces) - _NAMESPACES_NAMED
    names = ", ".join(namespaces[:_NAMESPACES_NAMED]) + (f" and {more} more" if more > 0 else "")
    return f"namespace {names}" if len(namespaces) == 1 else f"namespaces {names}"


class WriteHealth:
    def __init__(self, follower: LogFollower) -> None:
        self._follower = follower
        self._failures: dict[Write, dict[str, _Failures]] = {write: {} for write in Write}  # then by namespace
        self._slow_until: dict[Write, dict[str, float]] = {write: {} for write in Write}
        self._bound_at = -math.inf  # kept only while some bind fails
        self._no_binds = Trouble(stops_scheduling=True)
        self._degraded = {write: Trouble(stops_scheduling=False) for write in Write}

    def note(self, write: Write, pod: Pod, reply: Reply) -> None:
        by_namespace = self._failures[write]
        if reply.ok:
            if by_namespace:
                self._note_success(write, pod)
        elif reply.status not in (404, 409):  # which only say that the pod has changed
            time, blame = now(), _blame(reply)
            failures = by_namespace.setdefault(pod.namespace, _Failures(time))
            if blame is not failures.blame:
                failures.blame, failures.blamed_since = blame, time
            failures.message, failures.latest, failures.pods[pod.uid] = reply.message, time, time

    def failing_pods(self, write: Write, namespace: str) -> int:
        failures = self._failures[write].get(namespace)
        return len(failures.pods) if failures else 0

    async def run(self, queues: Mapping[Write, WorkQueue[Any]]) -> None:
        try:
            while True:
                await asyncio.sleep(_LOOK_SECONDS)
                for write, queue in queues.items():
                    for namespace in queue.tenants_slower_than(_GRACE_SECONDS):
                        self._slow_until[write][namespace] = now() + _SLOW_FOR_SECONDS
                for write in Write:
                    self._forget_what_is_over(write)
                    self._report_namespaces(write)
                self._report_whether_any_bind_can_succeed()
        finally:
            for trouble in (self._no_binds, *self._degraded.values()):
                trouble.clear()

    def _note_success(self, write: Write, pod: Pod) -> None:
        if write is Write.BINDS:
            self._bound_at = now()
        if failures := self._failures[write].get(pod.namespace):
            failures.blame = _Blame.POD
            failures.pods.pop(pod.uid, None)
            if write is Write.EVENTS:  # one that failed is not tried again
                failures.pods.clear()

    def _forget_what_is_over(self, write: Write) -> None:
        time = now()
        for namespace, failures in list(self._failures[write].items()):
            failures.pods = {
                uid: failed_at
                for uid, failed_at in failures.pods.items()
                if time - failed_at < _FORGET_SECONDS and self._still_needs(write, uid)
            }
            if not failures.pods:
                del self._failures[write][namespace]
        self._slow_until[write] = {name: until for name, until in self._slow_until[write].items() if until > time}

    def _still_needs(self, write: Write, uid: str) -> bool:
        pod = self._follower.replica.pods.get(uid)
        if pod is None or pod.terminating:
            return False
        return pod.pending or write in (Write.PREEMPTIONS, Write.EVENTS)

    def _report_namespaces(self, write: Write) -> None:
        by_namespace = self._failures[write]
        failing = sorted(name for name, failures in by_namespace.items() if now() - failures.since >= _GRACE_SECONDS)
        slow = sorted(self._slow_until[write].keys() - failing)
        what, parts = write.replace("_", " "), []
        if slow:
            parts.append(f"{what} are slow in {_named(slow)}")
        if failing:
            parts.append(f"{what} fail in {_named(failing)}: {by_namespace[failing[0]].message}")
        if parts:
            self._degraded[write].report(write.value, "; ".join(parts))
        else:
            self._degraded[write].clear()

    def _report_whether_any_bind_can_succeed(self) -> None:
        for failures in self._failures[Write.BINDS].values():
            # A bind in another namespace shows that a missing permission is missing only here.
            evidence_at = failures.latest if failures.blame is _Blame.CONNECTION else failures.blamed_since
            lasted = now() - max(failures.blamed_since, self._bound_at)
            if failures.blame is not _Blame.POD and evidence_at > self._bound_at and lasted >= _GRACE_SECONDS:
                self._no_binds.report(Write.BINDS.value, f"no pod can be bound: {failures.message}")
                return
        self._no_binds.clear()
