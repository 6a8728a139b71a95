"""What stands in for a catalogue or for NodePools when the cluster has none: what its own nodes show."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar, get_args

from berth.estimator.catalog.prices import Prices
from berth.estimator.catalog.zones import Zones
from berth.model.groups import POOL_LABELS
from berth.model.instance_types import CAPACITY_TYPE, INSTANCE_TYPE, CapacityType, InstanceType, Offering
from berth.model.node import Node
from berth.model.node_pools import NodePool
from berth.model.selectors import ZONE, Requirement
from berth.model.well_known import (
    ARCH,
    CURRENT_LABELS,
    OS,
    SPOT_LABELS,
    capacity_type_of,
    instance_type_of,
    is_control_plane,
    zone_of,
)
from berth.questions.node_templates import is_lasting, like_members, machine_of

K = TypeVar("K", bound=Hashable)

# How providers' labels begin that describe the machine, and not the pool that it is in.
_OF_THE_MACHINE = (
    "karpenter.k8s.aws/instance-",
    "eks.amazonaws.com/instance-",
    "karpenter.azure.com/sku-",
    "karpenter.k8s.gcp/instance-",
    "cloud.google.com/machine-family",
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
    "nvidia.com/",
    "feature.node.kubernetes.io/",
)


def describes_the_machine(key: str) -> bool:
    return CURRENT_LABELS.get(key, key) in (INSTANCE_TYPE, ARCH, OS) or key.startswith(_OF_THE_MACHINE)


def grouped(nodes: Iterable[Node], key: Callable[[Node], K]) -> dict[K, list[Node]]:
    groups: dict[K, list[Node]] = {}
    for node in nodes:
        groups.setdefault(key(node), []).append(node)
    return groups


def own_types(nodes: Iterable[Node], prices: Prices, now: float) -> list[InstanceType]:
    """Each is taken to be on offer in every zone, as the capacity types that its nodes have."""
    types = []
    for name, alike in sorted(grouped(nodes, instance_type_of).items()):
        if name:
            node = like_members(name, alike, now).node
            labels = {key: value for key, value in node.labels.items() if describes_the_machine(key)}
            bought_as = set(map(capacity_type_of, alike))
            price = prices.of_template(node, alike)
            offerings = (Offering(price, "", how) for how in get_args(CapacityType) if how in bought_as)
            types.append(
                InstanceType(
                    name=name,
                    labels=labels | {INSTANCE_TYPE: name},
                    allocatable=node.allocatable,
                    capacity=node.capacity,
                    offerings=tuple(offerings),
                )
            )
    return types


def pool_label(node: Node) -> tuple[str, str] | None:
    """The label by which its provider names its pool, or else its instance type. None for a control plane's node."""
    if key := next((key for key in POOL_LABELS if key in node.labels), None):
        return key, node.labels[key]
    if INSTANCE_TYPE in node.labels and not is_control_plane(node):
        return INSTANCE_TYPE, node.labels[INSTANCE_TYPE]
    return None


def implied_node_pools(nodes: Sequence[Node], zones: Zones) -> list[tuple[NodePool, list[Node]]]:
    """For a catalogue without NodePools: each pool of nodes may get any type that is like its own but for its size."""

    def pool_name(node: Node) -> str:
        key, value = pool_label(node) or (INSTANCE_TYPE, "")
        taints = sorted(taint.key.rpartition("/")[2] for taint in node.taints if is_lasting(taint))
        return "-".join(["default", *taints]) if key == INSTANCE_TYPE else value

    workers = [node for node in nodes if not is_control_plane(node)]
    pools = grouped(workers, pool_name) or {"default": []}
    return [(_implied(name, members, zones), members) for name, members in sorted(pools.items())]


def _implied(name: str, members: list[Node], zones: Zones) -> NodePool:
    seen = {
        ARCH: {node.labels.get(ARCH, "") for node in members},
        OS: {node.labels.get(OS, "") for node in members},
        ZONE: set(map(zone_of, members)),
        CAPACITY_TYPE: set(map(capacity_type_of, members)) or {"on-demand"},
    }
    requirements = (Requirement(key, "In", tuple(sorted(values - {""}))) for key, values in seen.items())
    # One template for each type, so that the labels of a single node do not pass for the pool's.
    templates = [like_members(name, alike, 0).node for alike in grouped(members, machine_of).values()]
    first = templates[0] if templates else Node(name=name)
    labels = {
        key: value
        for key, value in first.labels.items()
        if all(node.labels.get(key) == value for node in members)
        and not (describes_the_machine(key) or key in zones.keys or key in SPOT_LABELS or key == CAPACITY_TYPE)
    }
    return NodePool(
        name=name,
        labels=labels,
        taints=tuple(taint for taint in first.taints if all(taint in template.taints for template in templates)),
        requirements=tuple(requirement for requirement in requirements if requirement.values),
        budgets=(),
    )
