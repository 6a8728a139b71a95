"""What the engine decides for a pod."""

from __future__ import annotations

from msgspec import Struct

from berth.model.pod import Pod
from berth.model.reservation import Hold, Reservation


class Preemption(Struct, frozen=True):
    node: str
    victims: tuple[Pod, ...]


class Placed(Struct, frozen=True, gc=False):
    """The pod is assumed on the node."""

    pod: Pod
    node: str
    holds: tuple[Hold, ...] = ()
    ends: tuple[str, ...] = ()  # names of the reservations that it used or took


class Unschedulable(Struct, frozen=True):
    """No node fits. More nodes might, so autoscalers should hear of it."""

    pod: Pod
    message: str  # in kube-scheduler's words
    plugins: frozenset[str] = frozenset()  # those that rejected a node, which says what changes should wake the pod
    preemption: Preemption | None = None  # victims to delete, once the reservation is committed
    reservation: Reservation | None = None  # room now held for the pod
    ends: tuple[str, ...] = ()


class Waiting(Struct, frozen=True):
    """The pod is held for a reason that more nodes would not mend."""

    pod: Pod
    reason: str  # for the PodScheduled condition: SchedulingGated, WaitingForGang, OverQuota, SchedulerError, ...
    message: str


Decision = Placed | Unschedulable | Waiting


class Advice(Struct, frozen=True):
    """What extenders said about one pod. The engine does no I/O, so the caller asks them first."""

    rejected: dict[str, tuple[str, str]] = {}  # node: (extender, reason)
    unresolvable: frozenset[str] = frozenset()  # rejected nodes on which preemption would not help
    scores: dict[str, dict[str, int]] = {}  # extender: node: weighted score
