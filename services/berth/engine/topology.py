"""Topology domains, and numbers of pods by domain."""

from __future__ import annotations

from array import array
from collections.abc import Sequence

import numpy as np

from berth.engine.arrays import Floats, Ids, Mask
from berth.engine.kernels import kernels


class Topology:
    """Each node's domain under one label. Domain 0 is that of the nodes without the label; no pod counts there."""

    def __init__(self, values: Sequence[str | None], ids: Ids, whole: Topology | None = None) -> None:
        self.values = values  # of each domain; None for domain 0
        self.ids = ids
        self.domain_of = ids.data  # quicker than NumPy for one row
        self.labelled: Mask = ids != 0
        self.complete = bool(self.labelled.all())
        self.size = int(np.count_nonzero(np.bincount(ids)[1:]))
        self.nbytes = 64 * len(values) + ids.nbytes
        # A node that does not count still sees the count of its domain.
        one_each = len(values) == len(ids) + 1
        self.lookup: Ids | None = whole.lookup if whole else None if one_each else ids

    @classmethod
    def of(cls, labels: Sequence[str | None]) -> Topology:
        known: dict[str | None, int] = {None: 0}
        ids = np.array([known.setdefault(label, len(known)) for label in labels], np.int32)
        return cls(list(known), ids)

    def counting_only(self, nodes: Mask) -> Topology:
        """The same domains, where pods on the other nodes do not count."""
        return Topology(self.values, self.ids * nodes, self) if (self.labelled & ~nodes).any() else self

    def domains_of(self, nodes: Mask) -> Mask:
        """For each domain, domain 0 included, whether any of the nodes is in it."""
        present = np.empty(len(self.values), np.bool_)
        kernels.mark_domains(present, self.ids, nodes, self.size + (not self.complete))
        return present


class Counts:
    """A number of pods for each domain. Only domains that have some are kept, since most selectors match few pods."""

    __slots__ = "_counts", "_domains", "_slots", "topology"

    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self._slots: dict[int, int] = {}
        self._domains = array("i")
        self._counts = array("i")

    def __bool__(self) -> bool:
        return bool(self._slots)

    def add(self, row: int, pods: int) -> None:
        if not (domain := self.topology.domain_of[row]):
            return
        slot = self._slots.get(domain)
        if slot is None:
            self._slots[domain] = len(self._domains)
            self._domains.append(domain)
            self._counts.append(pods)
        elif total := self._counts[slot] + pods:
            self._counts[slot] = total
        else:
            self._domains[slot], self._counts[slot] = self._domains[-1], self._counts[-1]
            self._slots[self._domains.pop()] = slot
            self._counts.pop()
            del self._slots[domain]

    def copy(self) -> Counts:
        twin = Counts(self.topology)
        twin._slots, twin._domains, twin._counts = self._slots.copy(), self._domains[:], self._counts[:]
        return twin

    def at(self, row: int) -> int:
        slot = self._slots.get(self.topology.domain_of[row])
        return 0 if slot is None else self._counts[slot]

    def most(self) -> int:
        return max(self._counts, default=0)

    def fewest(self) -> int:
        """The lowest count among the topology's domains."""
        if not self._slots or len(self._slots) < self.topology.size:
            return 0
        return min(self._counts) if len(self._slots) < 64 else int(np.frombuffer(self._counts, np.int32).min())

    def at_most(self, limit: int) -> Mask:
        """The nodes whose domain has no more pods than this."""
        topology = self.topology
        within = np.empty(len(topology.ids), np.bool_)
        kernels.at_most(within, topology.lookup, len(topology.values), self._domains, self._counts, limit)
        return within

    def add_to_domains(self, table: Floats, weight: float) -> None:
        kernels.add_counts(table[1:], None, len(table), self._domains, self._counts, weight)

    def add_to(self, column: Floats, weight: float) -> None:
        topology = self.topology
        kernels.add_counts(column, topology.lookup, len(topology.values), self._domains, self._counts, weight)
