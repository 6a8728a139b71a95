"""Where a step is, and since when. `execution` has the diagram."""

from __future__ import annotations

from enum import Enum

from berth.disruption.step import Timeouts


class State(Enum):
    ORDERING = "ordering"
    AWAITING_NODES = "awaiting nodes"
    TAINTING = "tainting"
    RESERVING = "reserving"
    EVICTING = "evicting"
    AWAITING_REPLACEMENTS = "awaiting replacements"
    SETTLING = "settling"
    REMOVING = "removing"
    AWAITING_REMOVAL = "awaiting removal"
    UNDOING = "undoing"
    DONE = "done"
    FAILED = "failed"


ENDED = State.DONE, State.FAILED


class Course:
    def __init__(self, timeouts: Timeouts, now: float) -> None:
        self.timeouts = timeouts
        self.state, self._entered = State.ORDERING, now
        self.failure = ""
        self.not_before = now  # for its next command

    def enter(self, state: State, now: float) -> None:
        self.state, self._entered = state, now

    def abort(self, why: str, now: float) -> None:
        if self.state not in (State.UNDOING, *ENDED):
            self.failure = why
            self.enter(State.UNDOING, now)

    def wait(self, awaited: str, seconds: float, now: float) -> None:
        """Abort once it has been in this state for so long."""
        if now >= self._entered + seconds:
            self.abort(f"after {seconds:g} s, {awaited}", now)

    def back_off(self, now: float) -> None:
        self.not_before = now + self.timeouts.retry

    def retry(self, why: str, seconds: float, now: float) -> None:
        self.back_off(now)
        self.wait(why, seconds, now)
