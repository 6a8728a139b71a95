"""What the well-known labels of a node say about it."""

from __future__ import annotations

from berth.model.instance_types import CAPACITY_TYPE, INSTANCE_TYPE
from berth.model.node import Node
from berth.model.selectors import ZONE

OS, ARCH, REGION = "kubernetes.io/os", "kubernetes.io/arch", "topology.kubernetes.io/region"

# The kubelet sets these before it registers a node.
KUBELET_LABELS = frozenset({OS, ARCH, "beta.kubernetes.io/os", "beta.kubernetes.io/arch"})

# Deprecated labels that nodes still have, each with its successor.
CURRENT_LABELS = {
    "beta.kubernetes.io/os": OS,
    "beta.kubernetes.io/arch": ARCH,
    "beta.kubernetes.io/instance-type": INSTANCE_TYPE,
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": REGION,
}

# How providers mark a spot node.
SPOT_LABELS = {
    "eks.amazonaws.com/capacityType": "SPOT",
    "cloud.google.com/gke-spot": "true",
    "cloud.google.com/gke-preemptible": "true",
    "kubernetes.azure.com/scalesetpriority": "spot",
    "node.kubernetes.io/lifecycle": "spot",
}

# How a node says that it is no machine, and stands for a service that runs pods.
_VIRTUAL_LABELS = {"type": "virtual-kubelet", "eks.amazonaws.com/compute-type": "fargate"}
_CONTROL_PLANE_ROLES = "node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"


def is_control_plane(node: Node) -> bool:
    return any(role in node.labels for role in _CONTROL_PLANE_ROLES)


def is_virtual(node: Node) -> bool:
    return any(node.labels.get(key) == value for key, value in _VIRTUAL_LABELS.items())


def zone_of(node: Node) -> str:
    return node.labels.get(ZONE) or node.labels.get("failure-domain.beta.kubernetes.io/zone", "")


def instance_type_of(node: Node) -> str:
    return node.labels.get(INSTANCE_TYPE) or node.labels.get("beta.kubernetes.io/instance-type", "")


def capacity_type_of(node: Node) -> str:
    if CAPACITY_TYPE in node.labels:
        return node.labels[CAPACITY_TYPE]
    return "spot" if any(node.labels.get(key) == value for key, value in SPOT_LABELS.items()) else "on-demand"
