"""Room and other things that are promised to a pod before it runs."""

from __future__ import annotations

from typing import Literal

from berth.model.objects import Object, Value
from berth.model.pod import Pod

Purpose = Literal["preemption", "gang", "scale-up", "rebalance"]

_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


class Reservation(Object, frozen=True, kw_only=True):
    """Room on a node that only `pod` may use, until it expires or a pod of higher priority needs it.

    Its name is the pod's UID, but for a rebalancer's reservation, which is for the pod's *replacement*.
    """

    pod: Pod
    node: str
    purpose: Purpose
    expires: float
    victims: tuple[Pod, ...] = ()  # to be preempted for it

    def is_for(self, pod: Pod) -> bool:
        if self.purpose != "rebalance":
            return pod.uid == self.name
        return pod.owner is not None and _role(pod) == _role(self.pod)


def _role(pod: Pod) -> tuple[object, ...]:
    """What a pod's replacement has in common with it. Where that is true of its siblings too, any of them will do."""
    named = pod.owner is not None and pod.owner.kind == "StatefulSet"
    return (
        pod.namespace,
        pod.owner,
        pod.name if named else "",
        pod.labels.get(_COMPLETION_INDEX),
        [claim for claim in pod.claims if not claim.ephemeral],
        pod.disks,
        pod.shape.node_selector,
        pod.shape.node_terms,  # which is how a DaemonSet names the node
        pod.gang and pod.gang.name,
    )


class Hold(Value, frozen=True):
    """Something besides room that a placement takes, such as a volume. It travels with the assumption to the binder."""

    plugin: str
    key: str
    value: str = ""
