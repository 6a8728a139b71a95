"""The cutting-stock problem: cover the demand for items with patterns, each of which fills one bin, at least cost.

There are too many patterns to list. So the linear programme starts with a few, and its dual prices guide the search for
better ones (column generation). A dive then fixes whole bins, and a small integer programme polishes the result.
Every step is limited by a count, so that the same problem has the same answer; the deadline is only a safety net.
"""

from __future__ import annotations

import time
from collections import Counter
from typing import Any

import highspy
import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import Floats
from berth.estimator.patterns import Filler, Ints, Pattern, Problem, of_one_item, undominated

_FIRST_FILLS, _DIVE_FILLS = 384, 128  # tried at once in the search for patterns
_CATALOGUE_HASTE = 2  # with more bins than are searched at once, the fills are so many times fewer and the tail shorter
_PROMISING_BINS = 16  # among which those fills are shared
_SEARCHES_A_SURVEY = 4  # after so many, every bin gets a fill again
_INERTIA = 0.7  # dual prices swing from round to round, so the search follows their moving average
_MANY_LEFT_OUT = 16  # items. Then a limit binds, and a dive does not search on for patterns that cover all.
_FIRST_ROUNDS, _DIVE_ROUNDS, _LAST_ROUNDS = 80, 1, 2  # of the search, before each step of the dive
_LAST_BINS = 16  # which get more care, since no later bin can make up for them
_TAIL_ROUNDS, _TAIL_GAIN = 4, 0.001  # the search ends once so many rounds have saved less than this part of the cost
_PART_FIXED_AT_ONCE = 0.15  # so that the steps of a dive grow with the logarithm of the number of bins
_MOST_COLUMNS_TO_POLISH = 250
_DUAL_SIMPLEX, _PRIMAL_SIMPLEX = 1, 4
_INFINITY = highspy.kHighsInf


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
        self._useful = undominated(problem)
        self._haste = _CATALOGUE_HASTE if self._useful.sum() > _PROMISING_BINS else 1
        self._filler, self._fills = Filler(problem), _FIRST_FILLS // self._haste
        self._samples = np.zeros((len(self._costs), self._items), np.int64)  # bin x item: the last fill of each
        self._searches, self._is_ending, self._is_short = 0, False, False
        self._guide: Floats | None = None  # item
        self._patterns: dict[Pattern, None] = {}
        self._contents = np.zeros((0, self._items), np.int64)  # pattern x item, for those that the dive has seen
        self._lp = solver()
        rows = self._items + len(problem.limits)
        self._lp.addRows(rows, np.zeros(rows), np.zeros(rows), 0, [], [], [])
        for item, penalty in enumerate(self._penalties):
            self._lp.addCol(penalty, 0, _INFINITY, 1, [item], [1.0])

    def solve(self) -> list[Pattern]:
        """One pattern for each bin to use. Together they hold no more of an item than is wanted."""
        for pattern in of_one_item(self._problem, self._costs):
            self._add(pattern)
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
            is_last = amounts.sum() <= _LAST_BINS
            rounds, self._fills = (_LAST_ROUNDS, _DIVE_FILLS) if is_last else (_DIVE_ROUNDS, _DIVE_FILLS // self._haste)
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
        for row, least in enumerate(wanted):
            self._lp.changeRowBounds(row, least, _INFINITY)
        for row, most in enumerate(limits, len(wanted)):
            self._lp.changeRowBounds(row, -_INFINITY, most)

    def _relax(self, rounds: int) -> Floats:
        """How much of each pattern the linear programme takes, once it has been offered better ones."""
        self._set_bounds(self._wanted, self._limits)
        costs = []
        for round_ in range(_FIRST_ROUNDS + 1):
            # New bounds leave the last solution feasible for the dual simplex, and new patterns for the primal one.
            self._lp.setOptionValue("simplex_strategy", _PRIMAL_SIMPLEX if round_ else _DUAL_SIMPLEX)
            self._lp.run()
            costs.append(self._lp.getObjectiveValue())
            tails_off = round_ >= _TAIL_ROUNDS and costs[-1] > (1 - _TAIL_GAIN * self._haste) * costs[-1 - _TAIL_ROUNDS]
            solution = self._lp.getSolution()
            taken, duals = np.array(solution.col_value), np.array(solution.row_dual)
            covers_all = taken[: self._items].max() < 1e-6
            is_done = round_ >= rounds or tails_off or time.monotonic() > self._deadline
            enough = is_done and (covers_all or self._is_short)
            if enough or round_ == _FIRST_ROUNDS or not self._add_better(duals):
                break
        self._is_short = taken[: self._items].sum() > _MANY_LEFT_OUT
        return taken[self._items :]

    def _add_better(self, duals: Floats) -> bool:
        """The average may lead to no pattern that pays at the current prices. Then those guide the search."""
        values = np.maximum(duals[: self._items], 0)
        if self._guide is not None:
            self._guide = _INERTIA * self._guide + (1 - _INERTIA) * values
            if self._search(self._guide, duals):
                return True
        self._guide = values
        return self._search(values, duals)

    def _search(self, guide: Floats, duals: Floats) -> bool:
        open_bins = np.flatnonzero(self._affordable() & self._useful)
        if not len(open_bins):
            return False
        values, costs = np.maximum(duals[: self._items], 0), self._costs - duals[self._items :] @ self._problem.uses
        bins = self._bins_to_fill(open_bins, guide, costs)
        fills = self._filler.fill(guide, self._wanted, bins)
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
