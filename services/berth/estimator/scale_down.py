"""The members that can be drained, one after another, without leaving any pod in need of a new node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import partial

from berth.engine.engine import Engine
from berth.engine.state.budgets import Disruptions
from berth.estimator.binpack import fullest, utilization
from berth.estimator.draining import Mover, drain, remove_node, with_the_os_of
from berth.estimator.extender_verdicts import ExtenderFilters
from berth.estimator.holds import disruption_reason, pods_to_move, what_holds
from berth.estimator.pools import Pool
from berth.estimator.proof import Plan
from berth.model.pod import Pod

Moves = list[tuple[Pod, str]]


def drainable(
    engine: Engine, pools: list[Pool], plan: Plan, now: float, extenders: ExtenderFilters | None
) -> Iterator[tuple[str, Moves]]:
    """The cluster must have the plan carried out. The emptiest nodes go first, and a node that is to get pods stays.

    All the drains together keep within the disruption budgets, of pods and of NodePools.
    """
    cluster, disruptions, mover = engine.cluster, Disruptions(engine.cluster), Mover(engine, now, extenders)
    growing = {node.pool for node in plan.nodes.values()}
    surplus = Counter({pool: len(pool.members) - pool.group.min_size for pool in pools if pool not in growing})
    staying = set(plan.assignments.values())
    members = [(node, pool) for pool in surplus for node in pool.members if node.name not in pool.booting]
    node_pool_sizes = Counter(pool.node_pool.name for pool in pools if pool.node_pool for _ in pool.members)
    drained_of_node_pool: Counter[str] = Counter()
    filled, rows = utilization(cluster), cluster.nodes.rows
    for node, pool in sorted(
        members, key=lambda member: (filled[rows[member[0].name]], -member[1].cost, member[0].name)
    ):
        pods, node_pool = pods_to_move(cluster, node.name), pool.node_pool
        if surplus[pool] <= 0 or node.name in staying or what_holds(cluster, node, node_pool, now):
            continue
        if disruptions.objection(pods):
            continue
        if node_pool and drained_of_node_pool[node_pool.name] >= node_pool.allowed_disruptions(
            node_pool_sizes[node_pool.name], disruption_reason(is_empty=not pods), now
        ):
            continue
        allowed = with_the_os_of(cluster, node.name) & ~cluster.nodes.named([node.name, *plan.nodes])
        with cluster.what_if() as trial:
            drained = drain(cluster, node.name, partial(mover.move, allowed=allowed, choose=fullest))
            if drained.stuck:
                continue
            trial.keep()
        remove_node(cluster, node.name)
        disruptions.spend(pods)
        surplus[pool] -= 1
        drained_of_node_pool.update([node_pool.name] if node_pool else [])
        staying.update(placed.node for _, placed in drained.moves)
        yield node.name, [(pod, placed.node) for pod, placed in drained.moves]
