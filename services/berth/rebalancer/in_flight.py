"""The evictions that are under way or have just failed. Their workloads are left out of the next plans."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import NamedTuple

from berth.disruption.step import workload_of
from berth.model.pod import Pod
from berth.model.reservation import LIFETIME_SECONDS, Reservation

_LONGEST_WAIT_SECONDS = LIFETIME_SECONDS["rebalance"]


class _Leaving(NamedTuple):
    workload: str
    until: float  # when to stop waiting for the pod to go


class _Backoff(NamedTuple):
    seconds: float
    until: float


class InFlight:
    def __init__(self, plan_seconds: float) -> None:
        self._plan_seconds = plan_seconds
        self._leaving: dict[str, _Leaving] = {}  # by UID
        self._backoffs: dict[str, _Backoff] = {}  # by workload

    def evicting(self, pod: Pod, now: float) -> None:
        self._leaving[pod.uid] = _Leaving(workload_of(pod), now + _LONGEST_WAIT_SECONDS)

    def not_evicted(self, pod: Pod) -> None:
        self._leaving.pop(pod.uid, None)

    def is_leaving(self, pod: Pod) -> bool:
        return pod.uid in self._leaving

    def back_off(self, workload: str, now: float) -> None:
        last = self._backoffs.get(workload)
        seconds = min(2 * (last.seconds if last else self._plan_seconds), _LONGEST_WAIT_SECONDS)
        self._backoffs[workload] = _Backoff(seconds, now + seconds)

    def reset_backoff(self, workload: str) -> None:
        self._backoffs.pop(workload, None)

    def forget_what_is_over(self, existing_uids: Container[str], now: float) -> None:
        self._leaving = {
            uid: leaving for uid, leaving in self._leaving.items() if uid in existing_uids and leaving.until > now
        }
        self._backoffs = {
            workload: backoff
            for workload, backoff in self._backoffs.items()
            if backoff.until + _LONGEST_WAIT_SECONDS > now  # kept a while, so that the next failure doubles it
        }

    def held_workloads(self, reservations: Iterable[Reservation], now: float) -> dict[str, str]:
        """Each with the reason."""
        moving = {workload_of(reservation.pod) for reservation in reservations if reservation.purpose == "rebalance"}
        moving |= {leaving.workload for leaving in self._leaving.values()}
        held = {workload: f"a pod of {workload} is being replaced" for workload in moving}
        for workload, backoff in self._backoffs.items():
            if backoff.until > now:
                held[workload] = f"the last eviction of a pod of {workload} failed"
        return held
