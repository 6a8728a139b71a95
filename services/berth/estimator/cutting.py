"""The cutting-stock problem: cover the demand for items with patterns, each of which fills one bin, at least cost.

There are too many patterns to list. So the linear programme starts with a few, and its dual prices guide the search for
better ones (column generation). A dive then fixes whole bins, and a small integer programme polishes the result.
Every step is limited by a count, so that the same problem has the same answer; the deadline is only a safety net.
"""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import highspy
import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import Floats

Ints = NDArray[np.int64]
Pattern = tuple[int, tuple[int, ...]]  # a bin, and how many of each item it holds

_FIRST_FILLS, _DIVE_FILLS = 384, 128  # tried at once in the search for patterns
_PART_FILLED_AT_ONCE = 0.25  # of what is free in a bin, by several of one item
_PROMISING_BINS = 16  # among which those fills are shared
_SEARCHES_A_SURVEY = 4  # after so many, every bin gets a fill again
_MANY = 2**20
_FIRST_ROUNDS, _DIVE_ROUNDS, _LAST_ROUNDS = 80, 1, 2  # of the search, before each step of the dive
_LAST_BINS = 16  # which get more care, since no later bin can make up for them
_TAIL_ROUNDS, _TAIL_GAIN = 4, 0.001  # the search ends once so many rounds have saved less than this part of the cost
_PART_FIXED_AT_ONCE = 0.15  # so that the steps of a dive grow with the logarithm of the number of bins
_MOST_COLUMNS_TO_POLISH = 250
_DUAL_SIMPLEX, _PRIMAL_SIMPLEX = 1, 4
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


def _undominated(problem: Problem) -> NDArray[np.bool_]:
    """The bins for which no other is as cheap, holds as much and uses no more of any limit. Of equals, the first."""
    merits = np.column_stack([-problem.costs, problem.capacity, problem.most, -problem.uses.T])
    useful = np.zeros(len(merits), bool)
    for bin_ in np.lexsort(-merits.T[::-1]):  # a bin can be outdone only by one before it
        useful[bin_] = problem.most[bin_].any() and not (merits[useful] >= merits[bin_]).all(axis=1).any()
    return useful


class _Filler:
    """Fills many bins greedily at once, each with its own noise. A resource weighs more the less is left of it.

    The solver spends most of its time here. So which items fit is looked up, not compared, and only that is exact:
    the choice among them is made in single precision.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, self._random = problem, np.random.default_rng(0)
        self._compatible = ~problem.clashes
        self._rough_sizes = problem.sizes.T.astype(np.float32)
        # For each resource: the sizes that occur, and which items fit if none, one, two ... of those sizes do.
        self._steps = [np.unique(sizes) for sizes in problem.sizes.T]
        self._fitting = [
            sizes <= np.append(-np.inf, steps)[:, None]
            for sizes, steps in zip(problem.sizes.T, self._steps, strict=True)
        ]

    def fill(self, values: Floats, wanted: Floats, bins: Ints) -> Ints:
        """How many of each item each of the bins holds."""
        problem = self._problem
        free, most = problem.capacity[bins], np.minimum(problem.most[bins], wanted)
        noise = self._random.uniform(0, 0.25, (len(bins), 1)) * self._random.standard_normal(most.shape)
        liking, tilt = (values * np.exp(noise)).astype(np.float32), self._random.uniform(0.3, 1, free.shape)
        candidates = (most > 0) & (values > 0)
        fills, rows = np.zeros(most.shape, np.int64), np.arange(len(bins))
        while len(rows):  # the bins that are not full; `free`, `liking`, `tilt` and `candidates` have only those
            for resource, steps in enumerate(self._steps):
                candidates &= self._fitting[resource][steps.searchsorted(free[:, resource], "right")]
            bulk = (tilt / np.maximum(free, 1)).astype(np.float32) @ self._rough_sizes
            items = (liking * candidates / (bulk + 1e-12)).argmax(axis=1)
            going = candidates[np.arange(len(rows)), items]
            if not going.all():
                rows, items, free = rows[going], items[going], free[going]
                liking, tilt, candidates = liking[going], tilt[going], candidates[going]
            # While a bin is far from full, several of an item go in at once.
            sizes = problem.sizes[items]
            several = (free / np.maximum(sizes, 1e-9)).min(axis=1, initial=_MANY) * _PART_FILLED_AT_ONCE
            counts = np.clip(several, 1, np.ceil(most[rows, items]) - fills[rows, items]).astype(np.int64)
            fills[rows, items] += counts
            free -= sizes * counts[:, None]
            candidates[np.arange(len(rows)), items] = fills[rows, items] < most[rows, items]
            candidates &= self._compatible[items]
        return fills


class CuttingStock:
    def __init__(self, problem: Problem, deadline: float) -> None:
        self._problem, self._deadline = problem, deadline
        self._items = len(problem.wanted)
        self._costs = problem.costs / max(problem.costs.max(), 1e-9) + 1e-4  # even a free bin is not to be wasted
        self._penalties = 100 * problem.worth
        self._wanted, self._limits = problem.wanted.copy(), problem.limits.copy()
        self._filler, self._fills = _Filler(problem), _FIRST_FILLS
        self._useful = _undominated(problem)
        self._samples = np.zeros((len(self._costs), self._items), np.int64)  # bin x item: the last fill of each
        self._searches, self._is_ending = 0, False
        self._patterns: dict[Pattern, None] = {}
        self._contents = np.zeros((0, self._items), np.int64)  # pattern x item, for those that the dive has seen
        self._lp = solver()
        rows = self._items + len(problem.limits)
        self._lp.addRows(rows, np.zeros(rows), np.zeros(rows), 0, [], [], [])
        for item, penalty in enumerate(self._penalties):
            self._lp.addCol(penalty, 0, _INFINITY, 1, [item], [1.0])

    def solve(self) -> list[Pattern]:
        """One pattern for each bin to use. Together they hold no more of an item than is wanted."""
        dived = self._dive()
        polished = self._polish(dived) if len(self._patterns) <= _MOST_COLUMNS_TO_POLISH else dived
        return min((self._tidied(chosen) for chosen in (dived, polished)), key=self._cost_of)

    def _dive(self) -> list[Pattern]:
        chosen: list[Pattern] = []
        rounds = _FIRST_ROUNDS
        while self._wanted.any():
            amounts, patterns = self._relax(rounds), list(self._patterns)
            usable = [at for at in np.flatnonzero(amounts > 1e-6).tolist() if self._is_affordable(patterns[at][0])]
            if not usable:
                break
            whole = [(at, int(amounts[at] + 1e-6)) for at in usable if amounts[at] + 1e-6 >= 1]
            for at, count in whole:
                chosen += self._fix(patterns[at], count)
            if not whole:
                chosen += self._round_up(patterns, amounts, usable)
            rounds, self._fills = _DIVE_ROUNDS if amounts.sum() > _LAST_BINS else _LAST_ROUNDS, _DIVE_FILLS
            self._is_ending = amounts.sum() <= _LAST_BINS / 4  # then the best bin changes with every step
            self._retire_oversized(patterns, np.flatnonzero(amounts > 1e-6).tolist())
        return chosen

    def _fix(self, pattern: Pattern, count: int) -> list[Pattern]:
        bin_, contents = pattern
        self._wanted = np.maximum(self._wanted - count * np.array(contents), 0)
        self._limits = np.maximum(self._limits - count * self._problem.uses[:, bin_], 0)
        return [pattern] * count

    def _round_up(self, patterns: list[Pattern], amounts: Floats, usable: list[int]) -> list[Pattern]:
        """Fix the patterns that are nearest to a whole bin: several while many bins remain to make up for a mistake."""
        nearest, *others = sorted(usable, key=lambda at: -amounts[at])
        fixed = self._fix(patterns[nearest], 1)
        for at in others[: int(amounts.sum() * _PART_FIXED_AT_ONCE)]:
            bin_, contents = patterns[at]
            if self._is_affordable(bin_) and (contents <= self._wanted).all():
                fixed += self._fix(patterns[at], 1)
        return fixed

    def _retire_oversized(self, patterns: list[Pattern], in_use: list[int]) -> None:
        """A pattern with more than is still wanted would let the programme buy a fraction of a bin too cheaply."""
        if newer := [counts for _, counts in patterns[len(self._contents) :]]:
            self._contents = np.vstack([self._contents, newer])
        held = self._contents
        affordable = self._affordable()
        retired = np.flatnonzero((held > self._wanted).any(axis=1) | ~affordable[[bin_ for bin_, _ in patterns]])
        self._lp.changeColsBounds(len(retired), retired + self._items, np.zeros(len(retired)), np.zeros(len(retired)))
        for at in in_use:
            if affordable[patterns[at][0]]:
                self._add((patterns[at][0], tuple(np.minimum(held[at], self._wanted).astype(int).tolist())))

    def _is_affordable(self, bin_: int) -> bool:
        return bool((self._problem.uses[:, bin_] <= self._limits + 1e-9).all())

    def _affordable(self) -> NDArray[np.bool_]:
        return np.asarray((self._problem.uses <= self._limits[:, None] + 1e-9).all(axis=0))

    def _set_bounds(self, wanted: Floats, limits: Floats) -> None:
        for row, (low, high) in enumerate(
            [*((least, _INFINITY) for least in wanted), *((-_INFINITY, most) for most in limits)]
        ):
            self._lp.changeRowBounds(row, low, high)

    def _relax(self, rounds: int) -> Floats:
        """How much of each pattern the linear programme takes, once it has been offered better ones."""
        self._set_bounds(self._wanted, self._limits)
        costs = []
        for round_ in range(_FIRST_ROUNDS + 1):
            # New bounds leave the last solution feasible for the dual simplex, and new patterns for the primal one.
            self._lp.setOptionValue("simplex_strategy", _PRIMAL_SIMPLEX if round_ else _DUAL_SIMPLEX)
            self._lp.run()
            costs.append(self._lp.getObjectiveValue())
            tails_off = round_ >= _TAIL_ROUNDS and costs[-1] > (1 - _TAIL_GAIN) * costs[-1 - _TAIL_ROUNDS]
            solution = self._lp.getSolution()
            taken, duals = np.array(solution.col_value), np.array(solution.row_dual)
            covers_all = taken[: self._items].max() < 1e-6
            enough = covers_all and (round_ >= rounds or tails_off or time.monotonic() > self._deadline)
            if enough or round_ == _FIRST_ROUNDS or not self._add_better(duals):
                break
        return taken[self._items :]

    def _add_better(self, duals: Floats) -> bool:
        open_bins = np.flatnonzero(self._affordable() & self._useful)
        if not len(open_bins):
            return False
        values, costs = np.maximum(duals[: self._items], 0), self._costs - duals[self._items :] @ self._problem.uses
        bins = self._bins_to_fill(open_bins, values, costs)
        fills = self._filler.fill(values, self._wanted, bins)
        gains = (fills @ values - costs[bins]) / self._costs[bins]
        added, most_for_a_bin = Counter[int](), max(3, self._items // min(len(open_bins), _PROMISING_BINS))
        room = most_for_a_bin * _PROMISING_BINS
        for at in np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > 1e-3)].tolist():
            if room and added[bins[at]] < most_for_a_bin and self._add((int(bins[at]), tuple(fills[at].tolist()))):
                added[bins[at]] += 1
                room -= 1
        return bool(added)

    def _bins_to_fill(self, open_bins: Ints, values: Floats, costs: Floats) -> Ints:
        """A catalogue has too many bins to search each well. One fill of each shows which are worth more."""
        if len(open_bins) <= _PROMISING_BINS:
            return np.resize(open_bins, self._fills)
        self._searches += 1
        if self._searches % _SEARCHES_A_SURVEY == 1 or self._is_ending:
            self._samples[open_bins] = self._filler.fill(values, self._wanted, open_bins)
        worth = np.minimum(self._samples[open_bins], self._wanted) @ values
        return np.resize(open_bins[np.argsort(-worth / costs[open_bins], kind="stable")[:_PROMISING_BINS]], self._fills)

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
        self._lp.setOptionValue("simplex_strategy", _DUAL_SIMPLEX)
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
