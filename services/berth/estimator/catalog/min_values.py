"""`minValues`: Karpenter launches a node only if so many different types or zones could hold its pods."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from berth.estimator.extender_verdicts import ExtenderVerdicts, RuledOut
from berth.estimator.offers import Offers
from berth.estimator.pools import Pool
from berth.model.pod import Pod


def unmet(min_values: Mapping[str, int], pools: Collection[Pool]) -> str:
    """Why these offerings are too few to choose among, or nothing."""
    for key, least in min_values.items():
        if (found := len({pool.template.labels.get(key) for pool in pools} - {None})) < least:
            return f"minValues asks for {least} values of {key}, and there {'is' if found == 1 else 'are'} {found}"
    return ""


def leave_room_for_alternatives(pools: Sequence[Pool], min_values: Mapping[str, int]) -> str:
    """Cut each template down to what enough other offerings hold too. If there are too few, none grows: it says why."""
    if not (min_values and pools):
        return ""
    if problem := unmet(min_values, pools):
        for pool in pools:
            pool.stop_growing(problem)
        return problem
    resources = sorted({name for pool in pools for name in pool.template.allocatable})
    sizes = np.array([[pool.template.allocatable.get(name, 0) for name in resources] for pool in pools], np.int64)
    for index, pool in enumerate(pools):
        covered = np.minimum((sizes + 1) / (sizes[index] + 1), 1).sum(axis=1)
        nearest_first = [index, *np.argsort(-covered, kind="stable").tolist()]
        held = dict(zip(resources, sizes[_enough(nearest_first, pools, min_values)].min(axis=0).tolist(), strict=True))
        node = pool.template
        capacity = {name: node.capacity_of(name) for name in node.allocatable}
        pool.template = replace(node, allocatable={name: held[name] for name in node.allocatable}, capacity=capacity)
    return ""


def _enough(indexes: Iterable[int], pools: Sequence[Pool], min_values: Mapping[str, int]) -> list[int]:
    """The first of the offerings, and each further one that brings a value that is still lacking."""
    seen: dict[str, set[str]] = {key: set() for key in min_values}
    taken: list[int] = []
    for index in indexes:
        labels = pools[index].template.labels
        lacking = [key for key, least in min_values.items() if len(seen[key]) < least]
        if not lacking:
            break
        if not taken or any(key in labels and labels[key] not in seen[key] for key in lacking):
            taken.append(index)
            for key in seen.keys() & labels.keys():
                seen[key].add(labels[key])
    return taken


def rule_out_narrow_choices(verdicts: ExtenderVerdicts, offers: Offers, pods: Sequence[Pod]) -> bool:
    """A pod's own size and selectors may leave too few of a NodePool's offerings. Whether that holds for any pod."""
    too_few: dict[frozenset[Pool], dict[Pool, RuledOut]] = {}
    for pools in {fit.pools for fit in offers.fits.values()}:
        too_few[pools] = {}
        strict = {pool.node_pool.name: pool.node_pool for pool in pools if pool.node_pool and pool.node_pool.min_values}
        for node_pool in strict.values():
            left = [pool for pool in pools if pool.node_pool is node_pool]
            if problem := unmet(node_pool.min_values, left):
                too_few[pools] |= dict.fromkeys(left, RuledOut("NodePool", f"{problem} for this pod"))
    for pod in pods:
        for pool, why in too_few[offers.fits[pod.uid].pools].items():
            verdicts.rule_out(pod, pool, why)
    return any(too_few.values())
