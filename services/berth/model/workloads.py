"""The objects that own or select pods."""

from __future__ import annotations

from typing import Literal

from berth.model.counts import count_of
from berth.model.objects import Object
from berth.model.pod import Pod
from berth.model.selectors import Selector


class Service(Object, frozen=True, kw_only=True):
    """Pods without spread rules of their own are spread by the Services that select them."""

    selector: Selector | None = None


class Controller(Object, frozen=True, kw_only=True):
    """Pods without spread rules of their own are also spread by their controller's selector."""

    selector: Selector


class ReplicaSet(Controller, frozen=True):
    pass


class StatefulSet(Controller, frozen=True):
    pass


class ReplicationController(Controller, frozen=True):
    pass


class DaemonSet(Object, frozen=True, kw_only=True):
    template: Pod  # with the tolerations that the DaemonSet controller adds


class DisruptionBudget(Object, frozen=True, kw_only=True):
    selector: Selector
    allowed: int = 0  # status.disruptionsAllowed
    disrupted: tuple[str, ...] = ()  # names of the pods that `allowed` already accounts for
    unhealthy_policy: Literal["IfHealthyBudget", "AlwaysAllow"] = "IfHealthyBudget"
    current_healthy: int = 0
    desired_healthy: int = 0
    stale: bool = False  # status.observedGeneration is behind metadata.generation
    # Files and a standalone berth have pods with no status, which the model shows as Pending. So a budget from a file
    # names those of its bound pods that really are Pending, and the others count as running and Ready.
    pending_pods: tuple[str, ...] | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None

    def needs(self, expected: int) -> int | None:
        """How many of so many pods must be healthy. None if it sets neither number, or was stored without them."""
        if self.max_unavailable is not None:
            return max(0, expected - count_of(self.max_unavailable, expected, round_up=True))
        return None if self.min_available is None else count_of(self.min_available, expected, round_up=True)


class PodGroup(Object, frozen=True, kw_only=True):
    """The size of a gang, from any of the PodGroup kinds."""

    min_members: int
    timeout: float = 0.0  # seconds for which nodes are reserved for it while it waits; 0: the default
    topology_key: str = ""
    basic: bool = False  # no gang: its pods are placed one by one, though in one domain if it has a topology key
    priority: int | None = None  # which its pods must have too
    queue: str = ""  # Volcano's
    preempts: bool = True  # False for `preemptionPolicy: Never`
    unknown_fields: tuple[str, ...] = ()  # as a pod's
    min_per_role: tuple[tuple[str, int], ...] = ()  # `minTaskMember`
    disrupted_together: bool = False  # `disruptionMode`: preemption takes all of its pods or none
    preferred_topology: tuple[str, ...] = ()  # as a pod's


class KueueTopology(Object, frozen=True, kw_only=True):
    levels: tuple[str, ...]  # keys of node labels, the widest first
