"""Changes to a cluster that can be taken back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol, Self, TypeVar

from berth.model.objects import Object
from berth.model.pod import GangKey

K = TypeVar("K", bound=Object)
Step = tuple[Callable[..., object], tuple[Any, ...]]  # a function and its arguments


class Undoable(Protocol):
    """What a trial needs of a Cluster."""

    revision: int
    gathered_until: Mapping[GangKey | None, float]  # history, which no opposite change undoes; never changed in place
    undo: list[Step] | None

    def objects(self, kind: type[K]) -> Mapping[str, K]: ...


class Trial:
    """Trials nest: what an inner one keeps, the outer one can still take back."""

    def __init__(self, cluster: Undoable) -> None:
        self._cluster = cluster
        self._kept = False

    def __enter__(self) -> Self:
        self._steps: list[Step] = []
        self._revision, self._gathered_until = self._cluster.revision, self._cluster.gathered_until
        self._outer, self._cluster.undo = self._cluster.undo, self._steps
        return self

    def keep(self) -> None:
        self._kept = True

    def replaced(self, kind: type[K]) -> dict[str, K | None]:
        """The objects of the kind that now differ from what they were before the trial, as they were then."""
        before: dict[str, Any] = {}
        for _, arguments in self._steps:
            if arguments[0] is kind:
                before.setdefault(arguments[1], arguments[2])
        return {key: old for key, old in before.items() if old != self._cluster.objects(kind).get(key)}

    def __exit__(self, *_: object) -> None:
        self._cluster.undo = None
        if not self._kept:
            for step, arguments in reversed(self._steps):
                step(*arguments)
            self._cluster.revision, self._cluster.gathered_until = self._revision, self._gathered_until
        elif self._outer is not None:
            self._outer += self._steps
        self._cluster.undo = self._outer
