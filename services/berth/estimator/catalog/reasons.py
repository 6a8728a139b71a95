"""Why no offering of a NodePool helps a pod, in one line and not in one for each offering."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from berth.engine.engine import Engine
from berth.estimator.offers import probe_name
from berth.estimator.pools import Pool
from berth.model.pod import CPU, MEMORY, Pod


def nearest_misses(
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
