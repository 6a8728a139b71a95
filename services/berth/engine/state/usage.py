"""How much of each node is in use, and which rows have changed."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterable
from operator import attrgetter

import numpy as np

from berth.engine.arrays import Floats
from berth.engine.kernels import kernels
from berth.engine.state.indexes import Shelves
from berth.engine.state.node_rows import resized
from berth.engine.state.nodes import Nodes
from berth.engine.state.resident import Resident
from berth.model.node import Node
from berth.model.pod import CPU, MEMORY, PODS

# NodeResourcesFit scores with a default for each missing request, so it needs sums of its own.
SCORED_CPU, SCORED_MEMORY = "scored cpu", "scored memory"
_OFFERED_AS = {SCORED_CPU: CPU, SCORED_MEMORY: MEMORY}
_UNOFFERED = ""  # the line of zeros that stands for every resource that no node has
FIRST_LINES = _UNOFFERED, PODS, SCORED_CPU, SCORED_MEMORY, CPU, MEMORY  # in the order that the kernels expect
_NOTHING: Counter[str] = Counter()


class Usage:
    """The residents of each node, and their sums in a ledger.

    Residents belong to the node's name, since a node can be made again while a bind is on its way.
    """

    def __init__(self, nodes: Nodes) -> None:
        self.loads = Shelves(attrgetter("node"))
        self._nodes = nodes
        self._totals: dict[str, Counter[str]] = {}
        self._mark = -1  # of the nodes' journal, when the ledger was right
        self._charged_meanwhile: set[str] = set()
        self._readers: weakref.WeakSet[StaleRows] = weakref.WeakSet()
        self.ledger = self._whole_ledger()

    def charge(self, resident: Resident, row: int | None, sign: int) -> None:
        if sign > 0:
            self.loads.unfiled.append(resident)
        else:
            self.loads.remove(resident)
        if self._totals:
            self._totals.pop(resident.node, None)
        if row is None or self._mark < 0:
            return
        if self._mark != self._nodes.journal.mark:
            self._charged_meanwhile.add(resident.node)
        elif not self.ledger.charge(resident.pod.demand, row, sign):
            self._mark = -1  # the sums are too large for floats, so begin again from whole numbers

    def add_charged(self, residents: list[Resident]) -> None:
        """Residents that the ledger has been charged for."""
        self.loads.unfiled += residents
        for resident in residents if self._totals else ():
            self._totals.pop(resident.node, None)

    def totals(self, node: str) -> Counter[str]:
        """The exact sums of the node's residents. Do not write to them."""
        if node not in self._totals and (load := self.loads.filed().get(node)):
            totals = self._totals[node] = Counter({PODS: len(load)})
            for requests, pods in Counter(resident.pod.demand for resident in load.values()).items():
                totals[SCORED_CPU] += requests.scored_cpu * pods
                totals[SCORED_MEMORY] += requests.scored_memory * pods
                for resource, amount in requests.requests:
                    totals[resource] += amount * pods
        return self._totals.get(node, _NOTHING)

    def of(self, resource: str) -> tuple[Floats, Floats]:
        """What each node has of the resource, and what is in use."""
        self.refresh()
        line = self.ledger.lines.get(resource, 0)
        return self.ledger.allocatable[line], self.ledger.used[line]

    def stale_rows(self) -> StaleRows:
        """For a table that has something for each node's pods."""
        self._readers.add(reader := StaleRows(self))
        return reader

    def refresh(self) -> None:
        """Bring the ledger up to date with the nodes."""
        nodes, old = self._nodes, self.ledger
        if self._mark == nodes.journal.mark:
            return
        rows = nodes.changed_since(self._mark)
        if rows is not None:
            rows |= {nodes.rows[name] for name in self._charged_meanwhile if name in nodes.rows}
        if rows is None or any(not nodes.in_rows[row].allocatable.keys() <= old.lines.keys() for row in rows):
            rows, self.ledger = None, self._whole_ledger()
        else:
            self.ledger = self._ledger_with(list(rows))
        for reader in self._readers:
            reader.carry_over(old, rows)
        self._mark, self._charged_meanwhile = nodes.journal.mark, set()

    def _whole_ledger(self) -> kernels.Ledger:
        nodes = self._nodes.in_rows
        offered = {resource for node in nodes for resource in node.allocatable}
        resources = [*FIRST_LINES, *sorted(offered.difference(FIRST_LINES))]
        return kernels.Ledger(
            {resource: line for line, resource in enumerate(resources)}, *self._sums(nodes, resources)
        )

    def _ledger_with(self, rows: list[int]) -> kernels.Ledger:
        """The same ledger if the rows come to what they were, as after most changes to a node."""
        old, count = self.ledger, len(self._nodes)
        changed = self._sums([self._nodes.in_rows[row] for row in rows], old.lines)
        matrices = old.allocatable, old.used
        if count == old.used.shape[1] and all(map(np.array_equal, changed, (matrix[:, rows] for matrix in matrices))):
            return old
        allocatable, used = (resized(matrix, count) for matrix in matrices)
        allocatable[:, rows], used[:, rows] = changed
        return kernels.Ledger(old.lines, allocatable, used)

    def _sums(self, nodes: list[Node], resources: Iterable[str]) -> tuple[Floats, Floats]:
        totals = [self.totals(node.name) for node in nodes]
        offered_as = [_OFFERED_AS.get(name, name) for name in resources]
        allocatable = [[node.allocatable.get(name, 0) for node in nodes] for name in offered_as]
        used = [[total.get(name, 0) for total in totals] for name in resources]
        return np.array(allocatable, np.float64), np.array(used, np.float64)


class StaleRows:
    """Tells one reader which rows have had pods come or go, or have got another node."""

    def __init__(self, usage: Usage) -> None:
        self._usage = usage
        self._mark = 0
        self._rows: set[int] | None = None

    def take(self) -> set[int] | None:
        """Those since the last call. None: all."""
        self._usage.refresh()
        ledger = self._usage.ledger
        self.carry_over(ledger, set())
        rows, self._rows = self._rows, set()
        count = ledger.used.shape[1]
        return None if rows is None else {row for row in rows if row < count}

    def carry_over(self, old: kernels.Ledger, rows: set[int] | None) -> None:
        charged = None if self._rows is None or rows is None else old.changed_since(self._mark)
        if self._rows is None or rows is None or charged is None:
            self._rows = None
        else:
            self._rows |= charged | rows
        self._mark = self._usage.ledger.mark
