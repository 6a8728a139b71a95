"""Queues, in berth's form and in Volcano's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta, field

from berth.model.duration import parse_duration
from berth.model.quantity import Quantity, amounts
from berth.model.queues import FairQueue, VolcanoQueue
from berth.model.wire.base import Parser, Resource, Wire

_VOLCANO_ROOT = "root"  # which Volcano makes by itself, to stand for the whole cluster


class QueueSpec(Wire):
    unread = ""

    weight: Annotated[float, Meta(gt=0, le=1e6)] = 1
    quota: dict[str, Quantity] = {}
    namespaces: tuple[str, ...] = ()
    parent: str = ""
    guaranteed: dict[str, Quantity] = {}
    min_runtime: str | None = None


class QueueJson(Resource):
    unread = "status"

    spec: QueueSpec = field(default_factory=QueueSpec)


def build_queue(written: QueueJson) -> FairQueue:
    spec = written.spec
    min_runtime = None if spec.min_runtime is None else parse_duration(spec.min_runtime, "spec.minRuntime")
    return FairQueue(
        name=written.metadata.name,
        weight=spec.weight,
        quota=amounts(spec.quota, "spec.quota"),
        namespaces=spec.namespaces,
        parent=spec.parent,
        guaranteed=amounts(spec.guaranteed, "spec.guaranteed"),
        min_runtime=min_runtime,
    )


class VolcanoGuarantee(Wire):
    unread = ""

    resource: dict[str, Quantity] = {}


class VolcanoQueueSpec(Wire):
    unread = "type"

    weight: Annotated[int, Meta(ge=0, le=2**31 - 1)] = 1
    capability: dict[str, Quantity] = {}
    guarantee: VolcanoGuarantee = field(default_factory=VolcanoGuarantee)
    deserved: dict[str, Quantity] = {}
    parent: str = ""
    reclaimable: bool = True
    priority: int = 0
    affinity: dict[str, Any] = {}
    extend_clusters: tuple[Any, ...] = ()
    dequeue_strategy: str = ""


class VolcanoQueueStatus(Wire):
    state: str = ""


class VolcanoQueueJson(Resource):
    unread = ""

    spec: VolcanoQueueSpec = field(default_factory=VolcanoQueueSpec)
    status: VolcanoQueueStatus = field(default_factory=VolcanoQueueStatus)


def build_volcano_queue(written: VolcanoQueueJson) -> VolcanoQueue:
    name, spec = written.metadata.name, written.spec
    if name == _VOLCANO_ROOT:  # its guarantees are only the sums that Volcano's scheduler last wrote
        unlimited = ("spec.capability: the root queue limits nothing",) if spec.capability else ()
        return VolcanoQueue(name=name, not_honoured=unlimited)
    guaranteed = amounts(spec.deserved, "spec.deserved")
    for resource, amount in amounts(spec.guarantee.resource, "spec.guarantee.resource").items():
        guaranteed[resource] = max(amount, guaranteed.get(resource, 0))
    return VolcanoQueue(
        name=name,
        weight=spec.weight or 1,
        quota=amounts(spec.capability, "spec.capability"),
        parent="" if spec.parent == _VOLCANO_ROOT else spec.parent,
        guaranteed=guaranteed,
        reclaimable=spec.reclaimable,
        not_honoured=tuple(_not_honoured(written)),
    )


def _not_honoured(written: VolcanoQueueJson) -> Iterator[str]:
    spec = written.spec
    if spec.guarantee.resource:
        yield "spec.guarantee: it is lent while idle and taken back by preemption, not kept free"
    if spec.priority:
        yield "spec.priority: guarantees, the pods' priorities and weights order the queues"
    if spec.affinity:
        yield "spec.affinity: its pods may use any node group"
    if spec.extend_clusters:
        yield "spec.extendClusters: berth schedules one cluster"
    if spec.dequeue_strategy == "fifo":
        yield "spec.dequeueStrategy: a pod that does not fit holds up no other"
    if written.status.state in ("Closed", "Closing"):
        yield f"status.state: it is {written.status.state}, and berth still places its pods"


parse_queue = Parser(QueueJson, build_queue)
parse_volcano_queue = Parser(VolcanoQueueJson, build_volcano_queue)
