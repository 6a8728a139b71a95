"""The cutting-stock problem: cover the demand for items with patterns, each of which fills one bin, at least cost.

There are too many patterns to list. So the linear programme starts with a few, and its dual prices guide the search for
better ones (column generation). A dive then fixes whole bins, and a small integer programme polishes the result.
Every step is limited by a count, so that the same problem has the same answer; the deadline is only a safety net.
"""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

import highspy
import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import Floats

Ints = NDArray[np.int64]
Pattern = tuple[int, tuple[int, ...]]  # a bin, and how many of each item it holds

_FILLS = 384  # tried at once in the search for patterns
_FIRST_ROUNDS, _DIVE_ROUNDS = 80, 2
_MOST_COLUMNS_TO_POLISH = 250
_INFINITY = highspy.kHighsInf


@dataclass
class Problem:
    sizes: Floats  # item x resource
    wanted: Floats  # item
    worth: Floats  # item: how much worse it is to leave this one out, from 1 up
    most: Floats  # bin x item: the most of the item in one bin; 0 if it may not go there
    clashes: NDArray[np.bool_]  # item x item
    capacity: Floats  # bin x resource
    costs: Floats  # bin
    uses: Floats  # limit x bin: how much of each limit one bin uses
    limits: Floats  # limit


def solver() -> Any:
    made = highspy.Highs()  # type: ignore[no-untyped-call]
    for option, value in (("output_flag", False), ("threads", 1), ("presolve", "off"), ("mip_max_nodes", 100)):
        made.setOptionValue(option, value)
    return made


class CuttingStock:
    def __init__(self, problem: Problem, deadline: float) -> None:
        self._problem, self._deadline = problem, deadline
        self._items = len(problem.wanted)
        self._costs = problem.costs / max(problem.costs.max(), 1e-9) + 1e-4  # even a free bin is not to be wasted
        self._penalties = 100 * problem.worth
        self._wanted, self._limits = problem.wanted.copy(), problem.limits.copy()
        self._random = np.random.default_rng(0)
        self._patterns: dict[Pattern, None] = {}
        self._lp = solver()
        rows = self._items + len(problem.limits)
        self._lp.addRows(rows, np.zeros(rows), np.zeros(rows), 0, [], [], [])
        for item, penalty in enumerate(self._penalties):
            self._lp.addCol(penalty, 0, _INFINITY, 1, [item], [1.0])

    def solve(self) -> list[Pattern]:
        """One pattern for each bin to use. Together they hold no more of an item than is wanted."""
        dived = self._dive()
        polished = self._polish(dived) if len(self._patterns) <= _MOST_COLUMNS_TO_POLISH else dived
        return min((self._tidied(each) for each in (dived, polished)), key=self._cost_of)

    def _dive(self) -> list[Pattern]:
        chosen: list[Pattern] = []
        rounds = _FIRST_ROUNDS
        while self._wanted.any():
            amounts, patterns = self._relax(rounds), list(self._patterns)
            usable = [at for at in np.flatnonzero(amounts > 1e-6) if self._is_affordable(patterns[at][0])]
            if not usable:
                break
            whole = [(at, int(amounts[at] + 1e-6)) for at in usable if amounts[at] + 1e-6 >= 1]
            for at, count in whole or [(max(usable, key=lambda at: amounts[at]), 1)]:
                chosen += [patterns[at]] * count
                self._wanted = np.maximum(self._wanted - count * np.array(patterns[at][1]), 0)
                self._limits = np.maximum(self._limits - count * self._problem.uses[:, patterns[at][0]], 0)
            rounds = _DIVE_ROUNDS
            self._retire_oversized(patterns, np.flatnonzero(amounts > 1e-6).tolist())
        return chosen

    def _retire_oversized(self, patterns: list[Pattern], in_use: list[int]) -> None:
        """A pattern with more than is still wanted would let the programme buy a fraction of a bin too cheaply."""
        held = np.array([counts for _, counts in patterns])
        affordable = np.array([self._is_affordable(bin_) for bin_ in range(len(self._costs))])
        retired = np.flatnonzero((held > self._wanted).any(axis=1) | ~affordable[[bin_ for bin_, _ in patterns]])
        self._lp.changeColsBounds(len(retired), retired + self._items, np.zeros(len(retired)), np.zeros(len(retired)))
        for at in in_use:
            if affordable[patterns[at][0]]:
                self._add((patterns[at][0], tuple(np.minimum(held[at], self._wanted).astype(int).tolist())))

    def _is_affordable(self, bin_: int) -> bool:
        return bool((self._problem.uses[:, bin_] <= self._limits + 1e-9).all())

    def _set_bounds(self, wanted: Floats, limits: Floats) -> None:
        for row, (low, high) in enumerate(
            [*((each, _INFINITY) for each in wanted), *((-_INFINITY, each) for each in limits)]
        ):
            self._lp.changeRowBounds(row, low, high)

    def _relax(self, rounds: int) -> Floats:
        """How much of each pattern the linear programme takes, once it has been offered better ones."""
        self._set_bounds(self._wanted, self._limits)
        for round_ in range(_FIRST_ROUNDS + 1):
            self._lp.run()
            solution = self._lp.getSolution()
            taken, duals = np.array(solution.col_value), np.array(solution.row_dual)
            enough = (round_ >= rounds or time.monotonic() > self._deadline) and taken[: self._items].max() < 1e-6
            if enough or round_ == _FIRST_ROUNDS or not self._add_better(duals):
                break
        return taken[self._items :]

    def _add_better(self, duals: Floats) -> bool:
        open_bins = [each for each in range(len(self._costs)) if self._is_affordable(each)]
        if not open_bins:
            return False
        values, bins = np.maximum(duals[: self._items], 0), np.resize(open_bins, max(_FILLS, 4 * len(open_bins)))
        fills = self._fill(values, bins)
        gains = fills @ values - (self._costs - duals[self._items :] @ self._problem.uses)[bins]
        added, each_bin = dict.fromkeys(open_bins, 0), max(3, self._items // len(open_bins))
        for at in np.argsort(-gains / self._costs[bins], kind="stable"):
            if gains[at] > 1e-3 * self._costs[bins[at]] and added[bins[at]] < each_bin:
                added[bins[at]] += self._add((int(bins[at]), tuple(fills[at].tolist())))
        return any(added.values())

    def _fill(self, values: Floats, bins: Ints) -> Ints:
        """Fill many bins greedily at once, each with its own noise. A resource weighs more the less is left of it."""
        problem, count = self._problem, len(bins)
        left, may = problem.capacity[bins], np.minimum(problem.most[bins], self._wanted) * (values > 0)
        noise = self._random.uniform(0, 0.25, (count, 1)) * self._random.standard_normal(may.shape)
        liking, tilt = values * np.exp(noise), self._random.uniform(0.3, 1, left.shape)
        fills, rows = np.zeros(may.shape, np.int64), np.arange(count)
        while len(rows):
            fitting = may[rows] > 0
            for resource in range(left.shape[1]):
                fitting &= problem.sizes[:, resource] <= left[rows, resource, None]
            going = fitting.any(axis=1)
            rows, fitting = rows[going], fitting[going]
            bulk = (tilt[rows] / np.maximum(left[rows], 1)) @ problem.sizes.T
            items = (fitting * liking[rows] / (bulk + 1e-12)).argmax(axis=1)
            fills[rows, items] += 1
            may[rows, items] -= 1
            may[rows] *= ~problem.clashes[items]
            left[rows] -= problem.sizes[items]
        return fills

    def _add(self, pattern: Pattern) -> bool:
        if pattern in self._patterns or not any(pattern[1]):
            return False
        self._patterns[pattern] = None
        column = np.concatenate([pattern[1], self._problem.uses[:, pattern[0]]])
        rows = np.flatnonzero(column)
        self._lp.addCol(self._costs[pattern[0]], 0, _INFINITY, len(rows), rows, column[rows])
        return True

    def _polish(self, otherwise: list[Pattern]) -> list[Pattern]:
        count = len(self._patterns)
        if not count or (seconds := self._deadline - time.monotonic()) <= 0:
            return otherwise
        columns = np.arange(self._items, self._items + count)
        self._set_bounds(self._problem.wanted, self._problem.limits)
        self._lp.changeColsBounds(count, columns, np.zeros(count), np.full(count, _INFINITY))
        self._lp.changeColsIntegrality(count, columns, np.full(count, highspy.HighsVarType.kInteger))
        self._lp.setOptionValue("time_limit", self._lp.getRunTime() + seconds)
        self._lp.run()
        if not (solution := self._lp.getSolution()).value_valid:
            return otherwise
        amounts = solution.col_value[self._items :]
        return [pattern for pattern, amount in zip(self._patterns, amounts, strict=True) for _ in range(round(amount))]

    def _tidied(self, chosen: list[Pattern]) -> list[Pattern]:
        """Leave out what is not wanted, and move what is left to the cheapest bin that holds it."""
        problem, wanted, tidy = self._problem, self._problem.wanted.copy(), []
        spare = problem.limits - problem.uses[:, [bin_ for bin_, _ in chosen]].sum(axis=1)
        for bin_, counts in chosen:
            held = np.minimum(counts, wanted)
            wanted -= held
            spare = spare + problem.uses[:, bin_]
            if held.any():
                holds = (held @ problem.sizes <= problem.capacity).all(axis=1) & (held <= problem.most).all(axis=1)
                cheaper = (
                    holds & (problem.uses <= spare[:, None] + 1e-9).all(axis=0) & (self._costs < self._costs[bin_])
                )
                best = int(np.where(cheaper, self._costs, np.inf).argmin()) if cheaper.any() else bin_
                spare = spare - problem.uses[:, best]
                tidy.append((best, tuple(held.astype(int).tolist())))
        return tidy

    def _cost_of(self, chosen: list[Pattern]) -> float:
        missing = self._problem.wanted - sum((np.array(counts) for _, counts in chosen), np.zeros(self._items))
        return float(missing @ self._penalties + sum(self._costs[bin_] for bin_, _ in chosen))


def least_price(capacity: Floats, prices: Floats, needed: Floats) -> float:
    """A lower bound: the price of enough of each resource, if nodes could be bought in fractions and pods split."""
    lp = solver()
    lp.addRows(len(needed), (needed > 0).astype(float), np.full(len(needed), _INFINITY), 0, [], [], [])
    for price, offers in zip(prices, capacity / np.maximum(needed, 1), strict=True):
        lp.addCol(price, 0, _INFINITY, len(offers), np.arange(len(offers)), offers)
    lp.run()
    return float(lp.getObjectiveValue())
