"""A filter's answer for all nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from berth.engine.arrays import Mask


class Stage(IntEnum):
    """Only one plugin speaks for a node: the first to reject it, in the earliest stage."""

    POD = 0  # the fault is the pod's, whatever the node
    PRE_FILTER = 1
    FILTER = 2


class Rejection(NamedTuple):
    nodes: Mask
    reason: str
    preemption_helps: bool | Mask = True
    stage: Stage = Stage.FILTER


class Verdict(Struct, frozen=True, gc=False):
    """The nodes that pass. The reasons for the others are worked out only if someone asks."""

    passes: Mask | None  # None: all
    rejections: Callable[[], Iterable[Rejection]]

    @staticmethod
    def everywhere() -> Verdict:
        return EVERYWHERE

    @staticmethod
    def reject(nodes: Mask, reason: str, *, preemption_helps: bool = True) -> Verdict:
        return Verdict.of(Rejection(nodes, reason, preemption_helps))

    @staticmethod
    def allow(nodes: Mask, otherwise: str, *, preemption_helps: bool = True) -> Verdict:
        return Verdict(nodes, lambda: [Rejection(~nodes, otherwise, preemption_helps)])

    @staticmethod
    def refuse_pod(all_nodes: Mask, reason: str) -> Verdict:
        return Verdict.of(Rejection(all_nodes, reason, False, Stage.POD))

    @staticmethod
    def of(*rejections: Rejection) -> Verdict:
        """A node may have several reasons."""
        passes = None
        for rejection in rejections:
            passes = ~rejection.nodes if passes is None else passes & ~rejection.nodes
        return Verdict(passes, lambda: rejections)


EVERYWHERE = Verdict(None, tuple)


def first_only(rejections: Iterable[Rejection]) -> Iterable[Rejection]:
    """Leave each node only its first reason."""
    spoken: Mask | None = None
    for rejection in rejections:
        yield rejection if spoken is None else rejection._replace(nodes=rejection.nodes & ~spoken)
        spoken = rejection.nodes if spoken is None else spoken | rejection.nodes
