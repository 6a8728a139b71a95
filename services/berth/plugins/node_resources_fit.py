from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from berth.engine.arrays import Floats, Mask, Scores
from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.plugin import Cycle, Filter, Score
from berth.engine.framework.verdict import Rejection, Verdict
from berth.engine.kernels import kernels
from berth.engine.kernels.plain import Rule, Weighed
from berth.engine.kernels.recipe import FilterFormula, ScoreFormula
from berth.engine.state.cluster import Cluster
from berth.engine.state.usage import SCORED_CPU, SCORED_MEMORY
from berth.model.decision import ClusterEvent
from berth.model.errors import BadInput
from berth.model.pod import CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Pod, Requests
from berth.model.strict import Strict
from berth.model.telemetry import MARKER_RESOURCE, POLICY_LABEL, TelemetryPolicy


class Weighted(Strict, frozen=True):
    name: str
    weight: Annotated[int, Meta(ge=0, le=100)] = 1


Resources = Annotated[tuple[Weighted, ...], Meta(max_length=64)]
CPU_AND_MEMORY = Weighted(CPU), Weighted(MEMORY)


class Point(Strict, frozen=True):
    utilization: Annotated[int, Meta(ge=0, le=100)] = 0
    score: Annotated[int, Meta(ge=0, le=10)] = 0


class Curve(Strict, frozen=True):
    shape: Annotated[tuple[Point, ...], Meta(min_length=1)]

    def __post_init__(self) -> None:
        if any(left.utilization >= right.utilization for left, right in pairwise(self.shape)):
            raise BadInput("the points must be in order of rising utilization")

    def by_percent(self) -> bytes:
        """The score at each whole percentage of use."""
        scores = np.full(101, self.shape[0].score * 10.0)
        for left, right in pairwise(self.shape):
            rise, run = (right.score - left.score) * 10, right.utilization - left.utilization
            scores[left.utilization :] = right.score * 10
            scores[left.utilization : right.utilization] = left.score * 10 + np.trunc(rise * np.arange(run) / run)
        return scores.astype(np.uint8).tobytes()


class Strategy(Strict, frozen=True):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"] = "LeastAllocated"
    resources: Resources = CPU_AND_MEMORY
    requested_to_capacity_ratio: Curve | None = None

    def __post_init__(self) -> None:
        if self.type == "RequestedToCapacityRatio" and not self.requested_to_capacity_ratio:
            raise BadInput("this type needs requestedToCapacityRatio.shape")


class FitArgs(Strict, frozen=True):
    ignored_resources: tuple[str, ...] = ()
    ignored_resource_groups: tuple[str, ...] = ()
    scoring_strategy: Strategy = Strategy()


_AS_SCORED = {CPU: SCORED_CPU, MEMORY: SCORED_MEMORY}
_RULES: dict[str, Rule] = {"LeastAllocated": "least", "MostAllocated": "most", "RequestedToCapacityRatio": "curve"}


def weighed(resources: Resources) -> tuple[Weighed, ...]:
    """An extended resource counts only for pods that ask for it, and the number of pods never does."""
    named = [resource for resource in resources or CPU_AND_MEMORY if resource.name != PODS]
    return tuple(
        (resource.name, resource.weight or 1, resource.name in (CPU, MEMORY, EPHEMERAL_STORAGE)) for resource in named
    )


class NodeResourcesFit(Filter, Score):
    """Keeps pods to nodes with enough free, and scores by how full a node would be."""

    Args = FitArgs
    wakes_on = ClusterEvent.DEPARTURES
    reads = "demand", "namespace"
    checks_capacity = True

    def __init__(self, args: FitArgs) -> None:
        super().__init__(args)
        self._ignored, self._groups = frozenset(args.ignored_resources), frozenset(args.ignored_resource_groups)
        self._ignores_some = bool(self._ignored or self._groups)
        self._fits = kernels.RequestColumns("fit")
        strategy, curve = args.scoring_strategy, args.scoring_strategy.requested_to_capacity_ratio
        scored = tuple(
            (_AS_SCORED.get(name, name), weight, always) for name, weight, always in weighed(strategy.resources)
        )
        self._scores = kernels.RequestColumns(_RULES[strategy.type], scored, *([curve.by_percent()] if curve else []))

    def filter(self, cycle: Cycle) -> Verdict:
        pod = cycle.pod
        demand = self._checked(cycle) if self._ignores_some or POLICY_LABEL in pod.labels else pod.demand
        cluster = cycle.cluster
        if cluster.extended_resources.classes and cluster.extended_resources.among(demand):
            return Verdict.of(*_shortages(self, cycle))
        return Verdict(self._fits.get(demand, cluster.usage.ledger), partial(_shortages, self, cycle))

    def score(self, cycle: Cycle, feasible: Mask) -> Scores | None:
        return self._scores.get(cycle.pod.demand, cycle.cluster.usage.ledger)

    def filter_formulas(self, cycle: Cycle) -> list[FilterFormula] | None:
        return None if self._ignores_some or POLICY_LABEL in cycle.pod.labels else [self._fits]

    def score_formulas(self, cycle: Cycle) -> list[ScoreFormula]:
        return [self._scores]

    def labels_in_formulas(self, cluster: Cluster) -> list[str]:
        return [POLICY_LABEL]

    def labels_read(self, pod: Pod, cluster: Cluster) -> list[str]:
        return [POLICY_LABEL]

    def needs(self, cycle: Cycle) -> list[tuple[str, int]]:
        return [(PODS, 1), *self._checked(cycle).requests]

    def requests_checked(self, cycle: Cycle) -> list[tuple[str, int]]:
        from_devices = cycle.cluster.extended_resources.classes
        return [(resource, amount) for resource, amount in self.needs(cycle) if resource not in from_devices]

    def _checked(self, cycle: Cycle) -> Requests:
        """The pod's requests, less what is someone else's to check."""
        pod, policies = cycle.pod, cycle.cluster.objects(TelemetryPolicy)
        has_policy = POLICY_LABEL in pod.labels and f"{pod.namespace}/{pod.labels[POLICY_LABEL]}" in policies
        checked = [
            (resource, amount)
            for resource, amount in pod.demand.requests
            if "/" not in resource or not (self._is_ignored(resource) or (has_policy and resource == MARKER_RESOURCE))
        ]
        return pod.demand if len(checked) == len(pod.demand.requests) else Requests(tuple(checked))

    def _is_ignored(self, resource: str) -> bool:
        group = resource.partition("/")[0]
        return not group.endswith("kubernetes.io") and (resource in self._ignored or group in self._groups)


def _shortages(fit: NodeResourcesFit, cycle: Cycle) -> Iterator[Rejection]:
    for resource, amount in fit.needs(cycle):
        is_short = spare_after(cycle.cluster, resource, amount) < 0
        if resource == PODS:
            yield Rejection(is_short, "Too many pods")
        else:
            yield Rejection(is_short, f"Insufficient {resource}", cycle.cluster.usage.of(resource)[0] >= float(amount))


def spare_after(cluster: Cluster, resource: str, amount: int) -> Floats:
    """What each node would have left. One without a resource that a DeviceClass stands behind gives devices instead."""
    allocatable, used = cluster.usage.of(resource)
    spare = allocatable - (used + float(amount))
    return np.where(allocatable > 0, spare, np.inf) if resource in cluster.extended_resources.classes else spare


def resource_needs(evaluation: Evaluation) -> list[tuple[str, int]]:
    """What a node must have to spare for the evaluated pod, under its profile."""
    fit = next((plugin for plugin in evaluation.profile.filter if isinstance(plugin, NodeResourcesFit)), None)
    return fit.needs(evaluation.cycle) if fit else []
