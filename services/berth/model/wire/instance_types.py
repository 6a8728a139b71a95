"""InstanceTypes."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta

from berth.model.errors import BadInput
from berth.model.instance_types import INSTANCE_TYPE, CapacityType, InstanceType, Offering
from berth.model.quantity import Quantity, amounts, spell
from berth.model.wire.base import Parser, Resource, Wire

DEFAULT_PODS = 110  # the kubelet's


class OfferingJson(Wire):
    unread = ""

    price_per_hour: Annotated[float, Meta(ge=0, le=1e9)]
    zone: str = ""
    capacity_type: CapacityType = "on-demand"
    available: bool = True


class InstanceTypeSpec(Wire):
    unread = ""

    allocatable: Annotated[dict[str, Quantity], Meta(min_length=1)]
    capacity: dict[str, Quantity] = {}
    labels: dict[str, str] = {}
    offerings: Annotated[tuple[OfferingJson, ...], Meta(max_length=1000)] = ()


class InstanceTypeJson(Resource, kw_only=True):
    unread = "status"

    spec: InstanceTypeSpec


def build_instance_type(written: InstanceTypeJson) -> InstanceType:
    spec = written.spec
    allocatable = {"pods": DEFAULT_PODS, **amounts(spec.allocatable, "spec.allocatable")}
    capacity = amounts(spec.capacity, "spec.capacity")
    for resource, whole in capacity.items():
        if allocatable.get(resource, 0) > whole:
            raise BadInput(f"it is above the capacity of {spell(resource, whole)}", "spec.allocatable", resource)
    offerings: dict[tuple[str, str], Offering] = {}
    for index, sold in enumerate(spec.offerings):
        if (sold.zone, sold.capacity_type) in offerings:
            raise BadInput(f'{sold.capacity_type} in the zone "{sold.zone}" is there twice', f"spec.offerings[{index}]")
        offering = Offering(sold.price_per_hour, sold.zone, sold.capacity_type, sold.available)
        offerings[sold.zone, sold.capacity_type] = offering
    return InstanceType(
        name=written.metadata.name,
        # The label may differ from the name, which cannot be one such as Standard_D4s_v5.
        labels={INSTANCE_TYPE: written.metadata.name} | spec.labels,
        allocatable=allocatable,
        capacity=capacity,
        offerings=tuple(offerings.values()),
    )


parse_instance_type = Parser(InstanceTypeJson, build_instance_type)
