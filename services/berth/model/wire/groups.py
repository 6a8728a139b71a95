"""NodeGroups, and the Cluster API MachineDeployments that stand for them."""

from __future__ import annotations

import re
from typing import Annotated, Any

from msgspec import Meta, field

from berth.model.devices import ResourceSlice
from berth.model.errors import BadInput
from berth.model.groups import CLUSTER_NAME, NodeGroup
from berth.model.node import Node
from berth.model.quantity import Quantity, amount, amounts
from berth.model.selectors import Selector
from berth.model.strict import convert
from berth.model.wire.base import Parser, Resource, Wire
from berth.model.wire.devices import DeviceJson, SharedCounters, counter_sets
from berth.model.wire.instance_types import DEFAULT_PODS
from berth.model.wire.node import TaintJson
from berth.model.wire.selectors import Name
from berth.model.wire.workloads import Natural, namespace_of

_SIZE = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-{}-size"
_CAPACITY = "capacity.cluster-autoscaler.kubernetes.io/"
_PRICE = "berth.dev/price-per-hour"
_MOST_DEVICES = 128  # in a ResourceSlice


class TemplateSlice(Wire):
    """A ResourceSlice's spec, without its pool and node."""

    unread = ""

    driver: Name
    devices: Annotated[tuple[DeviceJson, ...], Meta(max_length=_MOST_DEVICES)] = ()
    shared_counters: tuple[SharedCounters, ...] = ()

    def resource_slice(self) -> ResourceSlice:
        devices = tuple(device.device(self.driver) for device in self.devices)
        shared = counter_sets(self.shared_counters)
        return ResourceSlice(name="", driver=self.driver, pool="", devices=devices, counter_sets=shared)


class Template(Wire):
    unread = ""

    allocatable: Annotated[dict[str, Quantity], Meta(min_length=1)]
    labels: dict[str, str] = {}
    taints: tuple[TaintJson, ...] = ()
    declared_features: tuple[str, ...] = ()
    resource_slices: Annotated[tuple[TemplateSlice, ...], Meta(max_length=16)] = ()

    def node(self, name: str) -> Node:
        taints = tuple(taint.taint() for taint in self.taints)
        return Node(
            name=name,
            labels=self.labels,
            taints=taints,
            allocatable={"pods": DEFAULT_PODS, **amounts(self.allocatable)},
            declared_features=self.declared_features,
        )


class GroupSpec(Wire):
    unread = ""

    max_size: Natural
    node_selector: Annotated[dict[str, str], Meta(min_length=1)]
    min_size: Natural = 0
    price_per_hour: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    priority: int = 0
    template: Template | None = None


class GroupStatus(Wire):
    unread = ""

    target_size: Natural = 0
    failure: str = ""


class GroupJson(Resource, kw_only=True):
    unread = ""

    spec: GroupSpec
    status: GroupStatus = field(default_factory=GroupStatus)


def _checked(group: NodeGroup, where: str) -> NodeGroup:
    if group.max_size < group.min_size:
        raise BadInput(f"the maximum size, {group.max_size}, is below the minimum, {group.min_size}", where)
    return group


def _slices(template: Template | None, path: str) -> tuple[ResourceSlice, ...]:
    try:
        return tuple(written.resource_slice() for written in template.resource_slices) if template else ()
    except BadInput as error:
        raise error.within(path) from None


def build_node_group(written: GroupJson) -> NodeGroup:
    name, spec, template = written.metadata.name, written.spec, None
    if spec.template:
        spec.template.labels = spec.node_selector | spec.template.labels
        try:
            template = spec.template.node(name)
        except BadInput as error:
            raise error.within("spec.template.allocatable") from None
        if not spec.node_selector.items() <= template.labels.items():
            raise BadInput("a node with these labels would not match spec.nodeSelector", "spec.template.labels")
    group = NodeGroup(
        name=name,
        min_size=spec.min_size,
        max_size=spec.max_size,
        price=spec.price_per_hour,
        priority=spec.priority,
        selector=Selector.of(spec.node_selector),
        template=template,
        slices=_slices(spec.template, "spec.template.resourceSlices"),
        target_size=written.status.target_size,
        failure=written.status.failure,
    )
    return _checked(group, "spec.maxSize")


class MachinesSpec(Wire):
    replicas: Natural = 0
    cluster_name: str = ""


class MachinesStatus(Wire):
    phase: str = ""
    ready_replicas: Natural = 0


class MachineDeploymentJson(Resource):
    spec: MachinesSpec = field(default_factory=MachinesSpec)
    status: MachinesStatus = field(default_factory=MachinesStatus)


def build_machine_deployment(written: MachineDeploymentJson) -> NodeGroup:
    name, annotations = written.metadata.name, written.metadata.annotations or {}

    def number(key: str, pattern: str = "[0-9]{1,9}") -> str:
        if key in annotations and not re.fullmatch(pattern, annotations[key]):
            raise BadInput(f'"{annotations[key]}" is not a number', key)
        return annotations.get(key, "")

    try:
        low, high = number(_SIZE.format("min")), number(_SIZE.format("max"))
        price = number(_PRICE, r"[0-9]+(\.[0-9]+)?")
        described = {
            key.removeprefix(_CAPACITY): value for key, value in annotations.items() if key.startswith(_CAPACITY)
        }
        written_template = _described(described) if {"cpu", "memory"} <= described.keys() else None
        template = written_template.node(name) if written_template else None
    except BadInput as error:
        raise error.within("metadata.annotations") from None
    group = NodeGroup(
        name=name,
        namespace=namespace_of(written),
        min_size=int(low or 0),
        max_size=int(high or low or 0),
        price=float(price) if price else None,
        template=template,
        slices=_slices(written_template, "metadata.annotations"),
        target_size=written.spec.replicas,
        failure="its MachineDeployment has failed" if written.status.phase == "Failed" else "",
        scalable=bool(low and high),
        version=written.metadata.resource_version,
        cluster_name=written.spec.cluster_name or written.metadata.labels.get(CLUSTER_NAME, ""),
        ready_replicas=written.status.ready_replicas,
    )
    return _checked(group, "metadata.annotations")


def _described(capacity: dict[str, str]) -> Template:
    """The node that Cluster Autoscaler's annotations for scaling from zero describe, given without their prefix."""
    names = {"cpu": "cpu", "memory": "memory", "ephemeral-disk": "ephemeral-storage", "maxPods": "pods"}
    if "dra-driver" not in capacity:
        names["gpu-count"] = capacity.get("gpu-type", "nvidia.com/gpu")
    taints = []
    for text in filter(None, capacity.get("taints", "").split(",")):
        pair, _, effect = text.strip().rpartition(":")
        key, _, value = pair.partition("=")
        taints.append({"key": key, "value": value, "effect": effect})
    labels = {}
    for text in filter(None, capacity.get("labels", "").split(",")):
        key, _, value = text.strip().partition("=")
        labels[key] = value
    written: dict[str, Any] = {
        "allocatable": {resource: capacity[key] for key, resource in names.items() if key in capacity},
        "labels": labels,
        "taints": taints,
    }
    if "dra-driver" in capacity:
        count = min(amount("gpu-count", capacity.get("gpu-count", 0)), _MOST_DEVICES)
        devices = [{"name": f"gpu-{index}", "attributes": {"type": {"string": "gpu"}}} for index in range(count)]
        written["resourceSlices"] = [{"driver": capacity["dra-driver"], "devices": devices}]
    return convert(written, Template)


parse_node_group = Parser(GroupJson, build_node_group)
parse_machine_deployment = Parser(MachineDeploymentJson, build_machine_deployment)
