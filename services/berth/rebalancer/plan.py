"""What planning is given, and what comes of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from berth.model.pod import Pod
from berth.moves.replay import AskExtenders
from berth.rebalancer.restraints import Restraints


class PlanInputs(NamedTuple):
    now: float
    finished: Sequence[Pod] = ()
    priorities: Mapping[str, int] = {}  # of the PriorityClasses
    is_ours: Callable[[Pod], bool] = lambda _: True  # whether its replacement will honour a reservation
    move_others: bool = False
    ask_extenders: AskExtenders = lambda _: None
    restraints: Restraints | None = None  # of a running rebalancer
    pending: Sequence[Pod] = ()


class PendingTarget(NamedTuple):
    """A pending pod, and the node that is to be reserved for it."""

    pod: Pod
    node: str


class Move(NamedTuple):
    pod: Pod
    source: str
    target: str  # empty if the pod has finished, or is evicted although no node takes its replacement
    strategy: str
    pending: tuple[PendingTarget, ...] = ()  # those that the moves of its group let run


class Kept(NamedTuple):
    """A pod that a strategy objects to, and that stays on its node, or stays pending."""

    pod: Pod
    why: str


class Plan(NamedTuple):
    moves: list[list[Move]]  # in groups that go together or not at all
    kept: list[Kept]
    warnings: list[str]
