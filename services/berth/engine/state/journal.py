"""The latest changes to something, for readers that each catch up when they need to."""

from __future__ import annotations

from typing import Generic, TypeVar

T = TypeVar("T")

_KEPT = 32_768


class Journal(Generic[T]):
    def __init__(self) -> None:
        self.mark = 0  # how many changes there have been
        self._latest: list[T] = []

    def add(self, change: T) -> None:
        self.mark += 1
        self._latest.append(change)
        if len(self._latest) > 2 * _KEPT:
            del self._latest[:_KEPT]

    def since(self, mark: int) -> list[T] | None:
        """None if they are too many to say, or the mark is -1."""
        missed = self.mark - mark
        return self._latest[len(self._latest) - missed :] if missed <= len(self._latest) else None
