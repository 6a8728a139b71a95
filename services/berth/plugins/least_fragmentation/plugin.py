from __future__ import annotations

import numpy as np

from berth.engine.arrays import MAX_SCORE, Floats, Mask, Scores
from berth.engine.framework.plugin import Cycle, Score
from berth.engine.kernels import kernels
from berth.plugins.least_fragmentation.tables import Tables


class LeastFragmentation(Score):
    """Prefers the node on which the pod strands least of the GPUs, or of other accelerators."""

    def score(self, cycle: Cycle, feasible: Mask) -> Scores | None:
        problem = cycle.cluster.tracker(Tables).problem_for(cycle.pod)
        if problem is None:
            return None
        return _cheapest_first(kernels.fragmentation_costs(*problem, feasible), feasible)


def _cheapest_first(costs: Floats, feasible: Mask) -> Scores:
    """Only the cheapest nodes get the full score, however slight their lead."""
    feasible_costs = costs[feasible]
    lowest, highest = feasible_costs.min(), feasible_costs.max()
    scores = np.zeros(len(costs), np.uint8)
    scores[feasible] = MAX_SCORE - np.ceil((feasible_costs - lowest) / (highest - lowest or 1) * MAX_SCORE)
    return scores
