"""A cutting-stock problem, and ways to fill one of its bins. `cutting` chooses among them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import Floats

Ints = NDArray[np.int64]
Pattern = tuple[int, tuple[int, ...]]  # a bin, and how many of each item it holds

_PART_FILLED_AT_ONCE = 0.25  # of what is free in a bin, by several of one item
_MANY = 2**20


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


def undominated(problem: Problem) -> NDArray[np.bool_]:
    """The bins for which no other is as cheap, holds as much and uses no more of any limit. Of equals, the first."""
    merits = np.column_stack([-problem.costs, problem.capacity, problem.most, -problem.uses.T])
    useful = np.zeros(len(merits), bool)
    for bin_ in np.lexsort(-merits.T[::-1]):  # a bin can be outdone only by one before it
        useful[bin_] = problem.most[bin_].any() and not (merits[useful] >= merits[bin_]).all(axis=1).any()
    return useful


def of_one_item(problem: Problem, costs: Floats) -> Iterator[Pattern]:
    """For each item, the best bin that holds only such items. With these, the first dual prices are near the last."""
    for item, size in enumerate(problem.sizes):
        fitting = (problem.capacity[:, size > 0] // size[size > 0]).min(axis=1, initial=problem.wanted[item])
        counts = np.minimum(fitting, np.ceil(problem.most[:, item]))
        bin_ = int((counts / costs).argmax())
        yield bin_, tuple(int(counts[bin_]) if other == item else 0 for other in range(len(problem.sizes)))


class Filler:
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
