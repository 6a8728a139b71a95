from __future__ import annotations

import numpy as np

from berth.engine.arrays import MAX_SCORE, Floats, Mask, Scores
from berth.engine.framework.plugin import Cycle, Filter, Score
from berth.engine.framework.verdict import EVERYWHERE, Rejection, Verdict, first_only
from berth.engine.state.cluster import Cluster, Tracker
from berth.engine.state.node_rows import NamedColumn
from berth.model.decision import ClusterEvent
from berth.model.outage import Outage
from berth.model.pod import Pod
from berth.model.selectors import Selector
from berth.model.telemetry import POLICY_LABEL, VIOLATING, Metric, TelemetryPolicy


class TelemetryAware(Filter, Score):
    """Follows the TASPolicy that a pod names: `dontschedule` filters, and `scheduleonmetric` scores."""

    wakes_on = ClusterEvent.OBJECTS | ClusterEvent.TIME  # a metric may go stale
    reads = ("namespace",)
    only_for_labels = (POLICY_LABEL,)

    def need_for(self, outage: Outage, pod: Pod, cluster: Cluster) -> str:
        return "its telemetry policy needs" if outage.kind == "TelemetryPolicy" and POLICY_LABEL in pod.labels else ""

    def filter(self, cycle: Cycle) -> Verdict:
        if POLICY_LABEL not in cycle.pod.labels or not (policy := _policy(cycle)):
            return EVERYWHERE
        rules, rejections = policy.dont_schedule, []
        if met := [rule.accepts(metric_column(cycle, rule.metric)) for rule in rules.rules]:
            forbidden = (np.logical_and if rules.all_of else np.logical_or).reduce(met)
            rejections.append(
                Rejection(forbidden, f"node(s) met the dontschedule rules of TASPolicy {policy.name}", False)
            )
        # Or a pod that was evicted from the node could come straight back.
        labelled = cycle.nodes.selected(Selector.of({policy.name: VIOLATING}))
        rejections.append(Rejection(labelled, f"node(s) were violating TASPolicy {policy.name}", False))
        return Verdict.of(*first_only(rejections))

    def score(self, cycle: Cycle, feasible: Mask) -> Scores | None:
        if POLICY_LABEL not in cycle.pod.labels or not (policy := _policy(cycle)) or not policy.schedule_on.rules:
            return None
        rule = policy.schedule_on.rules[0]
        values = metric_column(cycle, rule.metric)
        liking = {"GreaterThan": values, "LessThan": -values, "Equals": -abs(values - rule.target)}[rule.operator]
        known = feasible & ~np.isnan(values)
        levels, ranks = np.unique(liking[known], return_inverse=True)
        scores = np.zeros(len(feasible), np.uint8)
        scores[known] = (ranks + 1) * MAX_SCORE // max(len(levels), 1)
        return scores


def _policy(cycle: Cycle) -> TelemetryPolicy | None:
    return cycle.cluster.objects(TelemetryPolicy).get(f"{cycle.pod.namespace}/{cycle.pod.labels[POLICY_LABEL]}")


def metric_column(cycle: Cycle, name: str) -> Floats:
    """NaN, which meets no rule, where the value is missing or stale."""
    metric = cycle.cluster.objects(Metric).get(name)
    if metric is None or not metric.fresh(cycle.now):
        return np.full(len(cycle.nodes), np.nan)
    return cycle.cluster.tracker(MetricColumns).by_name[name].column()


class MetricColumns(Tracker):
    kinds = (Metric,)

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.by_name: dict[str, NamedColumn] = {}

    def object_changed(self, old: Metric | None, new: Metric | None) -> None:
        if old:
            del self.by_name[old.key]
        if new:
            self.by_name[new.key] = NamedColumn(self.cluster.nodes, np.nan, new.values)
