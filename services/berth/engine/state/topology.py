"""Topology domains, and numbers of pods by domain."""

from __future__ import annotations

from collections.abc import Sequence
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

    def __init__(self, values: Sequence[str | None], ids: Ids, whole: Topology | None = None) -> None:
        self.values = values  # of each domain; None for domain 0
        self.ids = ids
        self.labelled: Mask = ids != 0
        self.complete = bool(self.labelled.all())
        self.size = int(np.count_nonzero(np.bincount(ids)[1:]))
        self.nbytes = 64 * len(values) + ids.nbytes
        self.layout: Layout = whole.layout._replace(counted_in=ids, counting=self.size) if whole else self._own_layout()

    def _own_layout(self) -> Layout:
        ids, width = self.ids, len(self.values)
        seen_from = None if width == len(ids) + 1 else ids.astype(np.uint8) if width <= 256 else ids
        return Layout(ids, self.size, seen_from, width, self.size + (not self.complete))

    @classmethod
    def of(cls, labels: Sequence[str | None]) -> Topology:
        known: dict[str | None, int] = {None: 0}
        ids = np.array([known.setdefault(label, len(known)) for label in labels], np.int32)
        return cls(list(known), ids)

    def counting_only(self, nodes: Mask) -> Topology:
        """The same domains, where pods on the other nodes do not count."""
        return Topology(self.values, self.ids * nodes, self) if (self.labelled & ~nodes).any() else self
