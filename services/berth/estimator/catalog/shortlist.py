"""A catalogue has a thousand offerings. Most are of no use to the pods at hand, or no better than a cheaper one."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from berth.engine.engine import Engine
from berth.estimator.domains import domain_keys
from berth.estimator.limits import Limit
from berth.estimator.offers import Offers
from berth.estimator.pools import Pool
from berth.model.pod import Pod


def shortlist(engine: Engine, offers: Offers, pods: Sequence[Pod], limits: Iterable[Limit] = ()) -> list[Pool]:
    """The pools of `offers`, without each offering for which another is as good in every way, and no dearer.

    As good means: in the same NodePool and topology domains, open to the same pods, with as much free of all that they
    need, and counting no more against any limit. A node group is never left out, since its size is bounded.
    """
    fits = list({offers.fits[pod.uid] for pod in pods})
    pool_sets = list({fit.pools for fit in fits})
    resources = sorted({name for fit in fits for name, _ in fit.needs})
    keys, limits = sorted(_topology_keys(engine, pods)), list(limits)
    rivals: dict[Hashable, list[Pool]] = {}
    kept = set()
    for pool in offers.free:
        if pool.node_pool is None or pool.coming or pool.slices:
            kept.add(pool)
        elif pool.headroom and any(pool in pools for pools in pool_sets):
            domains = tuple(map(pool.template.labels.get, keys))
            rivals.setdefault((pool.node_pool.name, domains, *(pod.uid for pod in pool.daemons)), []).append(pool)

    def merits(pool: Pool) -> list[float]:
        return [
            -pool.price,
            *(offers.free[pool][name] for name in resources),
            *(-limit.taken_by(pool.template) for limit in limits),
            *(pool in pools for pools in pool_sets),
        ]

    for alike in rivals.values():
        # Sorted so, an offering can be outdone only by one before it. Of equals, the one that is in use stays.
        ranked = sorted(
            ((merits(pool), len(pool.members), pool) for pool in alike), key=lambda row: row[:2], reverse=True
        )
        table = np.array([row[0] for row in ranked], float)
        best: list[int] = []
        for index, (_, _, pool) in enumerate(ranked):
            if not (table[best] >= table[index]).all(axis=1).any():
                best.append(index)
                kept.add(pool)
    return [pool for pool in offers.free if pool in kept]


def _topology_keys(engine: Engine, pods: Sequence[Pod]) -> set[str]:
    """Those of the pods' rules, and those by which running pods keep others away."""
    shapes = {resident.pod.shape for resident in engine.cluster.residents.values()}
    keys = {term.topology_key for shape in shapes for term in shape.anti_affinity}
    return keys.union(*domain_keys(engine, pods).values())
