"""What the plugins do for a pod, as data that `place_run` follows without calling them.

A formula holds the columns and counts that it reads, not their values, so it stays true as pods come and go.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from berth.engine.arrays import Floats, Mask, Scores
from berth.engine.kernels.plain import Counts, RequestColumns, WeightedCounts


class Limit(NamedTuple):
    """Passes the nodes whose domain has no more than so many of the counted pods."""

    counts: Counts
    pods: int
    above_fewest: bool = False  # so many more than the emptiest domain has
    inverted: bool = False  # passes the other nodes instead


class Spreading(NamedTuple):
    """Scores a node the higher, the fewer of the counted pods its domains have."""

    counts: tuple[Counts, ...]
    base: float | Floats
    scored: Mask | None  # the other nodes get 0; None: all are scored


class Attraction(NamedTuple):
    """Scores a node by the weighted counts of its domains. While all are empty, it has no opinion."""

    weighted_counts: tuple[WeightedCounts, ...]


FilterFormula = Mask | RequestColumns | Limit
# The last two: one score for all nodes, and a function of the feasible nodes.
ScoreFormula = RequestColumns | Spreading | Attraction | int | Callable[[Mask], Scores]
Scorer = tuple[ScoreFormula, int, str]  # with its weight and its plugin's name


class Recipe(NamedTuple):
    filters: tuple[FilterFormula, ...]
    scorers: tuple[Scorer, ...]
    counted_in: tuple[Mapping[Any, Counts], ...]  # the counts that the pod adds to, as the values of live dicts
