"""The members that can be drained, one after another, without leaving any pod in need of a new node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from berth.controllers.nodes import cordoned
from berth.engine.arrays import Mask
from berth.engine.engine import Engine
from berth.engine.framework.plugin import PluginFailed
from berth.engine.placement.basic_groups import is_independent
from berth.engine.state.budgets import Disruptions, budgets_of
from berth.engine.state.cluster import Cluster
from berth.estimator.binpack import Binpacker, fullest, utilization
from berth.estimator.extender_verdicts import ExtenderFilters, nodes_in
from berth.estimator.pools import Pool
from berth.estimator.proof import Plan
from berth.model.decision import ExtenderResults
from berth.model.node import Node
from berth.model.pod import Pod

_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_KEEP = (
    ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "true"),
    ("karpenter.sh/do-not-disrupt", "true"),
    ("karpenter.sh/do-not-evict", "true"),
    (_SAFE_TO_EVICT, "false"),
)

Moves = list[tuple[Pod, str]]


def drainable(
    engine: Engine, pools: list[Pool], plan: Plan, now: float, extenders: ExtenderFilters | None
) -> Iterator[tuple[str, Moves]]:
    """The cluster must have the plan carried out. The emptiest nodes go first, and a node that is to get pods stays."""
    cluster, disruptions = engine.cluster, Disruptions(engine.cluster)
    growing = {node.pool for node in plan.nodes.values()}
    surplus = Counter({pool: len(pool.members) - pool.group.min_size for pool in pools if pool not in growing})
    staying = {*plan.assignments.values(), *(reservation.node for reservation in cluster.reservations.values())}
    members = [(node, pool) for pool in surplus for node in pool.members if node.name not in pool.booting]
    filled, rows = utilization(cluster), cluster.nodes.rows
    for node, pool in sorted(
        members, key=lambda member: (filled[rows[member[0].name]], -member[1].cost, member[0].name)
    ):
        pods = [pod for pod in cluster.pods_on(node.name) if not (pod.belongs_to_its_node or pod.terminating)]
        if (
            surplus[pool] <= 0
            or node.name in staying
            or _is_kept(node)
            or not all(_may_leave(pod, cluster) for pod in pods)
        ):
            continue
        if disruptions.objection(pods):
            continue
        with cluster.what_if() as trial:
            if (moves := _moves(engine, node, pods, list(plan.nodes), now, extenders)) is None:
                continue
            trial.keep()
        cluster.delete(Node, node.name)
        disruptions.spend(pods)
        surplus[pool] -= 1
        staying.update(target for _, target in moves)
        yield node.name, moves


def _is_kept(thing: Node | Pod) -> bool:
    return any(thing.annotations.get(key) == value for key, value in _KEEP)


def _may_leave(pod: Pod, cluster: Cluster) -> bool:
    if _is_kept(pod) or pod.unsupported or not is_independent(pod, cluster) or not pod.node_name:
        return False
    unguarded_system = pod.namespace == "kube-system" and not budgets_of(pod, cluster)
    return pod.annotations.get(_SAFE_TO_EVICT) == "true" or not (
        pod.owner is None or pod.local_storage or unguarded_system
    )


def _moves(
    engine: Engine, node: Node, pods: list[Pod], closed: list[str], now: float, extenders: ExtenderFilters | None
) -> Moves | None:
    """One pod at a time, with the node still there, as in a drain. Each goes to the fullest node that takes it."""
    cluster, moves = engine.cluster, Moves()
    if any(rule.honour_taints for pod in pods for rule in pod.shape.spread):  # changing a node is costly
        cluster.apply(cordoned(node))
    allowed = ~cluster.nodes.named([node.name, *closed])

    def move(pod: Pod) -> bool:
        extender_results = (
            {pod.uid: _ask(extenders, engine, pod, allowed, now)} if extenders and extenders.manage(pod) else {}
        )
        if placed := Binpacker(engine, now, extender_results).relocate(pod, allowed, fullest):
            moves.append((pod, placed.node))
        return placed is not None

    waiting = sorted(pods, key=lambda pod: (-pod.demand.scored_cpu, pod.key))
    while len(left := [pod for pod in waiting if not move(pod)]) < len(waiting):  # one may have to follow another
        waiting = left
    return None if waiting else moves


def _ask(extenders: ExtenderFilters, engine: Engine, pod: Pod, allowed: Mask, now: float) -> ExtenderResults:
    """About the pod's replacement. If an extender or a plugin fails, no node passes, and so the pod stays."""
    cluster, replacement, nowhere = engine.cluster, pod.replacement(), ExtenderResults(asked=frozenset())
    with cluster.what_if():
        cluster.remove_pod(pod.uid)
        try:
            feasible = engine.evaluate(replacement, now).feasible & allowed
        except PluginFailed:
            return nowhere
    answer = extenders.ask([replacement], lambda _: nodes_in(cluster, feasible))[pod.uid]
    return answer if isinstance(answer, ExtenderResults) else nowhere
