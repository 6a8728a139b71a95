"""The members that can be drained, one after another, without leaving any pod in need of a new node."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from berth.engine.engine import Engine
from berth.engine.state.budgets import Disruptions
from berth.estimator.binpack import fullest, utilization
from berth.estimator.draining import Drainer, drain, remove_node, with_the_os_of
from berth.estimator.extender_verdicts import ExtenderFilters
from berth.estimator.holds import pods_to_move, takes_no_pods, what_holds
from berth.estimator.node_budgets import NodeBudgets
from berth.estimator.pools import Pool
from berth.estimator.proof import Plan
from berth.model.draining import is_leaving
from berth.model.pod import Pod

Moves = list[tuple[Pod, str]]


def drainable(
    engine: Engine, pools: list[Pool], plan: Plan, now: float, extenders: ExtenderFilters | None
) -> Iterator[tuple[str, Moves]]:
    """The cluster must have the plan carried out. The emptiest nodes go first, and a node that is to get pods stays.

    All the drains together keep within the disruption budgets, of pods and of NodePools.
    """
    cluster, disruptions, drainer = engine.cluster, Disruptions(engine.cluster), Drainer(engine, now, extenders)
    node_budgets = NodeBudgets(cluster, (node for node in cluster.nodes if node.name not in plan.nodes), now)
    closed = [*plan.nodes, *(node.name for node in cluster.nodes if takes_no_pods(node))]
    growing = {node.pool for node in plan.nodes.values()}
    surplus = {pool: _above_minimum(pool) for pool in pools if pool not in growing}
    staying = set(plan.assignments.values())
    members = [(node, pool) for pool in surplus for node in pool.members if node.name not in pool.booting]
    filled, rows = utilization(cluster), cluster.nodes.rows
    members.sort(key=lambda member: (filled[rows[member[0].name]], -member[1].cost, member[0].name))
    for node, pool in members:
        if surplus[pool] <= 0 or node.name in staying or what_holds(cluster, node, now):
            continue
        pods = pods_to_move(cluster, node.name)
        if disruptions.objection(pods) or not node_budgets.allow([node], are_empty=not pods):
            continue
        allowed = with_the_os_of(cluster, node.name) & ~cluster.nodes.named([node.name, *closed])
        with cluster.what_if() as trial:
            drained = drain(cluster, node.name, partial(drainer.move, allowed=allowed, choose=fullest))
            if drained.stuck:
                continue
            trial.keep()
        remove_node(cluster, node.name)
        disruptions.spend(pods)
        surplus[pool] -= 1
        node_budgets.spend(node)
        staying.update(placed.node for _, placed in drained.moves)
        yield node.name, [(pod, placed.node) for pod, placed in drained.moves]


def _above_minimum(pool: Pool) -> int:
    return sum(not is_leaving(member) for member in pool.members) - pool.group.min_size
