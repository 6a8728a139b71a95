"""kube-scheduler's rules for whom to preempt first, and for which node's victims do the least harm."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from berth.engine.state.budgets import budgets_of
from berth.engine.state.cluster import Cluster
from berth.model.pod import Pod
from berth.model.workloads import DisruptionBudget

PRIORITY_OFFSET = 2**31  # so that each victim adds to a sum, whatever its priority


class Victim(NamedTuple):
    pod: Pod
    breaks_budget: bool
    is_lost_anyway: bool = False  # it is terminating, or is going for another preemptor


class Harm(NamedTuple):
    """What preempting some victims costs. Less is better, field by field."""

    broken_budgets: int
    highest_priority: float
    sum_of_priorities: int
    victims: int
    seniority: float  # of the oldest among those of the highest priority


def started(pod: Pod) -> float:
    return pod.started or math.inf


def most_important_first(pods: Iterable[Pod]) -> list[Pod]:
    return sorted(pods, key=lambda pod: (-pod.priority, started(pod)))


def resources_that_may_differ(pods: Iterable[Pod]) -> list[str]:
    """Those by which it is worth ordering the pods: none if all ask for the same."""
    sizes = {pod.demand for pod in pods}
    return sorted({resource for size in sizes for resource, _ in size.requests}) if len(sizes) > 1 else []


def budgets_charged(pod: Pod, cluster: Cluster) -> list[DisruptionBudget]:
    """Unlike the Eviction API, kube-scheduler takes an empty selector, and a pod without labels, to match nothing."""
    budgets = budgets_of(pod, cluster) if pod.labels else []
    return [budget for budget in budgets if budget.selector.requirements and pod.name not in budget.disrupted]


def in_order_of_reprieve(pods: Iterable[Pod], cluster: Cluster) -> list[Victim]:
    """The order in which one node's pods get their chance to stay: first those whose loss would break a budget."""
    spent: Counter[str] = Counter()
    victims = []
    for pod in most_important_first(pods):
        budgets = budgets_charged(pod, cluster)
        spent.update(budget.key for budget in budgets)
        victims.append(Victim(pod, any(spent[budget.key] > budget.allowed for budget in budgets)))
    return sorted(victims, key=lambda victim: not victim.breaks_budget)


def harm(victims: Sequence[Victim]) -> Harm:
    victims = [victim for victim in victims if not victim.is_lost_anyway]
    highest = max((victim.pod.priority for victim in victims), default=-math.inf)
    return Harm(
        broken_budgets=sum(victim.breaks_budget for victim in victims),
        highest_priority=highest,
        sum_of_priorities=sum(victim.pod.priority + PRIORITY_OFFSET for victim in victims),
        victims=len(victims),
        seniority=-min((started(victim.pod) for victim in victims if victim.pod.priority == highest), default=0),
    )
