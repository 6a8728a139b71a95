"""Of Karpenter's EC2NodeClass, the parts that bear on what a node holds and where it can be."""

from __future__ import annotations

from typing import Any

from msgspec import field

from berth.model.node_pools import NodeClass
from berth.model.wire.base import Parser, Resource, Wire
from berth.model.wire.workloads import Natural


class KubeletJson(Wire):
    max_pods: Natural | None = None
    pods_per_core: Natural = 0
    kube_reserved: dict[str, Any] = {}
    system_reserved: dict[str, Any] = {}
    eviction_hard: dict[str, Any] = {}


class NodeClassSpec(Wire):
    kubelet: KubeletJson = field(default_factory=KubeletJson)
    block_device_mappings: tuple[Any, ...] = ()
    instance_store_policy: str = ""


class Subnet(Wire):
    zone: str = ""


class NodeClassStatus(Wire):
    subnets: tuple[Subnet, ...] = ()


class NodeClassJson(Resource, kw_only=True):
    spec: NodeClassSpec = field(default_factory=NodeClassSpec)
    status: NodeClassStatus = field(default_factory=NodeClassStatus)


def build_node_class(written: NodeClassJson) -> NodeClass:
    spec, kubelet = written.spec, written.spec.kubelet
    not_honoured = {
        "kubelet.kubeReserved": kubelet.kube_reserved,
        "kubelet.systemReserved": kubelet.system_reserved,
        "kubelet.evictionHard": kubelet.eviction_hard,
        "blockDeviceMappings": spec.block_device_mappings,
        "instanceStorePolicy": spec.instance_store_policy,
    }
    return NodeClass(
        name=written.metadata.name,
        max_pods=kubelet.max_pods,
        pods_per_core=kubelet.pods_per_core,
        zones=tuple(sorted({subnet.zone for subnet in written.status.subnets} - {""})),
        not_honoured=tuple(name for name, value in not_honoured.items() if value),
    )


parse_node_class = Parser(NodeClassJson, build_node_class)
