"""What the engine decides for a pod."""

from __future__ import annotations

from enum import IntFlag
from typing import ClassVar

from msgspec import Struct

from berth.model.pod import Allocation, Pod
from berth.model.reservation import Reservation


class ClusterEvent(IntFlag):
    """The changes that are worth another try for a pod that was not placed."""

    NODES = 1  # a node came, went or changed
    DEPARTURES = 2  # a pod left a node, shrank or was relabelled, or a reservation ended
    ARRIVALS = 4  # a pod came to a node
    OBJECTS = 8  # any other object changed
    TIME = 16  # nothing need change: try again after the backoff
    ANYTHING = NODES | DEPARTURES | ARRIVALS | OBJECTS


WAITING_FOR_CLAIM = "WaitingForClaim"  # a reason, through which most pods with a claim template pass for a moment


class Preemption(Struct, frozen=True):
    node: str
    victims: tuple[Pod, ...]


class ScoreRecord(Struct, frozen=True, array_like=True, gc=False):
    """The record of a choice."""

    nodes: int
    feasible: int
    plugins: tuple[str, ...]
    leaders: tuple[tuple[str, tuple[int, ...]], ...]  # the chosen node, then the runners-up, with each plugin's score


class Placed(Struct, frozen=True, gc=False):
    """The pod is assumed on the node."""

    pod: Pod
    node: str
    allocations: tuple[Allocation, ...] = ()
    ends: tuple[str, ...] = ()  # names of the reservations that it used or took
    victims: tuple[Pod, ...] = ()  # only in a plan in which victims leave at once
    score_record: ScoreRecord | None = None
    deallocated: tuple[str, ...] = ()  # like victims: the keys of its claims that were allocated elsewhere
    backfills: bool = False  # its place is reserved for a waiting gang, and stays so


class Unschedulable(Struct, frozen=True, gc=False):
    """No node fits. More nodes might, so autoscalers should hear of it."""

    pod: Pod
    message: str  # in kube-scheduler's words
    wake: ClusterEvent = ClusterEvent.ANYTHING
    reservation: Reservation | None = None  # capacity now held for the pod; delete its victims once it is committed
    ends: tuple[str, ...] = ()
    deallocate: tuple[str, ...] = ()  # keys of claims that only it uses, and that are allocated where it cannot run

    reason: ClassVar[str] = "Unschedulable"


class Waiting(Struct, frozen=True, gc=False):
    """The pod is held for a reason that more nodes would not mend."""

    pod: Pod
    reason: str  # for the PodScheduled condition: SchedulingGated, WaitingForGang, OverQuota, SchedulerError, ...
    message: str
    wake: ClusterEvent = ClusterEvent.ANYTHING
    steady_message: str = ""  # for the condition, in place of a message that changes too often to be written each time


Decision = Placed | Unschedulable | Waiting


class ExtenderResults(Struct, frozen=True):
    """What extenders said about one pod. The engine does no I/O, so the caller asks them first."""

    asked: frozenset[str] | None = None  # the nodes that their filters saw; None if none of them filters
    rejected: dict[str, tuple[str, str]] = {}  # node: (extender, reason)
    unresolvable: frozenset[str] = frozenset()  # rejected nodes on which preemption would not help
    scores: dict[str, dict[str, int]] = {}  # extender: node: weighted score
    victims: dict[str, tuple[str, ...]] | None = None  # the only nodes to preempt on, with the UIDs to evict there
    notes: tuple[str, ...] = ()  # about ignorable extenders that failed


def without_preemption(message: str) -> str:
    """Why a pod fits no node, without the part that says why preemption does not help."""
    return message.partition(" preemption: ")[0]
