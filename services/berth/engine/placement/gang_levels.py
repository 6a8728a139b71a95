"""The levels of topology that a gang or a pod set asks for, and which of their domains are open to it.

The scheduler, the estimator and the rebalancer all get the domains from here, so that they agree on what one is.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import Mask
from berth.engine.state.cluster import Cluster
from berth.engine.state.nodes import Nodes
from berth.model.workloads import KueueTopology

DomainNumbers = NDArray[np.intp]  # for each node, that of its domain; 0 if it is in none that may be used


class Levels(NamedTuple):
    """Keys of node labels, the widest first. The preferred levels lie within the required ones."""

    required: tuple[str, ...] = ()
    preferred: tuple[str, ...] = ()

    @classmethod
    def of(cls, required: str, preferred: Sequence[str], cluster: Cluster) -> Levels:
        """A Kueue Topology that has all these keys adds its other levels."""
        keys = [key for key in dict.fromkeys((required, *preferred)) if key]
        for _, topology in sorted(cluster.objects(KueueTopology).items()) if keys else ():
            if set(keys) <= set(topology.levels):
                keys = list(topology.levels)
                break
        split = keys.index(required) + 1 if required else 0
        return cls(tuple(keys[:split]), tuple(keys[split:]))

    @property
    def keys(self) -> tuple[str, ...]:
        return self.required + self.preferred

    def domains(self, nodes: Nodes, bound_rows: Sequence[int] = (), depth: int | None = None) -> DomainNumbers:
        """Those of the first `depth` levels, or of the required ones. A member that is in one has chosen it for all."""
        numbers = nodes.remember(_nested, self.required if depth is None else self.keys[:depth], len(self.required))
        begun = set(numbers[list(bound_rows)].tolist()) - {0}
        return numbers * np.isin(numbers, list(begun)) if begun else numbers


def each_domain(numbers: DomainNumbers) -> Iterator[Mask]:
    return (numbers == number for number in np.unique(numbers[numbers != 0]))


def ranked_by_value(nodes: Nodes, key: str) -> DomainNumbers:
    """Ties go to the lowest number. A label's own ids would not do: they tell which value this process saw first."""
    topology = nodes.topology(key)
    if topology.size == len(nodes):  # each node is a domain, so it is a tie between nodes, which the first wins
        return topology.ids.astype(np.intp)
    values = topology.values
    in_order = sorted(range(1, len(values)), key=lambda domain: values[domain] or "")
    return np.array([0, *in_order]).argsort()[topology.ids]


def _nested(nodes: Nodes, keys: tuple[str, ...], required: int) -> DomainNumbers:
    """A number for each node's domain under all the keys, since every block may have its own "rack-1".

    It is 0 for a node that lacks the last label, or one of the first `required`. The others follow `ranked_by_value`.
    """
    ids, labelled = np.zeros(len(nodes), np.intp), nodes.all
    for depth, key in enumerate(keys, 1):
        ranks = nodes.remember(ranked_by_value, key)
        ids = np.unique(ids * (ranks.max(initial=0) + 1) + ranks, return_inverse=True)[1]
        if depth <= required or depth == len(keys):
            labelled = labelled & (ranks != 0)
    return np.where(labelled, ids + 1, 0)
