"""The twin of runs.c, made of the other plain kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from berth.engine.arrays import Mask, Scores
from berth.engine.kernels import plain
from berth.engine.kernels.recipe import Attraction, FilterFormula, Limit, Recipe, ScoreFormula, Spreading
from berth.model.pod import Requests

_LEADERS = 3
_Weighted = list[tuple[Scores, int, str]]


def place_run(
    recipes: list[Recipe],
    demands: list[Requests],
    ledger: plain.Ledger,
    names: list[str],
    chosen: list[str],
    records: list[Any] | None,
) -> None:
    """Adds each pod's best node to `chosen`, and charges and counts the pod there before it looks at the next.

    It stops before a pod that has no feasible node, or that would make a sum inexact. For each pod that it places, it
    adds the fields of a ScoreRecord to `records`.
    """
    for recipe, demand in zip(recipes, demands, strict=True):
        masks = [_passes(formula, demand, ledger) for formula in recipe.filters]
        feasible = plain.all_of([np.ones(len(names), np.bool_), *masks])
        if not feasible.any():
            break
        given = [(_scores(formula, demand, ledger, feasible), weight, name) for formula, weight, name in recipe.scorers]
        weighted = [(scores, weight, name) for scores, weight, name in given if scores is not None]
        row = plain.best(feasible, weighted)
        if not ledger.stays_exact(demand, row, 1):
            break
        if records is not None:
            records.append(_record(feasible, weighted, names))
        ledger.charge(demand, row, 1)
        for by_topology in recipe.counted_in:
            for counts in by_topology.values():
                counts.add(row, 1)
        chosen.append(names[row])


def _passes(formula: FilterFormula, demand: Requests, ledger: plain.Ledger) -> Mask:
    if isinstance(formula, Limit):
        limit = formula.pods + (formula.counts.fewest() if formula.above_fewest else 0)
        return np.asarray(formula.counts.at_most(limit) != formula.inverted)
    return formula if isinstance(formula, np.ndarray) else np.asarray(formula.get(demand, ledger))


def _scores(formula: ScoreFormula, demand: Requests, ledger: plain.Ledger, feasible: Mask) -> Scores | None:
    if isinstance(formula, int):
        return np.full(len(feasible), formula, np.uint8)
    if isinstance(formula, Spreading):
        scored = feasible if formula.scored is None else feasible & formula.scored
        weighted = [(counts, plain.spread_weight(counts.domains_among(scored))) for counts in formula.counts]
        return plain.normalize_reversed(weighted, formula.base, scored)
    if isinstance(formula, Attraction):
        weighted = [(counts, weight) for counts, weight in formula.weighted_counts if counts]
        return plain.normalize(weighted, 0.0, feasible) if weighted else None
    return formula(feasible) if callable(formula) else formula.get(demand, ledger)


def _record(feasible: Mask, weighted: _Weighted, names: list[str]) -> tuple[Any, ...]:
    left, leaders = feasible.copy(), list[tuple[str, tuple[int, ...]]]()
    while len(leaders) < _LEADERS and (row := plain.best(left, weighted)) >= 0:
        left[row] = False
        leaders.append((names[row], tuple(scores.item(row) * weight for scores, weight, _ in weighted)))
    return len(names), plain.count(feasible), tuple(name for _, _, name in weighted), tuple(leaders)
