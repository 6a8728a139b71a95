"""The cheapest cluster if nodes came in fractions and pods could be split: a linear programme.

It gives a price that no plan can beat, the nodes that are worth keeping, and, from its dual, what each pod is worth.
Bins that suit the same classes of items form a *segment*, whose resources are pooled.
"""

from __future__ import annotations

from typing import NamedTuple

import highspy
import numpy as np

from berth.engine.arrays import Floats, Mask
from berth.estimator.cutting import solver
from berth.estimator.savings.inventory import Classes
from berth.estimator.savings.stock import Stock

_MOST_CLASSES = 64
_INFINITY = highspy.kHighsInf


class Relaxation(NamedTuple):
    price: float
    kept: Mask  # by node: the programme uses all of it
    worth: Floats  # by item: what its resources cost at the margin


def relax(stock: Stock, classes: Classes, discount: float = 0.0) -> Relaxation:
    """A full node's price is cut by the discount, and an emptier node's by less, since keeping it spares moves."""
    nodes, resources = len(stock.nodes), stock.sizes.shape[1]
    if not len(stock.items):
        return Relaxation(float(stock.prices[:nodes][stock.staying].sum()), stock.staying, np.zeros(0))
    of_item, suits = _few(classes)
    signatures, segment_of = np.unique(suits, axis=1, return_inverse=True)
    unit = np.maximum(stock.sizes.mean(axis=0), 1)  # so that the numbers are near 1
    demand = np.zeros((len(suits), resources))
    np.add.at(demand, of_item, stock.sizes / unit)
    load, capacity, costs = stock.by_node(stock.sizes), stock.free.copy(), stock.prices.copy()
    capacity[:nodes] += load
    costs[:nodes] *= 1 - discount * (load / np.maximum(capacity[:nodes], 1)).max(axis=1)

    lp = solver()
    # The rows say that each class gets its demand, and that no segment gives more than it has.
    rows = demand.size + signatures.shape[1] * resources
    lp.addRows(rows, np.append(demand, np.zeros(rows - demand.size)), np.full(rows, _INFINITY), 0, [], [], [])
    for bin_, segment in enumerate(segment_of.reshape(-1).tolist()):
        least, most = (float(stock.staying[bin_]), 1.0) if bin_ < nodes else (0.0, _INFINITY)
        supplies = demand.size + segment * resources + np.arange(resources)
        lp.addCol(costs[bin_], least, most, resources, supplies, capacity[bin_] / unit)
    for class_, segment in np.argwhere(signatures).tolist():
        for resource in np.flatnonzero(demand[class_]).tolist():
            served, supplied = class_ * resources + resource, demand.size + segment * resources + resource
            lp.addCol(0, 0, _INFINITY, 2, [served, supplied], [1.0, -1.0])
    lp.run()
    solution = lp.getSolution()
    rates = np.array(solution.row_dual[: demand.size]).reshape(demand.shape).clip(0) / unit
    kept = np.array(solution.col_value[:nodes]) > 1 - 1e-6
    return Relaxation(lp.getObjectiveValue(), kept, (rates[of_item] * stock.sizes).sum(axis=1))


def _few(classes: Classes) -> Classes:
    """The rarest classes become one, which may go wherever any of them may."""
    used, of_item, counts = np.unique(classes.of_item, return_inverse=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    suits = classes.suits[used[order]]
    if len(suits) > _MOST_CLASSES:
        suits = np.vstack([suits[: _MOST_CLASSES - 1], suits[_MOST_CLASSES - 1 :].any(axis=0)])
    return Classes(np.minimum(np.argsort(order), _MOST_CLASSES - 1)[of_item].astype(np.int32), suits)
