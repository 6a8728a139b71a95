"""Compares ways for a gang to preempt. Each member's victims are the cheapest, but their sum may not be."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from berth.engine.placement.gang_packing import GangTrial
from berth.engine.state.budgets import budgets_of
from berth.engine.state.cluster import Cluster
from berth.model.pod import Pod
from berth.model.workloads import DisruptionBudget

MEMBERS_COMPARED = 128  # in all the trials that are only made for a comparison


def victims_of(run: Callable[[], GangTrial], cluster: Cluster) -> list[Pod] | None:
    """Those that are not leaving anyway; None if the trial is not whole. The cluster is left as it was."""
    with cluster.what_if():
        trial = run()
    victims = [victim for placed in trial.placed for victim in placed.victims if not victim.terminating]
    return victims if trial.is_whole else None


def total_harm(victims: Sequence[Pod], cluster: Cluster) -> tuple[int, float, int]:
    """In kube-scheduler's order: the budgets that are broken, the highest priority, and how many are lost."""
    charged = Counter(budget.key for victim in victims for budget in budgets_of(victim, cluster))
    broken = sum(max(count - cluster.objects(DisruptionBudget)[key].allowed, 0) for key, count in charged.items())
    return broken, max((victim.priority for victim in victims), default=float("-inf")), len(victims)


def largest_gang(victims: Sequence[Pod]) -> list[Pod]:
    sizes = Counter(victim.gang_key for victim in victims if victim.gang)
    return [victim for key, _ in sizes.most_common(1) for victim in victims if victim.gang_key == key]
