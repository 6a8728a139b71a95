"""From groups and supplies to the solver's matrices, and from its patterns back to pods."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from berth.estimator.cutting import CuttingStock
from berth.estimator.limits import Limit
from berth.estimator.offers import Offers
from berth.estimator.patterns import Problem
from berth.estimator.pod_groups import MOST_GROUPS, PodEquivalenceGroup
from berth.estimator.pools import Supply
from berth.model.pod import Pod

_PRIORITY_STEP = 128.0  # a pod outweighs a whole node of pods one priority below it
_PRIORITIES_TOLD_APART = 4  # the highest ones; the solver's precision is finite


def purchase(
    groups: Sequence[PodEquivalenceGroup],
    supplies: Sequence[Supply],
    offers: Offers,
    limits: Mapping[Limit, int],
    deadline: float,
) -> Iterator[tuple[Supply, list[Pod]]]:
    """Each node to use, with its pods. `limits` is how much more of each resource the cluster may get."""
    taken, left = Counter[Supply](), dict(limits)
    units_wanted = sum(len(group.units) for group in groups)
    may_run_out = bool(limits) or any(supply.nodes < units_wanted for supply in supplies)
    for batch in _batches(groups, by_priority=may_run_out) if supplies else ():
        problem = _problem(batch, supplies, offers, [supply.nodes - taken[supply] for supply in supplies], left)
        for index, counts in CuttingStock(problem, deadline).solve():
            supply = supplies[index]
            taken[supply] += 1
            if not supply.ordered:
                left = {limit: amount - limit.taken_by(supply.pool.template) for limit, amount in left.items()}
            units = (unit for group, count in zip(batch, counts, strict=True) if count for unit in group.take(count))
            yield supply, [pod for unit in units for pod in unit]


def _batches(groups: Sequence[PodEquivalenceGroup], *, by_priority: bool) -> list[list[PodEquivalenceGroup]]:
    """The solver takes only so many groups at once. Those that cannot share a node lose nothing by being parted.

    So each zone, say, gets a batch, and the groups that can go anywhere are dealt out among them.
    """
    if len(groups) <= MOST_GROUPS or (by_priority and len({group.priority for group in groups}) > 1):
        return [list(groups[start : start + MOST_GROUPS]) for start in range(0, len(groups), MOST_GROUPS)]
    batches: list[list[PodEquivalenceGroup]] = []
    widest = max(len(group.pools) for group in groups)
    for group in sorted(groups, key=lambda group: 2 * len(group.pools) > widest):  # those with little choice first
        near = [batch for batch in batches if len(batch) < MOST_GROUPS and not batch[0].pools.isdisjoint(group.pools)]
        if near:
            min(near, key=len).append(group)
        else:
            batches.append([group])
    return batches


def _problem(
    groups: Sequence[PodEquivalenceGroup],
    supplies: Sequence[Supply],
    offers: Offers,
    counts: list[int],
    limits: dict[Limit, int],
) -> Problem:
    resources = sorted({name for group in groups for name in group.needs})
    priorities = sorted({group.priority for group in groups})[-_PRIORITIES_TOLD_APART:]
    weights = {priority: _PRIORITY_STEP**rank for rank, priority in enumerate(priorities)}
    taken = [[0 if supply.ordered else limit.taken_by(supply.pool.template) for supply in supplies] for limit in limits]
    uses = np.array(taken, float).reshape(-1, len(supplies))  # limit x supply
    scale = np.maximum(uses.max(axis=1), 1)  # bytes and counts in one matrix upset the solver
    left = np.maximum(np.array(list(limits.values()), float), 0)
    # A supply that has a node for each unit cannot run out, and needs no row.
    scarce = np.array(counts) < sum(len(group.units) for group in groups)
    free = [[max(offers.free[supply.pool][name], 0) for name in resources] for supply in supplies]
    return Problem(
        sizes=np.array([[group.needs[name] for name in resources] for group in groups], float),
        wanted=np.array([len(group.units) for group in groups], float),
        worth=np.array([len(group.units[0]) * weights.get(group.priority, 1.0) for group in groups]),
        most=np.array([[group.most_on(supply.pool) for group in groups] for supply in supplies], float),
        clashes=np.array([[group is not other and group.clashes(other) for other in groups] for group in groups]),
        capacity=np.array(free, float),
        costs=np.array([0.0 if supply.ordered else supply.pool.cost for supply in supplies]),
        uses=np.vstack([np.eye(len(supplies))[scarce], uses / scale[:, None]]),
        limits=np.concatenate([np.array(counts)[scarce], left / scale]),
    )
