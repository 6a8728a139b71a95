"""The descheduler's ten strategies. Each says what it objects to, and where would be better; none evaluates a fit."""

from berth.moves.policy_schema import MAKE_ROOM
from berth.rebalancer.strategies import anti_affinity, duplicates, life_time, lifecycle, node_rules, spread, utilization
from berth.rebalancer.strategies.base import Strategy

STRATEGIES: dict[str, type[Strategy]] = {
    strategy.__name__: strategy
    for strategy in (
        duplicates.RemoveDuplicates,
        utilization.LowNodeUtilization,
        utilization.HighNodeUtilization,
        node_rules.RemovePodsViolatingNodeAffinity,
        node_rules.RemovePodsViolatingNodeTaints,
        anti_affinity.RemovePodsViolatingInterPodAntiAffinity,
        spread.RemovePodsViolatingTopologySpreadConstraint,
        lifecycle.RemovePodsHavingTooManyRestarts,
        life_time.PodLifeTime,
        lifecycle.RemoveFailedPods,
    )
}
BALANCING = frozenset({MAKE_ROOM, *(name for name, strategy in STRATEGIES.items() if strategy.balances)})
