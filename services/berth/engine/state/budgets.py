"""Which disruption budgets cover a pod, and what the Eviction API makes of them.

Preemption does not evict, and reads budgets as kube-scheduler does: see `plugins.victims`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from berth.engine.state.cluster import Cluster, Tracker
from berth.engine.state.indexes import SelectorIndex
from berth.engine.state.journal import Journal
from berth.model.outage import Outage
from berth.model.pod import Pod
from berth.model.selectors import PodSelector
from berth.model.workloads import DisruptionBudget

_MOST_DISRUPTED_PODS = 2000  # the API server evicts no more until the controller has confirmed some


class BudgetIndex(Tracker):
    kinds = (DisruptionBudget,)

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.keys: SelectorIndex[str] = SelectorIndex(cluster.namespace_labels)
        self.changes: Journal[tuple[DisruptionBudget | None, DisruptionBudget | None]] = Journal()

    def object_changed(self, old: DisruptionBudget | None, new: DisruptionBudget | None) -> None:
        if old:
            self.keys.remove(covered_by(old), old.key)
        if new:
            self.keys.add(covered_by(new), new.key)
        self.changes.add((old, new))


def covered_by(budget: DisruptionBudget) -> PodSelector:
    return PodSelector(budget.selector, (budget.namespace,))


def budgets_of(pod: Pod, cluster: Cluster) -> list[DisruptionBudget]:
    budgets = cluster.objects(DisruptionBudget)
    return [budgets[key] for key in cluster.tracker(BudgetIndex).keys.matching(pod)] if budgets else []


def unreadable_budgets(cluster: Cluster) -> str:
    """Why no pod may be preempted or evicted, if the budgets are out."""
    outages = cluster.objects(Outage).values()
    return next((outage.problem for outage in outages if outage.kind == "DisruptionBudget"), "")


class Charge(NamedTuple):
    """What one eviction comes to."""

    budget: DisruptionBudget | None = None  # it takes one of this budget's allowed disruptions
    refusal: str = ""  # or it is refused, however many are allowed


def charge_for(pod: Pod, cluster: Cluster) -> Charge:
    """In the order in which the API server decides."""
    if pod.finished or pod.terminating:
        return Charge()
    budgets = budgets_of(pod, cluster)
    lacks_status = pod.phase == "Pending" and any(_lacks_status(pod, budget) for budget in budgets)
    if not budgets or (pod.phase == "Pending" and not lacks_status):
        return Charge()
    if len(budgets) > 1:
        return Charge(refusal=f"several PodDisruptionBudgets cover {pod.key}, so the API server refuses to evict it")
    budget = budgets[0]
    is_met = budget.current_healthy >= budget.desired_healthy > 0
    if not (pod.ready or lacks_status) and (is_met or budget.unhealthy_policy == "AlwaysAllow"):
        return Charge()
    if budget.stale:
        return Charge(refusal=f"PodDisruptionBudget {budget.key} has a status that is older than its spec")
    if len(budget.disrupted) > _MOST_DISRUPTED_PODS:
        return Charge(refusal=f"PodDisruptionBudget {budget.key} has too many evictions that are not confirmed")
    return Charge(budget)


def _lacks_status(pod: Pod, budget: DisruptionBudget) -> bool:
    return budget.pending_pods is not None and pod.name not in budget.pending_pods


class Disruptions:
    """What the budgets still allow, while a plan evicts pods."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._spent: Counter[str] = Counter()

    def objection(self, pods: Sequence[Pod]) -> str:
        """Why the API server would not evict all of these, if it would not."""
        if problem := unreadable_budgets(self._cluster):
            return problem
        asked: Counter[str] = Counter()
        for pod in pods:
            budget, refusal = charge_for(pod, self._cluster)
            if refusal:
                return refusal
            if budget:
                asked[budget.key] += 1
                if asked[budget.key] + self._spent[budget.key] > budget.allowed:
                    further = "further " if budget.allowed > 0 else ""
                    return f"PodDisruptionBudget {budget.key} allows no {further}disruption"
        return ""

    def spend(self, pods: Sequence[Pod]) -> None:
        self._spent.update(budget.key for pod in pods if (budget := charge_for(pod, self._cluster).budget))
