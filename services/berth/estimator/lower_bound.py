"""A price that no plan can beat: that of enough of each resource, if nodes came in fractions.

A catalogue's cheapest cores are in machines too small for most pods. So it is not enough that all nodes hold all pods:
the pods that only some pools take must also fit the nodes of those pools (Hall's condition).
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

import highspy
import numpy as np

from berth.engine.arrays import Floats
from berth.estimator.cutting import solver
from berth.estimator.offers import ATTACHMENTS, Offers
from berth.estimator.pools import Pool
from berth.model.pod import Pod

_MOST_SETS = 64  # of pools. With fewer conditions the bound still holds.


def lower_bound(offers: Offers, pods: Sequence[Pod]) -> float:
    for_sale = [pool for pool in offers.free if pool.headroom]
    needs: defaultdict[frozenset[Pool], Counter[str]] = defaultdict(Counter)  # by the pools that take the pods
    for fit, count in Counter(offers.fits[pod.uid] for pod in pods).items():
        pools = fit.pools.intersection(for_sale) or frozenset(for_sale)
        needs[pools].update({name: amount * count for name, amount in fit.needs if name != ATTACHMENTS})
    resources = sorted({name for needed in needs.values() for name in needed})
    free = np.array([[max(offers.free[pool][name], 0) for name in resources] for pool in for_sale], float)
    capacity, needed = [], []
    for pools in [frozenset().union(*needs), *needs][: _MOST_SETS + 1]:
        confined = sum((needs[others] for others in needs if others <= pools), Counter[str]())
        capacity.append(free * np.array([[pool in pools] for pool in for_sale]))
        needed += [confined[name] for name in resources]
    return _least_price(np.hstack(capacity), np.array([pool.price for pool in for_sale]), np.array(needed, float))


def _least_price(capacity: Floats, prices: Floats, needed: Floats) -> float:
    lp = solver()
    lp.addRows(len(needed), (needed > 0).astype(float), np.full(len(needed), highspy.kHighsInf), 0, [], [], [])
    for price, shares in zip(prices, capacity / np.maximum(needed, 1), strict=True):
        rows = np.flatnonzero(shares)
        lp.addCol(price, 0, highspy.kHighsInf, len(rows), rows, shares[rows])
    lp.run()
    return float(lp.getObjectiveValue())
