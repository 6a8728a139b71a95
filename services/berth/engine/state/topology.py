"""Topology domains, and numbers of pods by domain."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import Ids, Mask
from berth.engine.kernels import kernels

Counts: TypeAlias = kernels.Counts


class Layout(NamedTuple):
    """A topology as the kernels take it. A node whose pods do not count still sees the count of its domain."""

    counted_in: Ids
    counting: int  # domains
    seen_from: NDArray[Any] | None  # in bytes for up to 256 domains; None if node i is domain i + 1
    width: int  # all domains, with domain 0
    inhabited: int  # those that have a node


class Topology:
    """Each node's domain under one label. Domain 0 is that of the nodes without the label; no pod counts there."""

    def __init__(self, ids: Ids, values: Callable[[], Sequence[str | None]], whole: Topology | None = None) -> None:
        """Unless it is part of a `whole`, every domain but 0 has a node."""
        self.ids, self._values = ids, values
        self.labelled: Mask = ids != 0
        self.complete = bool(self.labelled.all())
        self.size = int(np.count_nonzero(np.bincount(ids)[1:])) if whole else int(ids.max(initial=0))
        self.nbytes = 2 * ids.nbytes
        self.layout: Layout = whole.layout._replace(counted_in=ids, counting=self.size) if whole else self._own_layout()

    @cached_property
    def values(self) -> Sequence[str | None]:
        """Of each domain; None for domain 0."""
        return self._values()

    def _own_layout(self) -> Layout:
        ids, width = self.ids, self.size + 1
        seen_from = None if self.size == len(ids) else ids.astype(np.uint8) if width <= 256 else ids
        return Layout(ids, self.size, seen_from, width, self.size + (not self.complete))

    @classmethod
    def from_ids(cls, ids: Ids, values: Sequence[str | None]) -> Topology:
        """From an id for each node's value, 0 for none. Values that no node has get no domain."""
        present = np.zeros(len(values), np.bool_)
        present[ids] = True
        present[0] = False
        if np.count_nonzero(present) == len(ids):  # the kernels take node i for domain i + 1 then
            domains, id_of_domain = np.arange(1, len(ids) + 1, dtype=np.int32), ids.copy()
        else:
            domains, id_of_domain = np.cumsum(present, dtype=np.int32)[ids], np.flatnonzero(present).astype(np.int32)
        return cls(domains, lambda: [None, *(values[id_] for id_ in id_of_domain.tolist())])

    @classmethod
    def of(cls, labels: Sequence[str | None]) -> Topology:
        known: dict[str | None, int] = {None: 0}
        return cls.from_ids(np.array([known.setdefault(label, len(known)) for label in labels], np.int32), list(known))

    def counting_only(self, nodes: Mask) -> Topology:
        """The same domains, where pods on the other nodes do not count."""
        return Topology(self.ids * nodes, self._values, self) if (self.labelled & ~nodes).any() else self
