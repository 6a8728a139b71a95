"""Nodes that are too full or too empty, by their pods' requests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from berth.engine.arrays import Floats, Mask
from berth.model.errors import BadInput
from berth.model.pod import PODS, Pod
from berth.model.strict import Strict
from berth.rebalancer.strategies.base import Namespaces, Objection, Scene, Strategy, least_important_first

Percentages = Annotated[dict[str, Annotated[float, Meta(ge=0, le=100)]], Meta(min_length=1)]


class UtilizationArgs(Strict, frozen=True):
    thresholds: Percentages
    number_of_nodes: int = 0
    evictable_namespaces: Namespaces = Namespaces()


class _Utilization(Strategy):
    def __init__(self, args: UtilizationArgs, scene: Scene) -> None:
        super().__init__(args, scene)
        self._resources = list(args.thresholds)
        self._room = np.array([self.cluster.usage.of(each)[0] for each in self._resources])
        self._low = self._amounts(np.array(list(args.thresholds.values())))

    def _amounts(self, percentages: Floats) -> Floats:
        """Resource by node. A resource that a node lacks never makes it too full."""
        return np.asarray(np.where(self._room > 0, self._room * percentages[:, None] / 100, np.inf))

    def _used(self) -> Floats:
        return np.array([self.cluster.usage.of(each)[1] for each in self._resources])

    def _asks(self, pod: Pod) -> Floats:
        return np.array([1 if each == PODS else pod.demand.of(each) for each in self._resources], float)

    def _underused(self) -> Mask:
        return np.asarray((self._used() <= self._low).all(axis=0) & self.scene.watched)


class EvictionLimits(Strict, frozen=True):
    node: int | None = None


class LowArgs(UtilizationArgs, frozen=True, kw_only=True):
    target_thresholds: Percentages
    use_deviation_thresholds: bool = False
    eviction_limits: EvictionLimits = EvictionLimits()
    metrics_utilization: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.metrics_utilization:
            raise BadInput("berth does not support metricsUtilization: use a TASPolicy's deschedule strategy")
        if self.thresholds.keys() != self.target_thresholds.keys():
            raise BadInput("thresholds and targetThresholds must name the same resources")
        if not self.use_deviation_thresholds and any(
            low > self.target_thresholds[x] for x, low in self.thresholds.items()
        ):
            raise BadInput("a threshold is above its target")


class LowNodeUtilization(_Utilization):
    """Moves pods from nodes above the targets to nodes below the thresholds."""

    Args = LowArgs

    def __init__(self, args: LowArgs, scene: Scene) -> None:
        super().__init__(args, scene)
        low, high = np.array([(args.thresholds[each], args.target_thresholds[each]) for each in self._resources]).T
        if args.use_deviation_thresholds and scene.watched.any():
            mean = (100 * self._used() / np.maximum(self._room, 1))[:, scene.watched].mean(axis=1)
            low, high = mean - low, mean + high
        self._low, self._high = self._amounts(low), self._amounts(high)
        self._left: Counter[str] = Counter()
        self._receivers = self._underused() & ~self.nodes.cordoned

    def moved(self, pod: Pod, source: str, target: str) -> None:
        self._left[source] += 1

    def tolerable(self, pod: Pod, node: str) -> Mask:
        return np.asarray((self._used() + self._asks(pod)[:, None] <= self._high).all(axis=0))

    def objections(self) -> Iterator[Objection]:
        self._receivers = self._receivers | (self._underused() & ~self.nodes.cordoned)
        if np.count_nonzero(self._receivers) <= self.args.number_of_nodes:
            return
        excess = ((self._used() - self._high) / np.maximum(self._room, 1)).max(axis=0)
        for row in np.argsort(-excess, kind="stable")[: np.count_nonzero(excess > 0)].tolist():
            if self.scene.watched[row]:
                yield from self._relieve(row)

    def _relieve(self, row: int) -> Iterator[Objection]:
        node, limit, usage = self.nodes.names[row], self.args.eviction_limits.node, self.cluster.usage
        pods = [
            (pod, self._asks(pod)) for pod in self.cluster.pods_on(node) if self.covers(pod) and not pod.terminating
        ]
        over: list[float] = []
        while pods and (limit is None or self._left[node] < limit):
            now = [
                max(usage.of(each)[1][row] - high, 0)
                for each, high in zip(self._resources, self._high[:, row], strict=True)
            ]
            if now != over:
                over = now
                pods = sorted(
                    ((x, asks) for x, asks in pods if asks @ over), key=lambda each: _relief(each[0], each[1], over)
                )
            if pods:
                yield Objection(pod := pods.pop()[0], node, self._receivers & self.tolerable(pod, node))


def _relief(pod: Pod, asks: Floats, over: list[float]) -> tuple[float, ...]:
    """Greatest for the pod to try first: the lowest priority, then the most relief, then the smallest."""
    shares = [asked / excess for asked, excess in zip(asks.tolist(), over, strict=True) if excess]
    return -pod.priority, sum(min(each, 1) for each in shares), -sum(shares)


class HighArgs(UtilizationArgs, frozen=True):
    eviction_modes: tuple[Literal["OnlyThresholdingResources"], ...] = ()


class HighNodeUtilization(_Utilization):
    """Moves pods off nodes below the thresholds, to the fullest of the others, so that the former can go."""

    Args = HighArgs

    def tolerable(self, pod: Pod, node: str) -> Mask:
        return ~self._underused()

    def objections(self) -> Iterator[Objection]:
        idle = self._underused()
        if np.count_nonzero(idle) <= self.args.number_of_nodes:
            return
        crowd = Counter(node for _, node in self.pods(idle))
        for pod, node in sorted(least_important_first(self.pods(idle)), key=lambda each: (crowd[each[1]], each[1])):
            if not (pod.owner and pod.owner.kind == "DaemonSet") and (
                not self.args.eviction_modes or self._asks(pod).any()
            ):
                yield Objection(pod, node, ~idle, (self._used() / np.maximum(self._room, 1)).sum(axis=0))
