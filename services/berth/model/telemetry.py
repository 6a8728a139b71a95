"""Node metrics, and the policies that act on them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from berth.model.objects import Object, Value

POLICY_LABEL = "telemetry-policy"
MARKER_RESOURCE = "telemetry/scheduling"  # no node offers it: it sent pods to Intel's extender
VIOLATING = "violating"
CPU_IN_USE, MEMORY_IN_USE = "node_cpu_usage", "node_memory_usage"  # in cores and in bytes
STALE_SECONDS = 120.0


class Metric(Object, frozen=True, kw_only=True):
    """One metric's latest value on each node."""

    values: dict[str, float] = {}
    sampled: float = 0.0  # 0: written in a file without a time, so never stale

    def fresh(self, now: float) -> bool:
        return not self.sampled or now - self.sampled <= STALE_SECONDS


class MetricRule(Value, frozen=True):
    metric: str
    operator: Literal["Equals", "LessThan", "GreaterThan"]
    target: float = 0.0
    labels: tuple[str, ...] = ()  # each KEY=VALUE, for the strategy `labeling`

    def value_on(self, node: str, metrics: Mapping[str, Metric], now: float) -> float | None:
        metric = metrics.get(self.metric)
        return metric.values.get(node) if metric and metric.fresh(now) else None

    def met(self, node: str, metrics: Mapping[str, Metric], now: float) -> bool:
        """A missing or stale value meets no rule."""
        return (value := self.value_on(node, metrics, now)) is not None and bool(self.accepts(value))

    def accepts(self, value: Any) -> Any:
        """Of one number, or of a column."""
        if self.operator == "Equals":
            return value == self.target
        return value < self.target if self.operator == "LessThan" else value > self.target


class MetricRules(Value, frozen=True):
    rules: tuple[MetricRule, ...] = ()
    all_of: bool = False

    def met(self, node: str, metrics: Mapping[str, Metric], now: float) -> bool:
        return bool(self.rules) and (all if self.all_of else any)(rule.met(node, metrics, now) for rule in self.rules)


class TelemetryPolicy(Object, frozen=True, kw_only=True):
    """A TASPolicy."""

    dont_schedule: MetricRules = MetricRules()
    schedule_on: MetricRules = MetricRules()
    deschedule: MetricRules = MetricRules()
    labeling: MetricRules = MetricRules()

    @property
    def metrics(self) -> set[str]:
        strategies = self.dont_schedule, self.schedule_on, self.deschedule, self.labeling
        return {rule.metric for strategy in strategies for rule in strategy.rules}
