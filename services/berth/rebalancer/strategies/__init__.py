"""The descheduler's ten strategies. Each says what it objects to, and where would be better; none judges a fit."""

from berth.rebalancer.strategies import duplicates, lifecycle, node_rules, pod_rules, utilization
from berth.rebalancer.strategies.base import Strategy

STRATEGIES: dict[str, type[Strategy]] = {
    each.__name__: each
    for each in (
        duplicates.RemoveDuplicates,
        utilization.LowNodeUtilization,
        utilization.HighNodeUtilization,
        node_rules.RemovePodsViolatingNodeAffinity,
        node_rules.RemovePodsViolatingNodeTaints,
        pod_rules.RemovePodsViolatingInterPodAntiAffinity,
        pod_rules.RemovePodsViolatingTopologySpreadConstraint,
        lifecycle.RemovePodsHavingTooManyRestarts,
        lifecycle.PodLifeTime,
        lifecycle.RemoveFailedPods,
    )
}
