"""The moves of a step. A *wave* is as many of them as the budgets allow at once: reserve, evict, await replacements.

A step that removes no node, as the rebalancer's, is one wave, and is done once its pods are evicted.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping

from berth.cluster.replies import RequestOutcome
from berth.disruption.commands import Command, Evict, Observed, Release, Reserve, Result
from berth.disruption.course import Course, State
from berth.disruption.replacements import Replacements
from berth.disruption.step import Group, Move, Step
from berth.model.pod import Pod


class Waves:
    def __init__(self, step: Step, course: Course) -> None:
        self._course, self._drains = course, bool(step.remove)
        self.unmoved: list[Group] = list(step.groups)
        self.has_asked_to_evict = False
        self.evicted: list[Pod] = []
        self.maybe_evicted: list[Pod] = []  # the answer was lost
        self._held_up_since: float | None = None  # by budgets
        self._wave: deque[Group] = deque()  # the groups of it that have not begun
        self._evictions: deque[Evict] = deque()  # what is left of the group that has
        self._reserved: dict[str, Pod] = {}  # by UID: the pods of the wave that certainly have not been evicted
        self._replacements = Replacements((), {})

    @property
    def is_within_a_group(self) -> bool:
        return bool(self._evictions)

    @property
    def wave_is_over(self) -> bool:
        return not self._wave

    def rename_targets(self, real_names: Mapping[str, str]) -> None:
        self.unmoved = [
            [move._replace(target=real_names.get(move.target, move.target)) for move in group] for group in self.unmoved
        ]

    def reserve(self, seen: Observed, now: float) -> Command | None:
        if self._drains:  # a pod that has gone by itself is no reason to stop a drain
            evicted = {pod.uid for pod in self.evicted}
            self.unmoved = [moves for group in self.unmoved if (moves := _still_to_move(group, evicted, seen))]
        if self.unmoved:
            return Reserve(self.unmoved)
        self._course.enter(State.SETTLING if self._drains else State.DONE, now)
        return None

    def evict(self, seen: Observed, now: float) -> Command | None:
        if self._wave and not self._evictions:
            group = self._wave.popleft()
            if len(group) > 1:  # so that a budget or a webhook cannot stop it half way
                self._evictions += (Evict(move, dry_run=True) for move in group)
            self._evictions += (Evict(move) for move in group)
        if self._evictions:
            return self._evictions[0]
        if release := self.release():
            return release
        self._course.enter(State.AWAITING_REPLACEMENTS if self._drains else State.DONE, now)
        return None

    def await_replacements(self, seen: Observed, now: float) -> None:
        if missing := self._replacements.missing(seen.pods):
            self._course.wait(missing, self._course.timeouts.drain, now)
        else:
            self._course.enter(State.RESERVING, now)

    def release(self) -> Release | None:
        return Release(list(self._reserved.values())) if self._reserved else None

    def on_reserved(self, result: Result, seen: Observed, now: float) -> None:
        if not result.ok:
            self._held_up(result, now)
            return
        self._wave = deque(result.wave)
        self._reserved = {move.pod.uid: move.pod for group in result.wave for move in group}
        if self._drains:
            self._replacements = Replacements(list(self._reserved.values()), seen.pods)
        self._course.enter(State.EVICTING, now)

    def on_evicted(self, eviction: Evict, result: Result, now: float) -> None:
        pod = eviction.move.pod
        self._evictions.popleft()
        self.has_asked_to_evict = True
        if not eviction.dry_run and result.outcome in (RequestOutcome.DONE, RequestOutcome.UNKNOWN):
            del self._reserved[pod.uid]
            (self.evicted if result.ok else self.maybe_evicted).append(pod)
            self._replacements.expect(pod)
            self._held_up_since = None
        if not result.ok:
            self._wave.clear()
            if eviction.dry_run:
                self._evictions.clear()
            self._held_up(result._replace(why=f"{pod.key} was not evicted: {result.why}"), now)

    def on_released(self) -> None:
        self._reserved.clear()  # if it failed, the reservations run their time

    def _held_up(self, result: Result, now: float) -> None:
        """A drain waits for budgets. The rebalancer does not, since it plans again soon."""
        course = self._course
        if self._held_up_since is None:
            self._held_up_since = now
        is_overdue = now >= self._held_up_since + course.timeouts.drain
        if result.outcome is RequestOutcome.DEFERRED and self._drains and not is_overdue:
            course.back_off(now)
        else:
            course.failure = course.failure or result.why  # the execution aborts, but not in the middle of a gang


def _still_to_move(group: Group, evicted: set[str], seen: Observed) -> list[Move]:
    """With each pod as it is now."""
    pods = ((move, seen.pods.get(move.pod.uid)) for move in group if move.pod.uid not in evicted)
    return [move._replace(pod=pod) for move, pod in pods if pod and not (pod.terminating or pod.finished)]
