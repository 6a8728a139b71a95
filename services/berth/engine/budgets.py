"""Which disruption budgets cover a pod."""

from __future__ import annotations

from berth.engine.cluster import Cluster
from berth.engine.indexes import SelectorIndex
from berth.model.pod import Pod
from berth.model.selectors import PodSelector
from berth.model.workloads import DisruptionBudget


def budgets_of(pod: Pod, cluster: Cluster) -> list[DisruptionBudget]:
    budgets = cluster.objects(DisruptionBudget)
    return [budgets[key] for key in cluster.derived(_index, DisruptionBudget).matching(pod)] if budgets else []


def _index(cluster: Cluster) -> SelectorIndex[str]:
    index: SelectorIndex[str] = SelectorIndex(cluster.namespace_labels)
    for key, budget in cluster.objects(DisruptionBudget).items():
        index.add(PodSelector(budget.selector, (budget.namespace,)), key)
    return index
