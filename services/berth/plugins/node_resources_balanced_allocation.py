from __future__ import annotations

import numpy as np

from berth.engine.arrays import Asks, Mask, Scores
from berth.engine.kernels import kernels
from berth.engine.plugin import Cycle, Score
from berth.engine.usage import DemandColumns, Usage
from berth.model.pod import Demand
from berth.model.strict import Strict
from berth.plugins.node_resources_fit import CPU_AND_MEMORY, Resources, is_scored


class BalanceArgs(Strict, frozen=True):
    resources: Resources = CPU_AND_MEMORY


class NodeResourcesBalancedAllocation(Score):
    """Prefers nodes whose resources would be used in equal shares."""

    Args = BalanceArgs

    def __init__(self, args: BalanceArgs) -> None:
        super().__init__(args)
        self._resources = [each.name for each in args.resources or CPU_AND_MEMORY]
        self._scores = DemandColumns(np.uint8, kernels.balance, self._asks)

    def score(self, cycle: Cycle, feasible: Mask) -> Scores | None:
        return self._scores.get(cycle.pod.demand, cycle.cluster.usage)

    def _asks(self, demand: Demand, usage: Usage) -> Asks:
        asked = dict(demand.requests)
        if asked.keys().isdisjoint(self._resources):
            return ()
        scored = [each for each in self._resources if each in asked or is_scored(each, demand)]
        return tuple([(usage.lines.get(each, 0), asked.get(each, 0), 1) for each in scored])
