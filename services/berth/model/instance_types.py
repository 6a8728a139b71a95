"""Instance types: the machines that a provider sells, where, and for how much."""

from __future__ import annotations

from typing import Literal

from berth.model.objects import Object, Value

CapacityType = Literal["on-demand", "spot", "reserved"]

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
CAPACITY_TYPE = "karpenter.sh/capacity-type"


class Offering(Value, frozen=True):
    price: float  # of one node, for an hour
    zone: str = ""  # empty: in every zone
    capacity_type: CapacityType = "on-demand"
    available: bool = True  # if not, it only prices the nodes that exist


class InstanceType(Object, frozen=True, kw_only=True):
    labels: dict[str, str] = {}
    allocatable: dict[str, int] = {}
    capacity: dict[str, int] = {}  # what a NodePool's limits count; by default, as allocatable
    offerings: tuple[Offering, ...] = ()
