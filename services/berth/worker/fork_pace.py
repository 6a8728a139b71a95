"""How often a worker may fork for questions.

What it pays for a fork is the fork itself, and then one fault for each page that it writes. So a busy worker rests
between forks. It saves up a few rests, so that only a client that asks all the time has to wait.
"""

from __future__ import annotations

from collections import deque

_MOST_CHANGES_WHEN_QUIET = 1000  # to pods, in the last whole tick and the present one
_REST_PER_FORK = 150  # times as long as it took. With the faults that follow, it costs about five times as much.
_SAVED_RESTS = 3


class ForkPace:
    def __init__(self) -> None:
        self._changes_at_ticks = deque([0], maxlen=2)
        self._free_at = 0.0

    def tick(self, pod_changes: int) -> None:
        """About once a second, with the number of changes so far."""
        self._changes_at_ticks.append(pod_changes)

    def is_busy(self, pod_changes: int) -> bool:
        return pod_changes - self._changes_at_ticks[0] > _MOST_CHANGES_WHEN_QUIET

    def wait_seconds(self, now: float, pod_changes: int) -> float:
        """One rest at most. Those who wait all go at the same moment, since their forks share the faults."""
        return max(0.0, self._free_at - now) if self.is_busy(pod_changes) else 0.0

    def forked(self, now: float, seconds: float) -> None:
        rest = _REST_PER_FORK * seconds
        with_all_saved = now - (_SAVED_RESTS - 1) * rest
        self._free_at = min(max(self._free_at, with_all_saved), now) + rest
