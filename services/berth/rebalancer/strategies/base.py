"""What all strategies have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from berth.engine.arrays import Floats, Mask
from berth.engine.state.cluster import Cluster
from berth.engine.state.resident import Resident
from berth.model.pod import Pod
from berth.model.strict import Strict
from berth.moves.policy_schema import NameFilter, Scoped
from berth.moves.protections import optional_selector
from berth.rebalancer.measure import Penalty


class Violation(NamedTuple):
    pod: Pod
    node: str
    penalty: Penalty | None = None  # what a move must lower; None if the pod itself is the trouble, and is replaced
    better: Mask | None = None  # the nodes that the strategy would send it to; None: any
    preference: Floats | None = None  # decides among nodes that cost the same, before the scheduler's scores do


class StrategyContext:
    """What the strategies of one plan share."""

    def __init__(self, cluster: Cluster, policy_nodes: Mask, finished: Sequence[Pod], now: float) -> None:
        self.cluster = cluster  # with the moves so far
        self.policy_nodes = policy_nodes  # the nodes that the policy is about
        self.now = now
        node_names = set(cluster.nodes.names_of(policy_nodes))
        self.finished = [pod for pod in finished if pod.node_name in node_names]
        # As the plan found them. One walk over all pods serves every strategy.
        self.running: list[Resident] = []  # on the policy's nodes
        self.terminating: list[Resident] = []  # on any node
        for resident in cluster.residents.values():
            if resident.pod.terminating:
                self.terminating.append(resident)
            elif not resident.reserved and resident.node in node_names:
                self.running.append(resident)


class Strategy(ABC):
    Args: ClassVar[type[Strict]] = Scoped
    balances: ClassVar[bool] = False  # one of the descheduler's Balance plugins

    def __init__(self, args: Any, context: StrategyContext) -> None:
        self.args, self.context, self.cluster, self.nodes = args, context, context.cluster, context.cluster.nodes
        self.name = type(self).__name__
        self.penalties: list[Penalty] = []  # its part of the measure
        scope = args if isinstance(args, Scoped) else Scoped(args.evictable_namespaces)
        self._covers_all = scope.namespaces == NameFilter() and scope.label_selector is None
        self._namespaces, self._labels = scope.namespaces, optional_selector(scope.label_selector)

    @staticmethod
    def doubts(args: Any) -> list[str]:
        """Warnings about arguments that are valid, but hardly meant."""
        return []

    def missing_data(self) -> list[str]:
        """Warnings about what it would go by, and the cluster's objects lack."""
        return []

    @abstractmethod
    def violations(self) -> Iterator[Violation]:
        """Each is acted on before the next is asked for."""

    def evicted(self, node: str) -> None:  # noqa: B027 - few strategies have limits of their own
        """The plan evicts a pod from the node."""

    def covers(self, pod: Pod) -> bool:
        return self._covers_all or (self._namespaces.covers(pod.namespace) and self._labels.matches(pod.labels))

    def initial_pods(self) -> Sequence[Resident]:
        """Those in scope, where they were before any move."""
        running = self.context.running
        return running if self._covers_all else [resident for resident in running if self.covers(resident.pod)]

    def in_node_order(self, residents: Iterable[Resident]) -> list[tuple[Pod, str]]:
        rows = self.nodes.rows
        return sorted(((resident.pod, resident.node) for resident in residents), key=lambda entry: rows[entry[1]])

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
