"""Which disruption budgets cover a pod."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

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


class Disruptions:
    """What the budgets still allow, while a plan evicts pods."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._spent: Counter[str] = Counter()

    def _charged(self, pod: Pod) -> list[DisruptionBudget]:
        budgets = [] if pod.finished else budgets_of(pod, self._cluster)
        return [
            x for x in budgets if pod.name not in x.disrupted and (pod.ready or x.unhealthy_policy != "AlwaysAllow")
        ]

    def objection(self, pods: Sequence[Pod]) -> str:
        """Why the API server would not evict all of these, if it would not."""
        asked: Counter[str] = Counter()
        for pod in pods:
            budgets = self._charged(pod)
            if len(budgets) > 1:
                return f"several PodDisruptionBudgets cover {pod.key}, so the API server refuses to evict it"
            for each in budgets:
                asked[each.key] += 1
                if asked[each.key] + self._spent[each.key] > each.allowed:
                    return f"PodDisruptionBudget {each.key} allows no {'further ' * (each.allowed > 0)}disruption"
        return ""

    def spend(self, pods: Sequence[Pod]) -> None:
        self._spent.update(each.key for pod in pods for each in self._charged(pod))
