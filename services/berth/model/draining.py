"""The taints and annotations about taking a node out of service: berth's own, and those of the autoscalers.

What berth writes on such a node is all that a successor needs, to finish or to undo.
"""

from __future__ import annotations

from enum import Enum

from berth.model.node import Node, Taint
from berth.model.pod import Pod

# With this prefix, Cluster Autoscaler leaves the taint out of the template that it makes from a node.
TAINT_KEY = "status-taint.cluster-autoscaler.kubernetes.io/berth-disruption"
# The `--cluster-name` of the berth that set the taint, since several may share a cluster.
OWNER_ANNOTATION = "berth.dev/disrupted-by"

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt", "karpenter.sh/do-not-evict", "karpenter.sh/do-not-consolidate"
_BEING_DRAINED = "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption", TAINT_KEY


class Mark(Enum):
    """The taint's value."""

    DRAINING = "draining"  # the provider has not been asked for anything, so the taint may simply be taken off
    REMOVING = "removing"  # the node is empty, and the provider may have been asked to remove it

    @property
    def taint(self) -> Taint:
        return Taint(TAINT_KEY, "NoSchedule", self.value)


def mark_of(node: Node) -> Mark | None:
    if not node.taints:
        return None
    return next((mark for mark in Mark if mark.taint in node.taints), None)


def is_leaving(node: Node) -> bool:
    """Whether it is being deleted, or an autoscaler or berth has begun to drain it."""
    return node.terminating or any(taint.key in _BEING_DRAINED for taint in node.taints)


def forbids_disruption(obj: Node | Pod) -> str:
    """The annotation by which it does, if it has one, for a message."""
    if not (annotations := obj.annotations):
        return ""
    for key in _DO_NOT_DISRUPT:
        if annotations.get(key, "") not in ("false", ""):  # Karpenter takes a duration as well as "true"
            return key
    if isinstance(obj, Node):
        return _SCALE_DOWN_DISABLED if annotations.get(_SCALE_DOWN_DISABLED) == "true" else ""
    is_unsafe = annotations.get(SAFE_TO_EVICT) == "false" and not obj.belongs_to_its_node
    return f'{SAFE_TO_EVICT}: "false"' if is_unsafe else ""
