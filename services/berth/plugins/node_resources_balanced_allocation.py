from __future__ import annotations

from berth.engine.arrays import Mask, Scores
from berth.engine.framework.plugin import Cycle, Score
from berth.engine.kernels import kernels
from berth.engine.kernels.recipe import ScoreFormula
from berth.model.strict import Strict
from berth.plugins.node_resources_fit import CPU_AND_MEMORY, Resources, weighed


class BalanceArgs(Strict, frozen=True):
    resources: Resources = CPU_AND_MEMORY


class NodeResourcesBalancedAllocation(Score):
    """Prefers nodes whose resources would be used in equal shares."""

    Args = BalanceArgs

    def __init__(self, args: BalanceArgs) -> None:
        super().__init__(args)
        self._scores = kernels.RequestColumns("balance", weighed(args.resources))

    def score(self, cycle: Cycle, feasible: Mask) -> Scores | None:
        return self._scores.get(cycle.pod.demand, cycle.cluster.usage.ledger)

    def score_formulas(self, cycle: Cycle) -> list[ScoreFormula]:
        return [self._scores]
