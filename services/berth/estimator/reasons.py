"""Why a plan leaves a pod out: a reason for each node group, and one for all the offerings of each NodePool."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial

import numpy as np

from berth.engine.engine import Engine
from berth.estimator.limits import Limit
from berth.estimator.offers import probe_name
from berth.estimator.pools import Pool
from berth.estimator.proof import Plan, Prover
from berth.model.decision import Unschedulable
from berth.model.pod import CPU, MEMORY, Pod

_KINDS_EXPLAINED = 200


def reasons_by_group(
    prover: Prover, pools: Sequence[Pool], plan: Plan, limits_left: Mapping[Limit, int]
) -> dict[str, dict[str, str]]:
    """By UID and group: why a new node does not help. The cluster must have the plan carried out."""
    engine, pods = prover.engine, [refusal.pod for refusal in plan.unplaced if isinstance(refusal, Unschedulable)]
    # The daemons of a new node are not in the cluster yet, but their rules read labels too.
    terms = (term for pool in pools for daemon in pool.daemons for term in daemon.shape.anti_affinity)
    labels = {key for term in terms for key in term.pods.labels.keys}
    keys = {pod.uid: engine.equivalence_key(pod, labels) for pod in pods}
    samples = dict(itertools.islice({keys[pod.uid]: pod for pod in pods}.items(), _KINDS_EXPLAINED))
    otherwise = partial(_why_not_bought, plan, limits_left)
    reasons: dict[str, dict[Hashable, str]] = {}
    offerings: dict[str, list[Pool]] = {}  # by NodePool
    for pool in pools if samples else ():
        if pool.node_pool is None:
            reasons[pool.name] = _rejections(engine, pool, samples, prover.now, otherwise(pool))
        elif pool.headroom or pool.node_pool.failure:
            offerings.setdefault(pool.node_pool.name, []).append(pool)
    for name, its_pools in offerings.items():
        reasons[name] = _nearest_misses(engine, its_pools, samples, prover.now, otherwise)
    by_key = {key: {name: of_each[key] for name, of_each in reasons.items()} for key in samples}
    return {
        uid: by_key.get(key, {})
        | {(pool.node_pool or pool).name: why.reason for pool, why in prover.extenders.ruled_out.get(uid, {}).items()}
        for uid, key in keys.items()
    }


def _why_not_bought(plan: Plan, limits_left: Mapping[Limit, int], pool: Pool) -> str:
    """Of a node that would take the pod."""
    if pool.group.failure:
        return f"it cannot grow: {pool.group.failure}"
    if list(plan.added.values()).count(pool) >= pool.headroom:
        return f"it would be above its maximum size of {pool.group.max_size}"
    if exceeded := pool.exceeds(limits_left):
        resource, node_pool = exceeded[0]
        return f"it would {'be' if node_pool else 'take the cluster'} above its limit of {resource}"
    return "a new node would take the pod, but not its whole gang, or would break another pod's rule"


def _rejections(
    engine: Engine, pool: Pool, pods: Mapping[Hashable, Pod], now: float, otherwise: str
) -> dict[Hashable, str]:
    """For each pod, what the filters say of the pool's new node."""
    cluster, reasons = engine.cluster, {}
    with cluster.what_if():
        pool.join(cluster, probe_name(pool))
        row = cluster.nodes.rows[probe_name(pool)]
        for key, pod in pods.items():
            against = (rejection.reason for _, rejection in engine.evaluate(pod, now).funnel() if rejection.nodes[row])
            reasons[key] = ", ".join(against) or otherwise
    return reasons


def _nearest_misses(
    engine: Engine, pools: Sequence[Pool], pods: Mapping[Hashable, Pod], now: float, otherwise: Callable[[Pool], str]
) -> dict[Hashable, str]:
    """For each pod, what speaks against the offering that gets furthest through the filters; of several, the largest.

    `otherwise` says why an offering that would take the pod is not bought.
    """
    cluster, reasons = engine.cluster, {}
    largest_first = sorted(pools, key=lambda pool: [-pool.template.allocatable.get(name, 0) for name in (CPU, MEMORY)])
    with cluster.what_if():
        for pool in largest_first:
            pool.join(cluster, probe_name(pool))
        rows = np.array([cluster.nodes.rows[probe_name(pool)] for pool in largest_first])
        for key, pod in pods.items():
            evaluation = engine.evaluate(pod, now)
            if (feasible := evaluation.feasible[rows]).any():
                reasons[key] = otherwise(largest_first[len(rows) - 1 - int(feasible[::-1].argmax())])  # the smallest
                continue
            funnel = [(plugin, rejection) for plugin, rejection in evaluation.funnel() if rejection.nodes[rows].any()]
            last = [rejection for plugin, rejection in funnel if plugin is funnel[-1][0]]
            objections = np.sum([rejection.nodes[rows] for rejection in last], axis=0)
            nearest = int(np.where(objections > 0, objections, len(last) + 1).argmin())
            against = ", ".join(rejection.reason for rejection in last if rejection.nodes[rows[nearest]])
            reasons[key] = f"no offering takes it; of the nearest, {largest_first[nearest].name}: {against}"
    return reasons
