"""What all strategies have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from berth.engine.arrays import Floats, Mask
from berth.engine.state.cluster import Cluster
from berth.model.errors import BadInput
from berth.model.pod import Pod
from berth.model.strict import Strict
from berth.model.wire.selectors import LabelSelector
from berth.rebalancer.measure import Penalty
from berth.rebalancer.protections import optional_selector


class Namespaces(Strict, frozen=True):
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.include and self.exclude:
            raise BadInput("give include or exclude, not both")

    def cover(self, namespace: str) -> bool:
        return namespace in self.include if self.include else namespace not in self.exclude


class Scoped(Strict, frozen=True):
    namespaces: Namespaces = Namespaces()
    label_selector: LabelSelector | None = None


class Violation(NamedTuple):
    pod: Pod
    node: str
    penalty: Penalty | None = None  # what a move must lower; None if the pod itself is the trouble, and is replaced
    better: Mask | None = None  # the nodes that the strategy would send it to; None: any
    preference: Floats | None = None  # decides among nodes that cost the same, before the scheduler's scores do


class StrategyContext(NamedTuple):
    cluster: Cluster  # with the moves so far
    policy_nodes: Mask  # the nodes that the policy is about
    finished: Sequence[Pod]
    now: float


class Strategy(ABC):
    Args: ClassVar[type[Strict]] = Scoped
    balances: ClassVar[bool] = False  # one of the descheduler's Balance plugins

    def __init__(self, args: Any, context: StrategyContext) -> None:
        self.args, self.context, self.cluster, self.nodes = args, context, context.cluster, context.cluster.nodes
        self.name = type(self).__name__
        self.penalties: list[Penalty] = []  # its part of the measure
        scope = args if isinstance(args, Scoped) else Scoped(args.evictable_namespaces)
        self._covers_all = scope.namespaces == Namespaces() and scope.label_selector is None
        self._namespaces, self._labels = scope.namespaces, optional_selector(scope.label_selector)

    @abstractmethod
    def violations(self) -> Iterator[Violation]:
        """Each is acted on before the next is asked for."""

    def evicted(self, node: str) -> None:  # noqa: B027 - few strategies have limits of their own
        """The plan evicts a pod from the node."""

    def covers(self, pod: Pod) -> bool:
        return self._covers_all or (self._namespaces.cover(pod.namespace) and self._labels.matches(pod.labels))

    def pods(self, nodes: Mask | None = None) -> Iterator[tuple[Pod, str]]:
        """Those in scope, each with its node."""
        for node in self.nodes.names_of(
            self.context.policy_nodes if nodes is None else self.context.policy_nodes & nodes
        ):
            for pod in self.cluster.pods_on(node):
                if not pod.terminating and (self._covers_all or self.covers(pod)):
                    yield pod, node


def least_important_first(pods: Iterable[tuple[Pod, str]]) -> list[tuple[Pod, str]]:
    return sorted(pods, key=lambda entry: (entry[0].priority, -entry[0].created))
