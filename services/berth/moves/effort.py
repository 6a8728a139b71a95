"""What bounds a search."""

from __future__ import annotations

import time

_LONGEST_SECONDS = 20.0


class Exhausted(Exception):
    pass


class Effort:
    """Counted in steps, each about one evaluation of a pod, so that the same input gives the same answer.

    The clock only guards against steps that are far slower than usual, as with a slow plugin or extender.
    """

    def __init__(self, steps: float) -> None:
        self._left = steps
        self._left_for_search = steps
        self._deadline = time.monotonic() + _LONGEST_SECONDS

    @property
    def is_spent(self) -> bool:
        return self._left <= 0 or time.monotonic() > self._deadline

    def begin_search(self, steps: float) -> None:
        self._left_for_search = steps

    def spend(self, steps: float = 1) -> None:
        """Raises Exhausted."""
        self._left -= steps
        self._left_for_search -= steps
        if self._left_for_search <= 0 or self.is_spent:
            raise Exhausted
