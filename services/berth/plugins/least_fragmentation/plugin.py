from __future__ import annotations

from berth.engine.arrays import Mask, Scores
from berth.engine.framework.plugin import ChoosesDevices, Cycle, Score
from berth.engine.kernels import kernels
from berth.plugins.least_fragmentation.tables import Problem, Tables


class LeastFragmentation(Score, ChoosesDevices):
    """Prefers the node, and the devices on it, with which the pod strands least of the GPUs or other accelerators."""

    def score(self, cycle: Cycle, feasible: Mask) -> Scores | None:
        if (problem := self._problem(cycle)) is None:
            return None
        costs = kernels.fragmentation_costs(problem.supply, problem.mix, problem.pod, feasible)
        return kernels.normalize([], -costs, feasible)  # it rounds down, so the least lead tells

    def device_order(self, cycle: Cycle, node: str) -> list[int]:
        if (problem := self._problem(cycle)) is None:
            return []
        row = cycle.nodes.rows[node]
        steps = kernels.least_fragmenting(problem.supply, problem.mix, problem.pod, row).tolist()
        chosen = sorted((step, index) for index, step in enumerate(steps, int(problem.supply.first[row])) if step)
        return [slot for _, accelerator in chosen for slot in problem.accelerators.slots_of(accelerator)]

    def _problem(self, cycle: Cycle) -> Problem | None:
        if self.name not in cycle.state:
            cycle.state[self.name] = cycle.cluster.tracker(Tables).problem_for(cycle.pod)
        problem: Problem | None = cycle.state[self.name]
        return problem
