"""The nodes while a plan is made: what each costs, which may still go, and what may be added."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

from berth.engine.state.cluster import Cluster
from berth.estimator.binpack import utilization
from berth.estimator.holds import takes_no_pods, what_holds
from berth.estimator.limits import limits_of, remaining
from berth.estimator.node_budgets import NodeBudgets
from berth.estimator.pools import Pool
from berth.estimator.savings.plan import Bounds, Step
from berth.model.draining import is_leaving
from berth.model.node import Node
from berth.model.node_pools import NodePool


class Fleet:
    def __init__(
        self, cluster: Cluster, pools: Sequence[Pool], prices: Mapping[str, float], now: float, bounds: Bounds
    ) -> None:
        self._cluster, self._now, self.bounds = cluster, now, bounds
        nodes = sorted(cluster.nodes, key=lambda node: node.name)
        self.prices = {node.name: prices.get(node.name, 0.0) for node in nodes}  # of the nodes that are left
        self.pools = [pool for pool in pools if pool.price and not pool.group.failure and bounds.add_nodes]
        self.closed = bounds.closed | {node.name for node in nodes if takes_no_pods(node)}
        self.steps: list[Step] = []
        self.received: Counter[str] = Counter()  # pods, by node. No pod moves twice, so these nodes stay.
        self.added: dict[str, Pool] = {}
        self._at_first = {node.name: node for node in nodes}
        self._remaining = remaining(limits_of(cluster.objects(NodePool).values(), bounds.limits), nodes)
        self._pool_of = {member.name: pool for pool in pools for member in pool.members}
        self._growth: Counter[Pool] = Counter()
        self._budgets = NodeBudgets(cluster, nodes, now)
        booting = {name for pool in pools for name in pool.booting}
        self.holds = {node.name: why for node in nodes if (why := self._hold(node, node.name in booting))}
        self._hold_minimum_sizes(pools)

    @property
    def price(self) -> float:
        return sum(self.prices.values())

    @property
    def moves_left(self) -> float:
        most = self.bounds.max_moves
        return float("inf") if most is None else most - self.received.total()

    def removable(self) -> list[str]:
        return [name for name in self.prices if name not in self.holds and name not in self.received]

    def may_add(self, pool: Pool) -> int:
        """How many more nodes."""
        return 0 if pool.exceeds(self._remaining) else max(0, self._below_maximum(pool))

    def objection_to(self, pools: Sequence[Pool]) -> str:
        """Why one step may not add a node of each. They join while the nodes that they replace are still there."""
        for pool, count in Counter(pools).items():
            if count > self._below_maximum(pool):
                return f"group {pool.name} would be above its maximum size"
        for limit, left in self._remaining.items():
            if sum(limit.taken_by(pool.template) for pool in pools) > max(left, 0):
                return f"its replacement would be above the limit of {limit.resource}"
        return ""

    def most_at_once(self, node: str) -> float:
        """How many nodes of this one's NodePool a step may drain."""
        return self._budgets.left(self._at_first[node], is_empty=False)

    def budget_allows(self, nodes: Sequence[str], *, are_empty: bool) -> bool:
        """Whether one step may drain them all."""
        return self._budgets.allow([self._at_first[name] for name in nodes], are_empty=are_empty)

    def new_names(self, count: int) -> list[str]:
        names = (f"new-{number}" for number in itertools.count(len(self.added)))
        free = (name for name in names if name not in self._at_first and name not in self.added)
        return list(itertools.islice(free, count))

    def record(self, step: Step) -> None:
        self.steps.append(step)
        self.received.update(move.target for move in step.moves)
        for name, pool, price in step.add:
            self.prices[name], self.added[name] = price, pool
            self._growth[pool] += 1
            self._count(pool.template, 1)
        for name in step.remove:
            del self.prices[name]
            self._count(self._at_first[name], -1)
            if name in self._pool_of:
                self._growth[self._pool_of[name]] -= 1

    def _below_maximum(self, pool: Pool) -> int:
        return pool.group.max_size - len(pool.members) - pool.coming - self._growth[pool]

    def _count(self, node: Node, sign: int) -> None:
        self._budgets.count(node, sign)
        for limit in self._remaining:
            self._remaining[limit] -= sign * limit.taken_by(node)

    def _hold(self, node: Node, is_booting: bool) -> str:
        if is_booting:
            return "it is still starting"
        why = self.bounds.keep.get(node.name) or what_holds(self._cluster, node, self._now)
        return why or ("" if self.prices[node.name] else "it has no price")

    def _hold_minimum_sizes(self, pools: Sequence[Pool]) -> None:
        """With the members that stay anyway, and then the fullest."""
        filled, rows = utilization(self._cluster), self._cluster.nodes.rows
        for pool in (pool for pool in pools if pool.group.min_size):
            names = [member.name for member in pool.members if not is_leaving(member)]
            names.sort(key=lambda name: (name not in self.holds, -filled[rows[name]], name))
            for name in names[: pool.group.min_size]:
                self.holds.setdefault(name, f"group {pool.name} has a minimum size of {pool.group.min_size}")
