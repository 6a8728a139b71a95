"""A place that is promised to a pod that cannot use it yet."""

from __future__ import annotations

from collections.abc import Container
from typing import Literal

from berth.model.objects import Object
from berth.model.pod import Allocation, GangKey, Pod

Purpose = Literal["preemption", "gang", "scale-up", "rebalance"]

# How long each lasts. One for a preemption is renewed at each try, for as long as victims are leaving.
LIFETIME_SECONDS: dict[Purpose, float] = {"preemption": 600.0, "gang": 600.0, "scale-up": 900.0, "rebalance": 300.0}

_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


class Reservation(Object, frozen=True, kw_only=True):
    """A place on a node that only one pod may use, until it lapses or a pod of higher priority needs it.

    Its name is the pod's UID, but for a rebalancer's reservation, which is for the pod's *replacement*.
    """

    pod: Pod
    node: str
    purpose: Purpose
    expires: float
    victims: tuple[Pod, ...] = ()  # to be preempted for it
    allocations: tuple[Allocation, ...] = ()
    awaits: tuple[str, ...] = ()  # of a gang's: the UIDs of pods in its way, until one of which ends it yields
    victim_nodes: dict[str, str] = {}  # by UID: the node of each victim that is in a gang or under a quota
    whole_gangs: tuple[GangKey, ...] = ()  # the victims' gangs that lose all their members
    by_moves: bool = False  # it is part of the moves for a pending pod; that pod's has the purpose of a scale-up
    leaving: tuple[Pod, ...] = ()  # those that these moves evict from its node
    preempts: bool = False  # of a gang's: its pod will preempt those of lower priority, so they may backfill
    after_failure: bool = False  # of one for a replacement: the pod was not moved, but is a gang's member that failed

    @classmethod
    def of(
        cls,
        purpose: Purpose,
        pod: Pod,
        node: str,
        now: float,
        *,
        victims: tuple[Pod, ...] = (),
        allocations: tuple[Allocation, ...] = (),
    ) -> Reservation:
        return cls(
            name=replacement_name(pod) if purpose == "rebalance" else pod.uid,
            pod=pod,
            node=node,
            purpose=purpose,
            expires=now + LIFETIME_SECONDS[purpose],
            victims=victims,
            allocations=allocations,
        )

    def is_for(self, pod: Pod) -> bool:
        if self.purpose != "rebalance":
            return pod.uid == self.name
        return pod.owner is not None and _role(pod) == _role(self.pod)

    def node_of(self, victim: Pod) -> str:
        """Where the victim was when it was chosen."""
        return self.victim_nodes.get(victim.uid, self.node)

    def has_lapsed(self, now: float, node_names: Container[str]) -> bool:
        return self.expires <= now or self.node not in node_names


def replacement_name(evicted: Pod) -> str:
    """The name of the reservation for the pod's replacement."""
    return f"for the replacement of {evicted.uid}"


def _role(pod: Pod) -> tuple[object, ...]:
    """What a pod's replacement has in common with it. Where that is true of its siblings too, any of them will do."""
    named = pod.owner is not None and pod.owner.kind == "StatefulSet"
    return (
        pod.gang_key or pod.namespace,
        pod.gang.role if pod.gang else "",
        pod.owner,
        pod.name if named else "",
        pod.labels.get(_COMPLETION_INDEX),
        [claim for claim in pod.claims if not claim.ephemeral],
        pod.disks,
        pod.shape.node_selector,
        pod.shape.node_terms,  # which is how a DaemonSet names the node
    )
