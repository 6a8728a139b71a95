"""Nodes that the filters may allow, but on which a pod would not start or would not stay."""

from __future__ import annotations

from berth.engine.arrays import Mask
from berth.engine.state.nodes import Nodes
from berth.model.node import Node, Taint

BEING_DELETED, UNREACHABLE, NOT_READY = "being deleted", "unreachable", "not ready"

# The gravest first.
_STATE_BY_TAINT = {
    "ToBeDeletedByClusterAutoscaler": BEING_DELETED,
    "karpenter.sh/disrupted": BEING_DELETED,
    "karpenter.sh/disruption": BEING_DELETED,
    "cloud.google.com/impending-node-termination": BEING_DELETED,
    "node.kubernetes.io/out-of-service": "out of service",
    "node.cloudprovider.kubernetes.io/shutdown": "shut down",
    "node.kubernetes.io/unreachable": UNREACHABLE,
    "node.kubernetes.io/not-ready": NOT_READY,
}
_STARTUP_TAINTS = (
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/uninitialized",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "karpenter.sh/unregistered",
)
_CONDITION_TAINTS = "node.kubernetes.io/", "status-taint.cluster-autoscaler.kubernetes.io/"


def why_dead(node: Node) -> str:
    """Words that follow "the node is", or nothing for a live node."""
    if node.terminating:
        return BEING_DELETED
    if keys := {taint.key for taint in node.taints}:
        for key, state in _STATE_BY_TAINT.items():
            if key in keys:
                return state
    return "" if node.ready else NOT_READY


def why_unavailable(node: Node) -> str:
    """Words that follow "the node is", or nothing if it takes new pods."""
    if state := why_dead(node):
        return state
    if node.cordoned:
        return "cordoned"
    for taint in node.taints:
        # Admission lets every pod that has requests tolerate memory pressure.
        if is_condition_taint(taint) and taint.is_hard and "memory-pressure" not in taint.key:
            return "cordoned" if taint.key.endswith("/unschedulable") else f"tainted {taint.key.rpartition('/')[2]}"
    return ""


def live_nodes(nodes: Nodes) -> Mask:
    return nodes.remember(_live)


def _live(nodes: Nodes) -> Mask:
    return nodes.where(lambda node: not why_dead(node))


def is_startup_taint(taint: Taint) -> bool:
    """Cilium and the CSI drivers each have an `agent-not-ready` of their own."""
    return taint.key.startswith(_STARTUP_TAINTS) or taint.key.endswith("/agent-not-ready")


def is_condition_taint(taint: Taint) -> bool:
    """Whether it says how the node is faring, and not what the node is for. Tolerating it mends nothing."""
    return taint.key in _STATE_BY_TAINT or taint.key.startswith(_CONDITION_TAINTS) or is_startup_taint(taint)
