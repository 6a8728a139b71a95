"""The catalogue as one NodePool sees it: its node class changes how many pods a type holds, and what its labels are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from berth.estimator.catalog.machines import EC2
from berth.model.instance_types import InstanceType
from berth.model.node_pools import NodeClass, NodePool
from berth.model.pod import CPU, PODS

_AUTO_MODE_CLASS, _AUTO_MODE = "eks.amazonaws.com/nodeclass", "eks.amazonaws.com/instance-"


def as_launched(types: Sequence[InstanceType], node_pool: NodePool, node_class: NodeClass | None) -> list[InstanceType]:
    if _AUTO_MODE_CLASS in node_pool.labels:
        return list(map(_with_auto_mode_labels, types))
    return [_with_pod_limit(instance_type, node_class) if node_class else instance_type for instance_type in types]


def not_honoured(node_pool: NodePool, node_class: NodeClass | None) -> Iterator[str]:
    if node_class and node_class.not_honoured:
        settings = ", ".join(node_class.not_honoured)
        yield f"of {node_pool.node_class}, these count only as far as real nodes show them: {settings}"
    elif node_pool.node_class.partition("/")[0] not in ("", NodeClass.KIND):
        yield f"{node_pool.node_class} is not read, so it counts only as far as real nodes show it"


def _with_auto_mode_labels(instance_type: InstanceType) -> InstanceType:
    """EKS Auto Mode gives a node Karpenter's labels under another prefix."""
    return replace(
        instance_type, labels={key.replace(EC2, _AUTO_MODE): value for key, value in instance_type.labels.items()}
    )


def _with_pod_limit(instance_type: InstanceType, node_class: NodeClass) -> InstanceType:
    pods = instance_type.allocatable.get(PODS, 0) if node_class.max_pods is None else node_class.max_pods
    if node_class.pods_per_core:
        millicores = instance_type.capacity.get(CPU, instance_type.allocatable.get(CPU, 0))
        pods = min(pods, node_class.pods_per_core * -(-millicores // 1000))
    return replace(instance_type, allocatable=instance_type.allocatable | {PODS: pods})
