"""What berth writes on a Node that it takes out of service. It is all that a successor needs, to finish or to undo."""

from __future__ import annotations

from enum import Enum

from msgspec.structs import replace

from berth.model.node import Node, Taint
from berth.model.pod import Pod

# With this prefix, Cluster Autoscaler leaves the taint out of the template that it makes from a node.
TAINT_KEY = "status-taint.cluster-autoscaler.kubernetes.io/berth-disruption"
# The `--cluster-name` of the berth that set the taint, since several may share a cluster.
OWNER_ANNOTATION = "berth.dev/disrupted-by"

_FORBIDDING = (
    ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "true"),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
    ("karpenter.sh/do-not-disrupt", "true"),
    ("karpenter.sh/do-not-evict", "true"),
)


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


def unmarked(node: Node) -> Node:
    return replace(node, taints=tuple(taint for taint in node.taints if taint.key != TAINT_KEY))


def forbids_disruption(obj: Node | Pod) -> str:
    """The annotation by which it does, if it has one."""
    return next((key for key, value in _FORBIDDING if obj.annotations.get(key) == value), "")
