"""A node that has just joined is often not ready, and lacks its devices or labels. Plans count on its template."""

from __future__ import annotations

from msgspec.structs import replace

from berth.model.draining import is_leaving
from berth.model.node import Node
from berth.model.well_known import KUBELET_LABELS

BOOT_SECONDS = 900.0  # for this long after it joined, a node may still be starting


def is_starting(node: Node, template: Node) -> bool:
    tainted = any(taint not in template.taints and taint.is_hard for taint in node.taints)
    lacking = any(amount and not node.allocatable.get(name) for name, amount in template.allocatable.items())
    unlabelled = not template.labels.keys() - KUBELET_LABELS <= node.labels.keys()
    return not (node.cordoned or is_leaving(node)) and (not node.ready or tainted or lacking or unlabelled)


def once_started(node: Node, template: Node) -> Node:
    """The node as it will be. What it says of itself already counts for more than the template."""
    if not is_starting(node, template):
        return node
    allocatable = template.allocatable | {name: amount for name, amount in node.allocatable.items() if amount}
    labels = template.labels | node.labels
    return replace(node, labels=labels, taints=template.taints, allocatable=allocatable, ready=True)
