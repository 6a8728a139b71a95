"""Nodes that are too full or too empty, by their pods' requests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from berth.engine.arrays import Floats, Mask
from berth.model.errors import BadInput
from berth.model.pod import PODS, Pod
from berth.model.strict import Strict
from berth.moves.policy_schema import NameFilter
from berth.rebalancer.measure import Penalty, Rank
from berth.rebalancer.strategies.base import Strategy, StrategyContext, Violation, least_important_first

Percentages = Annotated[dict[str, Annotated[float, Meta(ge=0, le=100)]], Meta(min_length=1)]

_MILLIONTHS = 1e6


class UtilizationArgs(Strict, frozen=True):
    thresholds: Percentages
    number_of_nodes: int = 0
    evictable_namespaces: NameFilter = NameFilter()


class _NodePenalty(Penalty):
    """The sum over the nodes of a function of what each holds."""

    def __init__(self, strategy: str, with_pod: Callable[[Pod | None], Floats]) -> None:
        """`with_pod` gives each node's part, with the pod added if there is one."""
        super().__init__(strategy, Rank.BALANCE)
        self._with_pod = with_pod

    def cost(self, pod: Pod) -> Floats:
        return self._with_pod(pod) - self._with_pod(None)


class _Utilization(Strategy):
    """Its matrices are resource by node."""

    balances = True

    def __init__(self, args: UtilizationArgs, context: StrategyContext) -> None:
        super().__init__(args, context)
        self._resources = list(args.thresholds)
        self._allocatable = np.array([self.cluster.usage.of(resource)[0] for resource in self._resources])
        self._divisor = np.maximum(self._allocatable, 1)
        self._low = self._amounts(np.array(list(args.thresholds.values())))
        # A terminating pod has been dealt with. If it counted, the next plan would evict another in its place.
        self._leaving, self._pods_leaving = np.zeros(self._allocatable.shape), np.zeros(len(self.nodes))
        for resident in context.terminating:
            if (row := self.nodes.rows.get(resident.node)) is not None:
                self._leaving[:, row] += self._requests(resident.pod)
                self._pods_leaving[row] += 1

    def _amounts(self, percentages: Floats) -> Floats:
        """A resource that a node lacks never makes it too full."""
        return np.asarray(np.where(self._allocatable > 0, self._allocatable * percentages[:, None] / 100, np.inf))

    def _used(self, added: Pod | None = None) -> Floats:
        used = np.array([self.cluster.usage.of(resource)[1] for resource in self._resources])
        if self.context.terminating:
            used -= self._leaving
        if added:
            used += self._requests(added)[:, None]
        return used

    def _requests(self, pod: Pod) -> Floats:
        return np.array([1 if resource == PODS else pod.demand.of(resource) for resource in self._resources], float)

    def _underused(self, added: Pod | None = None) -> Mask:
        return np.asarray((self._used(added) <= self._low).all(axis=0) & self.context.policy_nodes)


class NodeLimit(Strict, frozen=True):
    node: int | None = None


class LowArgs(UtilizationArgs, frozen=True, kw_only=True):
    target_thresholds: Percentages
    use_deviation_thresholds: bool = False
    eviction_limits: NodeLimit = NodeLimit()
    metrics_utilization: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.metrics_utilization:
            raise BadInput("berth does not support metricsUtilization: use a TASPolicy's deschedule strategy")
        if self.thresholds.keys() != self.target_thresholds.keys():
            raise BadInput("thresholds and targetThresholds must name the same resources")
        if not self.use_deviation_thresholds and any(
            low > self.target_thresholds[name] for name, low in self.thresholds.items()
        ):
            raise BadInput("a threshold is above its target")


class LowNodeUtilization(_Utilization):
    """Moves pods from nodes above the targets to nodes below the thresholds."""

    Args = LowArgs

    def __init__(self, args: LowArgs, context: StrategyContext) -> None:
        super().__init__(args, context)
        low, high = np.array([(args.thresholds[name], args.target_thresholds[name]) for name in self._resources]).T
        if args.use_deviation_thresholds:
            # Of the cluster as a whole. The mean of the nodes' percentages would shift with each move between
            # nodes of different sizes, and the thresholds with it.
            used, allocatable = self._used()[:, context.policy_nodes], self._allocatable[:, context.policy_nodes]
            mean = 100 * used.sum(axis=1) / np.maximum(allocatable.sum(axis=1), 1)
            low, high = mean - low, mean + high
        self._low, self._high = self._amounts(low), self._amounts(high)
        self._weights = _MILLIONTHS / self._divisor
        self._evictions: Counter[str] = Counter()
        self._receivers = self._underused() & ~self.nodes.cordoned
        self.penalties = [_NodePenalty(self.name, self._overload)]

    def evicted(self, node: str) -> None:
        self._evictions[node] += 1

    def violations(self) -> Iterator[Violation]:
        self._receivers = self._receivers | (self._underused() & ~self.nodes.cordoned)
        if np.count_nonzero(self._receivers) <= self.args.number_of_nodes:
            return
        excess = ((self._used() - self._high) / self._divisor).max(axis=0)
        for row in np.argsort(-excess, kind="stable")[: np.count_nonzero(excess > 0)].tolist():
            if self.context.policy_nodes[row]:
                yield from self._relieve(row)

    def _overload(self, added: Pod | None) -> Floats:
        """How far each node is above the targets, in whole millionths of the node, so that sums are exact."""
        over = self._used(added)  # a new matrix, so the rest can be done in place
        over -= self._high
        np.maximum(over, 0, out=over)
        over *= self._weights
        return np.asarray(np.ceil(over, out=over).sum(axis=0))

    def _relieve(self, row: int) -> Iterator[Violation]:
        node, limit = self.nodes.names[row], self.args.eviction_limits.node
        in_scope = (pod for pod in self.cluster.pods_on(node) if self.covers(pod) and not pod.terminating)
        candidates = [(pod, tuple(self._requests(pod).tolist())) for pod in in_scope]
        sorted_for: list[float] = []
        while candidates and (limit is None or self._evictions[node] < limit):
            excess = np.maximum(self._used()[:, row] - self._high[:, row], 0).tolist()
            if excess != sorted_for:
                candidates, sorted_for = _by_relief(candidates, excess), excess
            if candidates:
                pod, _ = candidates.pop()
                within_targets = (self._used(pod) <= self._high).all(axis=0)
                yield Violation(pod, node, self.penalties[0], self._receivers & within_targets)


_Candidate = tuple[Pod, tuple[float, ...]]  # with its requests


def _by_relief(candidates: list[_Candidate], excess: list[float]) -> list[_Candidate]:
    """Those that would help. The last is to be tried first: the lowest priority, the most relief, the smallest."""
    merits = {requests: _merit(requests, excess) for requests in {requests for _, requests in candidates}}
    helpful = [(pod, requests) for pod, requests in candidates if merits[requests].relief]
    return sorted(helpful, key=lambda candidate: (-candidate[0].priority, merits[candidate[1]]))


class _Merit(NamedTuple):
    relief: float  # the shares of the excess that the pod's leaving would remove, added up over the resources
    smallness: float


def _merit(requests: tuple[float, ...], excess: list[float]) -> _Merit:
    shares = [request / over for request, over in zip(requests, excess, strict=True) if over and request]
    return _Merit(sum(min(share, 1) for share in shares), -sum(shares))


class HighArgs(UtilizationArgs, frozen=True):
    eviction_modes: tuple[Literal["OnlyThresholdingResources"], ...] = ()


class HighNodeUtilization(_Utilization):
    """Moves pods off nodes below the thresholds, to the fullest of the others, so that the former can go."""

    Args = HighArgs

    def __init__(self, args: HighArgs, context: StrategyContext) -> None:
        super().__init__(args, context)
        self.penalties = [_NodePenalty(self.name, self._stragglers)]

    def _stragglers(self, added: Pod | None) -> Floats:
        """The pods of each underused node."""
        pods = self.cluster.usage.of(PODS)[1] - self._pods_leaving + (1 if added else 0)
        return np.asarray(pods * self._underused(added))

    def violations(self) -> Iterator[Violation]:
        idle = self._underused()
        if np.count_nonzero(idle) <= self.args.number_of_nodes:
            return
        crowd = Counter(node for _, node in self.pods(idle))
        for pod, node in sorted(least_important_first(self.pods(idle)), key=lambda entry: (crowd[entry[1]], entry[1])):
            if not (pod.owner and pod.owner.kind == "DaemonSet") and (
                not self.args.eviction_modes or self._requests(pod).any()
            ):
                yield Violation(pod, node, self.penalties[0], ~idle, (self._used() / self._divisor).sum(axis=0))
