"""Karpenter's NodePools, in `karpenter.sh/v1` and `v1beta1`."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from msgspec import Meta, field

from berth.model.cron import firings_after
from berth.model.duration import parse_duration
from berth.model.errors import BadInput
from berth.model.node_pools import NODE_POOL, DisruptionReason, NodeBudget, NodePool
from berth.model.quantity import Quantity, amounts
from berth.model.selectors import Requirement
from berth.model.well_known import CURRENT_LABELS
from berth.model.wire.base import UNKNOWN_FIELDS, Condition, Resource, Wire, kept_annotations
from berth.model.wire.decoding import NotingParser
from berth.model.wire.node import TaintJson
from berth.model.wire.selectors import Name
from berth.model.wire.workloads import Natural


class RequirementJson(Wire):
    unread = ""

    key: Name
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"]
    values: tuple[str, ...] = ()
    min_values: Annotated[int, Meta(ge=1, le=50)] | None = None

    def __post_init__(self) -> None:
        if self.operator == "In" and len(self.values) < (self.min_values or 1):
            raise BadInput(f"the operator In needs at least {self.min_values or 1} value(s) here")
        is_one_number = len(self.values) == 1 and re.fullmatch("[0-9]{1,18}", self.values[0])
        if self.operator in ("Gt", "Lt", "Gte", "Lte") and not is_one_number:
            raise BadInput(f"the operator {self.operator} needs exactly one value, a whole number")

    def requirement(self) -> Requirement:
        key = CURRENT_LABELS.get(self.key, self.key)
        if self.operator == "Gte":
            return Requirement(key, "Gt", (str(int(self.values[0]) - 1),))
        if self.operator == "Lte":
            return Requirement(key, "Lt", (str(int(self.values[0]) + 1),))
        return Requirement(key, self.operator, self.values)


class NodeClassReference(Wire):
    unread = "apiVersion"

    group: str = ""
    kind: str = ""
    name: str = ""


class NodeClaimSpec(Wire):
    # These say when and how fast Karpenter replaces a node, which changes no plan.
    unread = "expireAfter terminationGracePeriod"

    requirements: Annotated[tuple[RequirementJson, ...], Meta(max_length=100)] = ()
    taints: tuple[TaintJson, ...] = ()
    startup_taints: tuple[TaintJson, ...] = ()
    node_class_ref: NodeClassReference = field(default_factory=NodeClassReference)


class NodeClaimMetadata(Wire):
    unread = ""

    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class NodeClaimTemplate(Wire):
    unread = ""

    metadata: NodeClaimMetadata = field(default_factory=NodeClaimMetadata)
    spec: NodeClaimSpec = field(default_factory=NodeClaimSpec)


class BudgetJson(Wire):
    unread = ""

    nodes: str | Natural = "10%"
    reasons: tuple[DisruptionReason, ...] = ()
    schedule: str = ""
    duration: str = ""

    def __post_init__(self) -> None:
        if not re.fullmatch("(100|[0-9]{1,2})%|[0-9]{1,9}", str(self.nodes)):
            raise BadInput(f'nodes: "{self.nodes}" is neither a count nor a percentage')
        if bool(self.schedule) != bool(self.duration):
            raise BadInput("schedule and duration go together")
        if self.schedule:
            firings_after(self.schedule, 0)
            parse_duration(self.duration)

    def budget(self) -> NodeBudget:
        return NodeBudget(str(self.nodes), self.reasons, self.schedule, parse_duration(self.duration or "0"))


class Disruption(Wire):
    unread = "expireAfter"

    consolidation_policy: Literal["WhenEmpty", "WhenEmptyOrUnderutilized", "WhenUnderutilized", "Balanced"] = (
        "WhenEmptyOrUnderutilized"
    )
    consolidate_after: str = "0s"
    budgets: Annotated[tuple[BudgetJson, ...], Meta(max_length=50)] | None = None


class NodePoolSpec(Wire):
    unread = ""

    template: NodeClaimTemplate
    disruption: Disruption = field(default_factory=Disruption)
    limits: dict[str, Quantity] = {}
    weight: Annotated[int, Meta(ge=0, le=100)] = 0
    replicas: Natural | None = None
    unknown_fields: tuple[str, ...] = field(default=(), name=UNKNOWN_FIELDS)


class NodePoolResources(Wire):
    nodes: Quantity = 0


class NodePoolStatus(Wire):
    conditions: tuple[Condition, ...] = ()
    resources: NodePoolResources = field(default_factory=NodePoolResources)


class NodePoolJson(Resource, kw_only=True):
    unread = ""

    spec: NodePoolSpec
    status: NodePoolStatus = field(default_factory=NodePoolStatus)


def build_node_pool(written: NodePoolJson) -> NodePool:
    spec, template, disruption = written.spec, written.spec.template, written.spec.disruption
    node_class = template.spec.node_class_ref
    labels = template.metadata.labels | {NODE_POOL: written.metadata.name}
    if node_class.group and node_class.kind:
        labels[f"{node_class.group}/{node_class.kind.lower()}"] = node_class.name
    min_values: dict[str, int] = {}
    for rule in template.spec.requirements:
        if rule.min_values:
            key = rule.requirement().key
            min_values[key] = max(rule.min_values, min_values.get(key, 0))
    is_old_name = disruption.consolidation_policy == "WhenUnderutilized"
    return NodePool(
        name=written.metadata.name,
        labels=labels,
        annotations=kept_annotations(template.metadata.annotations),
        requirements=tuple(rule.requirement() for rule in template.spec.requirements),
        min_values=min_values,
        taints=tuple(taint.taint() for taint in template.spec.taints),
        startup_taints=tuple(taint.taint() for taint in template.spec.startup_taints),
        weight=spec.weight,
        limits=amounts(spec.limits, "spec.limits"),
        replicas=spec.replicas,
        consolidation_policy="WhenEmptyOrUnderutilized" if is_old_name else disruption.consolidation_policy,
        consolidate_after=_consolidate_after(disruption.consolidate_after),
        budgets=(NodeBudget(),) if disruption.budgets is None else tuple(rule.budget() for rule in disruption.budgets),
        node_class=f"{node_class.kind}/{node_class.name}" if node_class.name else "",
        failure=_failure(written),
        unknown_fields=spec.unknown_fields,
        launched=amounts({"nodes": written.status.resources.nodes}, "status.resources")["nodes"],
    )


def _consolidate_after(text: str) -> float | None:
    return None if text == "Never" else parse_duration(text, "spec.disruption.consolidateAfter")


def _failure(written: NodePoolJson) -> str:
    if written.metadata.deletion_timestamp:
        return "it is being deleted"
    if written.spec.replicas is not None:
        return "it is static: spec.replicas sets its size"
    for condition in written.status.conditions:
        if condition.type == "Ready" and condition.status != "True":
            return f"it is not ready: {condition.message or condition.reason or condition.status}"
    return ""


parse_node_pool = NotingParser(NodePoolJson, build_node_pool)
