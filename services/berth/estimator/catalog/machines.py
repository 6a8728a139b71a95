"""Machines as price lists describe them, and the InstanceTypes that `berth catalog` makes of them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from berth.estimator.catalog.prices import Rates
from berth.model.errors import BadInput
from berth.model.instance_types import INSTANCE_TYPE
from berth.model.node import Node
from berth.model.pod import CPU, MEMORY, PODS
from berth.model.quantity import spell
from berth.model.well_known import ARCH
from berth.model.wire.instance_types import DEFAULT_PODS

MIB = 2**20
EC2 = "karpenter.k8s.aws/instance-"
ARCHITECTURES = {"x86_64": "amd64", "x86-64": "amd64", "x64": "amd64", "aarch64": "arm64", "arm": "arm64"}

_EC2_NAME = re.compile(r"(?P<family>(?P<category>[a-z]+)(?:-[0-9]+tb)?(?P<generation>[0-9]+)[a-z0-9-]*)\.(?P<size>.+)")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?")
_RESERVED_OF_CORES = 60, 10, 5, 5  # millicores of the first four; of each further one, 2.5


@dataclass
class Machine:
    name: str
    labels: dict[str, str] = field(default_factory=dict)
    allocatable: dict[str, int] = field(default_factory=dict)
    capacity: dict[str, int] = field(default_factory=dict)


@dataclass
class Listing:
    """What some files say. A machine's size and its prices may come from different ones."""

    machines: dict[str, Machine] = field(default_factory=dict)
    prices: dict[str, dict[tuple[str, str], float]] = field(default_factory=dict)  # by type, zone and capacity type
    zones: dict[str, set[str]] = field(default_factory=dict)  # by type: where it is sold, if a file says
    warnings: list[str] = field(default_factory=list)

    def add(self, machine: Machine) -> None:
        for key, value in {INSTANCE_TYPE: machine.name, **machine.labels}.items():
            if not _LABEL_VALUE.fullmatch(value):
                raise BadInput(f'"{value}" cannot be the value of the label {key}')
        if self.machines.setdefault(machine.name, machine) != machine:
            raise BadInput(f"{machine.name} is there twice, with different sizes or labels")

    def add_price(self, name: str, zone: str, capacity_type: str, price: float) -> None:
        known = self.prices.setdefault(name, {}).setdefault((zone, capacity_type), price)
        if known != price:
            where = f" in {zone}" if zone else ""
            raise BadInput(f"{name} has two {capacity_type} prices{where}: {known:g} and {price:g}")


def ec2_labels(name: str) -> dict[str, str]:
    """Those that Karpenter reads from a name such as m6a.xlarge. None for a name of another form."""
    parts = _EC2_NAME.fullmatch(name)
    return {EC2 + key: value for key, value in parts.groupdict().items()} if parts else {}


def less_overhead(name: str, labels: dict[str, str], size: dict[str, int]) -> Machine:
    """From a machine's nominal size, by what the hypervisor and the kubelet keep on EKS. Other clouds are close."""
    cores, nominal = size[CPU] // 1000, size[MEMORY] // MIB - (64 if labels.get(ARCH) == "arm64" else 0)
    memory = nominal - math.ceil(nominal * 0.075)
    reserved_cpu = sum(_RESERVED_OF_CORES[:cores]) + int(2.5 * max(cores - 4, 0))
    reserved_memory = 255 + 11 * size.get(PODS, DEFAULT_PODS) + 100  # the last is the eviction threshold
    allocatable = size | {CPU: size[CPU] - reserved_cpu, MEMORY: max(memory - reserved_memory, 0) * MIB}
    return Machine(name, labels, allocatable, {CPU: size[CPU], MEMORY: max(memory, 0) * MIB})


def manifests(listing: Listing, zones: Sequence[str], rates: Rates | None) -> list[dict[str, Any]]:
    """The InstanceTypes, by name. With `zones`, they are sold only there. `rates` price those that have no price."""
    if not listing.machines:
        needed = ": prices need the output of `aws ec2 describe-instance-types` too" if listing.prices else ""
        raise BadInput(f"there is no instance type{needed}")
    if rates is None and not listing.prices.keys() & listing.machines.keys():
        rates = Rates()
    made: dict[str, dict[str, Any]] = {}
    unpriced, unsold, too_small = [], [], []
    for name, machine in sorted(listing.machines.items()):
        if not machine.allocatable[MEMORY]:
            too_small.append(name)
            continue
        prices = listing.prices.get(name, {})
        if not prices:
            unpriced.append(name)
            node = Node(name=name, allocatable=machine.allocatable, capacity=machine.capacity)
            prices = {("", "on-demand"): rates.of(node)} if rates else {}
        if offerings := _offerings(prices, zones, listing.zones.get(name, set()) if listing.zones else None):
            manifest = _manifest(machine, offerings)
            if made.setdefault(manifest["metadata"]["name"], manifest) is not manifest:
                raise BadInput(f"{name} and another type would both be named {manifest['metadata']['name']}")
        elif prices:
            unsold.append(name)
    _note(listing, unpriced, f"have no price, and get one at {rates}" if rates else "have no price, and are left out")
    _note(listing, too_small, "have no memory beyond the overhead for their number of pods, and are left out")
    _note(listing, unsold, "are sold in none of the zones, and are left out")
    _note(
        listing, sorted(listing.prices.keys() - listing.machines.keys()), "have a price but no size, and are left out"
    )
    if not made:
        raise BadInput("no instance type is sold in these zones" if unsold else listing.warnings[-1])
    return list(made.values())


def _offerings(
    prices: dict[tuple[str, str], float], wanted: Iterable[str], sold_in: set[str] | None
) -> list[dict[str, Any]]:
    allowed = set(wanted) or sold_in
    if allowed and sold_in is not None:
        allowed = allowed & sold_in
    # A price for every zone comes first, so that one for a single zone replaces it.
    by_place = {
        (place, capacity_type): price
        for (zone, capacity_type), price in sorted(prices.items())
        for place in ([zone] if allowed is None else allowed & {zone} if zone else allowed)
    }
    return [
        {**({"zone": zone} if zone else {}), "capacityType": capacity_type, "pricePerHour": price}
        for (zone, capacity_type), price in sorted(by_place.items())
    ]


def _manifest(machine: Machine, offerings: list[dict[str, Any]]) -> dict[str, Any]:
    name = machine.name.lower().replace("_", "-")
    spec = {
        "labels": machine.labels | ({INSTANCE_TYPE: machine.name} if name != machine.name else {}),
        "allocatable": {resource: spell(resource, amount) for resource, amount in machine.allocatable.items()},
        "capacity": {resource: spell(resource, amount) for resource, amount in machine.capacity.items()},
        "offerings": offerings,
    }
    given = {key: value for key, value in spec.items() if value}
    return {"apiVersion": "berth.dev/v1", "kind": "InstanceType", "metadata": {"name": name}, "spec": given}


def _note(listing: Listing, names: Sequence[str], what: str) -> None:
    if names:
        listing.warnings.append(f"{len(names)} type(s), such as {names[0]}, {what}")
