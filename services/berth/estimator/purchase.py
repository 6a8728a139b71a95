"""From lots and supplies to the solver's matrices, and from its patterns back to pods."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from berth.estimator.cutting import CuttingStock, Problem
from berth.estimator.domains import Supply
from berth.estimator.offers import Offers
from berth.estimator.pod_groups import MOST_LOTS, PodEquivalenceGroup
from berth.model.pod import Pod

_PRIORITY_STEP = 128.0  # a pod outweighs a whole node of pods one priority below it, for the top four priorities


def purchase(
    lots: Sequence[PodEquivalenceGroup],
    supplies: Sequence[Supply],
    offers: Offers,
    limits: Mapping[str, int],
    deadline: float,
) -> Iterator[tuple[Supply, list[Pod]]]:
    """Each node to use, with its pods. `limits` is how much more of each resource the cluster may get."""
    taken, left = Counter[Supply](), dict(limits)
    for start in range(0, len(lots) if supplies else 0, MOST_LOTS):
        some = lots[start : start + MOST_LOTS]
        units = [iter(lot.units) for lot in some]
        problem = _problem(some, supplies, offers, [each.nodes - taken[each] for each in supplies], left)
        for index, counts in CuttingStock(problem, deadline).solve():
            supply = supplies[index]
            taken[supply] += 1
            if not supply.ordered:
                left = {name: amount - supply.pool.template.allocatable.get(name, 0) for name, amount in left.items()}
            yield (
                supply,
                [pod for lot, count in zip(units, counts, strict=True) for _ in range(count) for pod in next(lot)],
            )


def _problem(
    lots: Sequence[PodEquivalenceGroup],
    supplies: Sequence[Supply],
    offers: Offers,
    counts: list[int],
    limits: dict[str, int],
) -> Problem:
    resources = sorted({name for lot in lots for name in lot.needs})
    ranks = {priority: rank for rank, priority in enumerate(sorted({lot.priority for lot in lots}))}
    limited = np.array(
        [[0 if x.ordered else x.pool.template.allocatable.get(name, 0) for x in supplies] for name in limits], float
    )
    scale = np.maximum(
        limited.reshape(-1, len(supplies)).max(axis=1), 1
    )  # bytes and counts in one matrix upset the solver
    return Problem(
        sizes=np.array([[lot.needs[name] for name in resources] for lot in lots], float),
        wanted=np.array([len(lot.units) for lot in lots], float),
        worth=np.array(
            [len(lot.units[0]) * _PRIORITY_STEP ** max(0, ranks[lot.priority] - max(0, len(ranks) - 4)) for lot in lots]
        ),
        most=np.array(
            [[lot.most_on_a_node if each.pool in lot.pools else 0 for lot in lots] for each in supplies], float
        ),
        clashes=np.array([[one is not other and one.clashes(other) for other in lots] for one in lots]),
        room=np.array([[max(offers.room[each.pool][name], 0) for name in resources] for each in supplies], float),
        costs=np.array([0.0 if each.ordered else each.pool.cost for each in supplies]),
        uses=np.vstack([np.eye(len(supplies)), limited.reshape(-1, len(supplies)) / scale[:, None]]),
        limits=np.concatenate([counts, np.maximum(np.array(list(limits.values()), float), 0) / scale]),
    )
