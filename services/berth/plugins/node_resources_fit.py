from __future__ import annotations

from array import array
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from berth.engine.arrays import MAX_SCORE, Asks, Floats, Mask, Scores
from berth.engine.judgement import Judgement
from berth.engine.kernels import kernels
from berth.engine.plain_kernels import with_pod
from berth.engine.plugin import Cycle, Filter, Score
from berth.engine.usage import SCORED_CPU, SCORED_MEMORY, DemandColumns, Usage
from berth.engine.verdict import Rejection, Verdict
from berth.model.decision import Wake
from berth.model.errors import BadInput
from berth.model.pod import CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Demand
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

    def by_percent(self) -> Floats:
        """The score at each whole percentage of use."""
        scores = np.full(101, self.shape[0].score * 10.0)
        for left, right in pairwise(self.shape):
            rise, run = (right.score - left.score) * 10, right.utilization - left.utilization
            scores[left.utilization :] = right.score * 10
            scores[left.utilization : right.utilization] = left.score * 10 + np.trunc(rise * np.arange(run) / run)
        return scores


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


def is_scored(resource: str, demand: Demand) -> bool:
    """An extended resource counts only for pods that ask for it."""
    return resource in (CPU, MEMORY, EPHEMERAL_STORAGE) or demand.of(resource) > 0


class NodeResourcesFit(Filter, Score):
    """Keeps pods to nodes with room, and scores by how full a node would be."""

    Args = FitArgs
    wakes_on = Wake.DEPARTURES

    def __init__(self, args: FitArgs) -> None:
        super().__init__(args)
        self._ignored, self._groups = frozenset(args.ignored_resources), frozenset(args.ignored_resource_groups)
        self._fits = DemandColumns(np.bool_, kernels.fit, self._fit_asks)
        strategy, curve = args.scoring_strategy, args.scoring_strategy.requested_to_capacity_ratio
        kernel = kernels.most_allocated if strategy.type == "MostAllocated" else kernels.least_allocated
        if curve and strategy.type == "RequestedToCapacityRatio":
            kernel = partial(_along_curve, curve.by_percent())
        self._scored = [(each.name, each.weight or 1) for each in strategy.resources or CPU_AND_MEMORY]
        self._scores = DemandColumns(np.uint8, kernel, self._score_asks)

    def filter(self, cycle: Cycle) -> Verdict:
        demand = self._demand(cycle) if POLICY_LABEL in cycle.pod.labels else cycle.pod.demand
        return Verdict(self._fits.get(demand, cycle.cluster.usage), lambda: self._shortages(cycle))

    def score(self, cycle: Cycle, feasible: Mask) -> Scores | None:
        return self._scores.get(cycle.pod.demand, cycle.cluster.usage)

    def needs(self, cycle: Cycle) -> list[tuple[str, int]]:
        return self._checked(self._demand(cycle))

    def _demand(self, cycle: Cycle) -> Demand:
        pod = cycle.pod
        if POLICY_LABEL in pod.labels and f"{pod.namespace}/{pod.labels[POLICY_LABEL]}" in cycle.cluster.objects(
            TelemetryPolicy
        ):
            return Demand(tuple(each for each in pod.demand.requests if each[0] != MARKER_RESOURCE))
        return pod.demand

    def _checked(self, demand: Demand) -> list[tuple[str, int]]:
        needs = [(PODS, 1)]
        for request in demand.requests:
            if "/" not in request[0] or not self._is_ignored(request[0]):
                needs.append(request)
        return needs

    def _is_ignored(self, resource: str) -> bool:
        group = resource.partition("/")[0]
        return not group.endswith("kubernetes.io") and (resource in self._ignored or group in self._groups)

    def _fit_asks(self, demand: Demand, usage: Usage) -> Asks:
        return tuple([(usage.lines.get(resource, 0), amount, 1) for resource, amount in self._checked(demand)])

    def _score_asks(self, demand: Demand, usage: Usage) -> Asks:
        asks = []
        for resource, weight in self._scored:
            if resource == CPU:
                asks.append((usage.lines[SCORED_CPU], demand.scored_cpu, weight))
            elif resource == MEMORY:
                asks.append((usage.lines[SCORED_MEMORY], demand.scored_memory, weight))
            elif is_scored(resource, demand):
                asks.append((usage.lines.get(resource, 0), demand.of(resource), weight))
        return tuple(asks)

    def _shortages(self, cycle: Cycle) -> Iterator[Rejection]:
        usage = cycle.cluster.usage
        for resource, amount in self.needs(cycle):
            room, used = usage.of(resource)
            if resource == PODS:
                yield Rejection(used + 1 > room, "Too many pods")
            else:
                yield Rejection(used + float(amount) > room, f"Insufficient {resource}", room >= float(amount))


def resource_needs(judgement: Judgement) -> list[tuple[str, int]]:
    """What a node must have to spare for the judged pod, under its profile."""
    fit = next((each for each in judgement.profile.filter if isinstance(each, NodeResourcesFit)), None)
    return fit.needs(judgement.cycle) if fit else []


def _along_curve(curve: Floats, out: Scores, room: Floats, used: Floats, asks: Asks, rows: array[int] | None) -> None:
    parts = [
        (curve[(np.minimum(wanted, has) * MAX_SCORE // np.maximum(has, 1)).astype(int)] * (has > 0), weight)
        for has, wanted, weight in with_pod(room, used, asks, rows)
    ]
    total, weights = (
        sum(score * weight for score, weight in parts),
        sum((score > 0) * weight for score, weight in parts),
    )
    out[slice(None) if rows is None else rows.tolist()] = np.floor(total / np.maximum(weights, 1) + 0.5)
