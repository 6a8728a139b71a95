"""Each node's accelerators, in one table.

An *accelerator* is what a pod takes a share of. All that a node has of one extended resource is one accelerator. Those
of one resource are a *family*. Amounts are scaled so that the node with most of a family has `FULL_NODE` of it, which
makes them comparable whatever they are counted in.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from berth.engine.arrays import Floats, Ids
from berth.engine.kernels import kernels
from berth.engine.kernels.plain_fragmentation import NO_MATCH, Singles
from berth.plugins.least_fragmentation.pod_types import PodType, is_extended

FULL_NODE = 2**20


class Ask(NamedTuple):
    """What one request takes."""

    shares: Singles  # by kind of accelerator
    times: int
    distinct: bool  # whether it needs another accelerator each time

    @property
    def size(self) -> float:
        """The least that it takes in all; 0 if nothing matches."""
        least = float(self.shares.min(initial=NO_MATCH))
        return least * self.times if least < NO_MATCH else 0.0


class Family(NamedTuple):
    unit: Ask
    units: Floats  # by node


class Accelerators:
    """Valid for as long as the ledger is."""

    def __init__(self, ledger: kernels.Ledger) -> None:
        self.ledger = ledger
        lines = {name: line for name, line in ledger.lines.items() if is_extended(name)}
        self._resources = sorted(name for name, line in lines.items() if ledger.allocatable[line].any())
        self._lines = np.array([lines[name] for name in self._resources], np.intp)
        offered = ledger.allocatable[self._lines]
        self._scales = FULL_NODE / offered.max(axis=1, initial=1)

        rows, kind = np.nonzero(offered.T)
        self.first: Ids = np.searchsorted(rows, np.arange(offered.shape[1] + 1)).astype(np.int32)
        self.kind: Ids = kind.astype(np.int32)
        self.kinds = len(self._resources)
        self._cells = self._lines[kind], rows

    def __len__(self) -> int:
        return len(self.kind)

    def free(self) -> Singles:
        spare = self.ledger.allocatable[self._cells] - self.ledger.used[self._cells]
        return np.asarray(np.ceil(np.maximum(spare, 0) * self._scales[self.kind]), np.float32)

    def families(self) -> list[Family]:
        return [
            Family(self._resource_ask(name, 1), self.ledger.allocatable[line])
            for name, line in zip(self._resources, self._lines, strict=True)
        ]

    def asks_of(self, pod_type: PodType) -> list[Ask]:
        return [self._resource_ask(name, amount) for name, amount in pod_type.requests if name in self._resources]

    def _resource_ask(self, resource: str, amount: int) -> Ask:
        kind = self._resources.index(resource)
        shares = np.full(self.kinds, NO_MATCH, np.float32)
        shares[kind] = min(max(int(amount * self._scales[kind]), 1), NO_MATCH)
        return Ask(shares, 1, False)
