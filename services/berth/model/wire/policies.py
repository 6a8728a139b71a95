"""Telemetry policies and metrics."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, field

from berth.model.telemetry import Metric, MetricRule, MetricRules, TelemetryPolicy
from berth.model.wire.base import Parser, Resource, Wire, seconds
from berth.model.wire.selectors import Name
from berth.model.wire.workloads import namespace_of


class RuleJson(Wire):
    unread = ""

    metricname: Name
    operator: Literal["Equals", "LessThan", "GreaterThan"]
    target: float = 0
    labels: tuple[Annotated[str, Meta(pattern="^[^=]+=[^=]*$")], ...] = ()


class StrategyJson(Wire):
    unread = "policyName"

    rules: tuple[RuleJson, ...] = ()
    logical_operator: Literal["anyOf", "allOf"] = "anyOf"

    def metric_rules(self) -> MetricRules:
        rules = tuple(MetricRule(rule.metricname, rule.operator, rule.target, rule.labels) for rule in self.rules)
        return MetricRules(rules, self.logical_operator == "allOf")


class PolicySpec(Wire):
    unread = ""

    strategies: dict[Literal["dontschedule", "scheduleonmetric", "deschedule", "labeling"], StrategyJson] = {}


class PolicyJson(Resource):
    spec: PolicySpec = field(default_factory=PolicySpec)


def build_telemetry_policy(written: PolicyJson) -> TelemetryPolicy:
    rules = {str(name): strategy.metric_rules() for name, strategy in written.spec.strategies.items()}
    return TelemetryPolicy(
        name=written.metadata.name,
        namespace=namespace_of(written),
        dont_schedule=rules.get("dontschedule", MetricRules()),
        schedule_on=rules.get("scheduleonmetric", MetricRules()),
        deschedule=rules.get("deschedule", MetricRules()),
        labeling=rules.get("labeling", MetricRules()),
    )


class MetricJson(Resource):
    unread = ""

    values: dict[str, float] = {}
    sampled_at: datetime | None = None


def build_metric(written: MetricJson) -> Metric:
    return Metric(name=written.metadata.name, values=written.values, sampled=seconds(written.sampled_at))


parse_telemetry_policy = Parser(PolicyJson, build_telemetry_policy)
parse_metric = Parser(MetricJson, build_metric)
