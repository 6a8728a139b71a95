"""The disruption controller, which keeps the budgets' statuses current while pods come and go."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from berth.engine.state.budgets import budgets_of, charge_for
from berth.engine.state.cluster import Cluster
from berth.model.pod import Pod
from berth.model.workloads import DisruptionBudget


class Budgets:
    """The pods are counted as the controller would. But the input may have only some of those that a status was worked
    out from, so whatever the status differed by at the start, it goes on differing by.
    """

    def __init__(self, cluster: Cluster, pods: Iterable[Pod], is_ready: Callable[[Pod], bool]) -> None:
        self._cluster = cluster
        self._expected, self._healthy = Counter[str](), Counter[str]()  # by a budget's key
        budgets = cluster.objects(DisruptionBudget)
        for pod in pods if budgets else ():
            if pod.active:
                for budget in budgets_of(pod, cluster):
                    self._expected[budget.key] += 1
                    self._healthy[budget.key] += is_ready(pod)
        self._at_the_start = dict(budgets)
        self._offsets = {key: self._offset(budget) for key, budget in budgets.items()}

    def count_healthy(self, pod: Pod, change: int) -> None:
        for budget in budgets_of(pod, self._cluster):
            self._healthy[budget.key] += change

    def count_expected(self, pod: Pod, change: int) -> None:
        """The pod's workload has been scaled by so many."""
        for budget in budgets_of(pod, self._cluster):
            self._expected[budget.key] += change

    def objection(self, pod: Pod, *, ready: bool) -> str:
        """Why the Eviction API refuses the pod now, if it does."""
        for covering in budgets_of(pod, self._cluster):
            self._cluster.apply(self._current(self._at_the_start[covering.key]))
        budget, refusal = charge_for(replace(pod, ready=True, phase="Running") if ready else pod, self._cluster)
        if budget and budget.allowed <= 0:
            counts = f" ({budget.current_healthy} healthy, {budget.desired_healthy} needed)"
            return f"PodDisruptionBudget {budget.key} allows no disruption{counts}"
        return refusal

    def _needed(self, budget: DisruptionBudget) -> int:
        needed = budget.needs(self._expected[budget.key])
        return budget.desired_healthy if needed is None else needed

    def _offset(self, budget: DisruptionBudget) -> int:
        spare = self._healthy[budget.key] - self._needed(budget)
        if budget.allowed == max(0, spare) or (budget.stale and budget.needs(0) is not None):
            return 0
        return (budget.allowed or min(0, budget.current_healthy - budget.desired_healthy)) - spare

    def _current(self, budget: DisruptionBudget) -> DisruptionBudget:
        healthy = self._healthy[budget.key]
        needed = self._needed(budget) - self._offsets[budget.key]
        return replace(
            budget,
            allowed=max(0, healthy - needed),
            current_healthy=healthy,
            desired_healthy=needed,
            disrupted=(),
            stale=False,
        )
