"""Nodes and namespaces."""

from functools import lru_cache
from typing import Annotated

from msgspec import Meta, field

from berth.model.bulk import intern_text
from berth.model.node import Effect, Node, Taint
from berth.model.objects import Namespace
from berth.model.quantity import Quantity, amounts
from berth.model.wire.base import UNKNOWN_FIELDS, Condition, Parser, Resource, Wire, kept_annotations, seconds
from berth.model.wire.decoding import NotingParser
from berth.model.wire.selectors import Name


class TaintJson(Wire):
    unread = "timeAdded"

    key: Name
    effect: Effect
    value: str = ""

    def taint(self) -> Taint:
        return Taint(self.key, self.effect, self.value)


class NodeSpec(Wire):
    unread = "podCIDR podCIDRs configSource externalID podPreemptionPolicy"

    provider_id: str = field(default="", name="providerID")
    unschedulable: bool = False
    taints: tuple[TaintJson, ...] = ()
    unknown_fields: tuple[str, ...] = field(default=(), name=UNKNOWN_FIELDS)


class Image(Wire):
    names: tuple[str, ...] = ()
    size_bytes: Annotated[int, Meta(ge=-1, le=2**63 - 1)] = 0


class NodeStatus(Wire):
    unread = "phase addresses daemonEndpoints nodeInfo volumesInUse volumesAttached config runtimeHandlers features"

    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[Condition, ...] = ()
    images: tuple[Image, ...] = ()
    declared_features: tuple[str, ...] = ()


class NodeJson(Resource):
    unread = ""

    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


def build_node(written: NodeJson) -> Node:
    metadata, status = written.metadata, written.status
    allocatable_path = "status.allocatable" if status.allocatable else "status.capacity"
    return Node(
        name=metadata.name,
        labels=metadata.labels,
        allocatable=_shared_amounts(allocatable_path, *(status.allocatable or status.capacity).items()),
        taints=tuple(map(TaintJson.taint, written.spec.taints)),
        cordoned=written.spec.unschedulable,
        # Thousands of nodes list the same long names.
        images={intern_text(name): image.size_bytes for image in status.images for name in image.names},
        annotations=kept_annotations(metadata.annotations),
        ready=all(condition.status == "True" for condition in status.conditions if condition.type == "Ready"),
        terminating=metadata.deletion_timestamp is not None,
        created=seconds(metadata.creation_timestamp),
        declared_features=status.declared_features,
        provider_id=written.spec.provider_id,
        unknown_fields=written.spec.unknown_fields,
        capacity=_reserved_in_part(status),
    )


@lru_cache(maxsize=1024)
def _shared_amounts(path: str, *quantities: tuple[str, Quantity]) -> dict[str, int]:
    """Thousands of nodes are of a few sizes."""
    return amounts(dict(quantities), path)


def _reserved_in_part(status: NodeStatus) -> dict[str, int]:
    allocatable = status.allocatable
    if status.capacity == allocatable:
        return {}
    larger = {name: whole for name, whole in status.capacity.items() if allocatable.get(name, whole) != whole}
    return amounts(larger, "status.capacity")


def build_namespace(written: Resource) -> Namespace:
    name = written.metadata.name
    return Namespace(name=name, labels=written.metadata.labels | {"kubernetes.io/metadata.name": name})


parse_node = NotingParser(NodeJson, build_node)
parse_namespace = Parser(Resource, build_namespace)
