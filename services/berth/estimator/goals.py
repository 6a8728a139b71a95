"""What a scale-up is to achieve, and within which limits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from berth.estimator.catalog.prices import Rates
from berth.estimator.pools import Pool
from berth.model.pod import CPU, MEMORY

_PRIORITIES_TOLD_APART = 3  # each multiplies the costs, and the solver's precision is finite


@dataclass(frozen=True, kw_only=True)
class Goals:
    limits: Mapping[str, int] = field(default_factory=dict)  # for the whole cluster
    prefer_priority: bool = False
    seconds: float = 0.0
    rates: Rates | None = None  # for nodes that have no listed price
    # By group: the UIDs that an earlier plan has for each node on its way.
    promised: Mapping[str, Sequence[Sequence[str]]] = field(default_factory=dict)


def set_costs(pools: Sequence[Pool], *, prefer_priority: bool) -> None:
    """A node costs its price. Unless all have one it costs its size, so that the cheapest plan wastes the least."""
    largest: Counter[str] = Counter()
    for pool in pools:
        for resource, amount in pool.template.allocatable.items():
            if amount and (resource in (CPU, MEMORY) or "/" in resource):
                largest[resource] = max(largest[resource], amount)
    all_priced = all(pool.group.price is not None for pool in pools)
    for pool in pools:
        size = sum(pool.template.allocatable.get(resource, 0) / most for resource, most in largest.items())
        pool.cost = pool.price if all_priced else size
    if prefer_priority:
        _make_lower_priorities_dearer(pools)


def _make_lower_priorities_dearer(pools: Sequence[Pool]) -> None:
    """So much dearer that any node of a higher priority is the better buy."""
    costs = [pool.cost for pool in pools if pool.cost]
    step = 10 * max(costs, default=1) / min(costs, default=1)
    priorities = sorted({pool.group.priority for pool in pools}, reverse=True)
    for pool in pools:
        pool.cost *= step ** min(priorities.index(pool.group.priority), _PRIORITIES_TOLD_APART - 1)
