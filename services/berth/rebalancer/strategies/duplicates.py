"""More replicas of one controller on a node than an even spread would give it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np

from berth.engine.arrays import Floats
from berth.engine.state.nodes import Nodes
from berth.model.pod import Pod
from berth.model.shape import Shape
from berth.moves.policy_schema import Scoped
from berth.rebalancer.measure import Penalty, Rank
from berth.rebalancer.strategies.base import Strategy, StrategyContext, Violation, least_important_first


class DuplicatesArgs(Scoped, frozen=True):
    exclude_owner_kinds: tuple[str, ...] = ()


class RemoveDuplicates(Strategy):
    Args = DuplicatesArgs
    balances = True

    def __init__(self, args: DuplicatesArgs, context: StrategyContext) -> None:
        super().__init__(args, context)
        self._surplus = _Surplus(self)
        self.penalties = [self._surplus]

    def family(self, pod: Pod) -> Hashable:
        """Equal for pods that are duplicates of each other. None for a pod that is nobody's."""
        excluded = pod.owner is None or pod.owner.kind in self.args.exclude_owner_kinds or not self.covers(pod)
        return None if excluded else (pod.namespace, pod.owner, pod.shape.images)

    def violations(self) -> Iterator[Violation]:
        surplus = self._surplus
        on_doubled = self.pods(self.nodes.named(surplus.doubled_nodes()))
        duplicates = ((pod, node) for pod, node in on_doubled if surplus.copies(pod, node) > 1)
        for pod, node in least_important_first(duplicates):
            if (here := surplus.copies(pod, node)) > surplus.share(pod):
                copies = surplus.copies_by_node(pod)
                yield Violation(pod, node, surplus, copies <= here - 2, -copies)


@dataclass(slots=True)
class _Family:
    size: int = 0  # as the plan found it, so that the share holds still while a pod is between nodes
    shapes: list[Shape] = field(default_factory=list)
    copies: dict[str, int] = field(default_factory=dict)  # by node


class _Surplus(Penalty):
    """Each pod beyond a node's even share costs as much as there are copies there before it."""

    def __init__(self, strategy: RemoveDuplicates) -> None:
        super().__init__(strategy.name, Rank.BALANCE)
        self._family_of, self._nodes = strategy.family, strategy.nodes
        self._policy_nodes = strategy.context.policy_nodes
        self._families: defaultdict[Hashable, _Family] = defaultdict(_Family)
        for resident in strategy.initial_pods():
            pod, node = resident.pod, resident.node
            if key := self._family_of(pod):
                family = self._families[key]
                family.size += 1
                family.copies[node] = family.copies.get(node, 0) + 1
                if pod.shape not in family.shapes:
                    family.shapes.append(pod.shape)

    def cost(self, pod: Pod) -> Floats | None:
        if self._family_of(pod) not in self._families:
            return None
        copies = self.copies_by_node(pod)
        return np.asarray(copies * (copies >= self.share(pod)))

    def count(self, pod: Pod, node: str, pods: int) -> None:
        if (family := self._families.get(self._family_of(pod))) and node in self._nodes.rows:
            family.copies[node] = family.copies.get(node, 0) + pods

    def doubled_nodes(self) -> set[str]:
        return {node for family in self._families.values() for node, count in family.copies.items() if count > 1}

    def copies(self, pod: Pod, node: str) -> int:
        family = self._families.get(self._family_of(pod))
        return family.copies.get(node, 0) if family else 0

    def copies_by_node(self, pod: Pod) -> Floats:
        copies, column = self._families[self._family_of(pod)].copies, np.zeros(len(self._nodes))
        column[[self._nodes.rows[node] for node in copies]] = list(copies.values())
        return column

    def share(self, pod: Pod) -> int:
        """The same for the whole family, even if its pods' rules differ."""
        family = self._families[self._family_of(pod)]
        return math.ceil(family.size / max(self._nodes.remember(self._open_nodes, shape) for shape in family.shapes))

    def _open_nodes(self, nodes: Nodes, shape: Shape) -> int:
        open_nodes = nodes.wanted_by(shape) & nodes.tolerated_by(shape) & ~nodes.cordoned & self._policy_nodes
        return max(1, int(np.count_nonzero(open_nodes)))
