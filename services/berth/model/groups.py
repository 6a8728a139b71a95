"""Node groups: sets of like nodes that can be grown and shrunk."""

from __future__ import annotations

from berth.model.devices import ResourceSlice
from berth.model.node import Node
from berth.model.objects import Object
from berth.model.selectors import Selector
from berth.model.well_known import instance_type_of

# The labels by which providers name a node's pool.
POOL_LABELS = (
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "karpenter.sh/nodepool",
    "kops.k8s.io/instancegroup",
    "doks.digitalocean.com/node-pool",
)
# Cluster API puts these on a node. The second names its MachineSet, which is named after the MachineDeployment.
MACHINE_NAMESPACE, MACHINE_OWNER = "cluster.x-k8s.io/cluster-namespace", "cluster.x-k8s.io/owner-name"
CLUSTER_NAME = "cluster.x-k8s.io/cluster-name"  # an annotation of a node, and a label of a MachineDeployment


class NodeGroup(Object, frozen=True, kw_only=True):
    min_size: int = 0
    max_size: int = 0
    price: float | None = None  # of one node, for an hour
    priority: int = 0
    selector: Selector | None = None  # None for a MachineDeployment
    template: Node | None = None
    slices: tuple[ResourceSlice, ...] = ()  # those of a new node; by default, like a member's
    target_size: int = 0
    failure: str = ""  # why it lately failed to grow
    scalable: bool = True  # False for a MachineDeployment that is not marked for autoscaling
    version: str = ""
    cluster_name: str = ""  # of a MachineDeployment: the cluster that its machines join
    ready_replicas: int = 0  # likewise: how many have joined it
    instances: frozenset[str] | None = None  # its members by `instance_of`, where a provider lists them

    def owns(self, node: Node) -> bool:
        if self.instances is not None:
            return instance_of(node) in self.instances
        if self.selector is not None:
            return self.selector.matches(node.labels)
        owner = node.annotations.get(MACHINE_OWNER, "")
        return node.annotations.get(MACHINE_NAMESPACE) == self.namespace and owner.rpartition("-")[0] == self.name


def instance_of(node: Node) -> str:
    """As a provider lists it. Azure spells one ID in several cases."""
    return (node.provider_id or node.name).lower()


def pool_by_labels(node: Node) -> str:
    """For a node of no NodeGroup: its provider's name for its pool, or else its instance type. It may be empty."""
    return next((node.labels[key] for key in POOL_LABELS if key in node.labels), instance_type_of(node))
