"""How much of each node is in use, and which rows have changed."""

from __future__ import annotations

from collections import Counter
from operator import attrgetter

import numpy as np

from berth.engine.arrays import Floats
from berth.engine.kernels import kernels
from berth.engine.state.indexes import Shelves
from berth.engine.state.nodes import Nodes
from berth.engine.state.resident import Resident
from berth.model.pod import CPU, MEMORY, PODS

# NodeResourcesFit scores with a default for each missing request, so it needs sums of its own.
SCORED_CPU, SCORED_MEMORY = "scored cpu", "scored memory"
_ROOM_OF = {SCORED_CPU: CPU, SCORED_MEMORY: MEMORY}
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
        self._generation = -1
        self.refresh()

    def charge(self, resident: Resident, row: int | None, sign: int) -> None:
        if sign > 0:
            self.loads.unfiled.append(resident)
        else:
            self.loads.remove(resident)
        if self._totals:
            self._totals.pop(resident.node, None)
        if row is None or self._generation != self._nodes.generation:
            return
        if not self.ledger.charge(resident.pod.demand, row, sign):
            self._generation = -1  # the sums are too large for floats, so begin again from whole numbers

    def totals(self, node: str) -> Counter[str]:
        """The exact sums of the node's residents. Do not write to them."""
        if node not in self._totals and (load := self.loads.filed().get(node)):
            totals = self._totals[node] = Counter({PODS: len(load)})
            for demand, pods in Counter(each.pod.demand for each in load.values()).items():
                totals[SCORED_CPU] += demand.scored_cpu * pods
                totals[SCORED_MEMORY] += demand.scored_memory * pods
                for resource, amount in demand.requests:
                    totals[resource] += amount * pods
        return self._totals.get(node, _NOTHING)

    def refresh(self) -> None:
        """Make the ledger anew if the nodes have changed."""
        nodes = self._nodes
        if self._generation == nodes.generation:
            return
        offered = {resource for node in nodes for resource in node.allocatable}
        resources = [*FIRST_LINES, *sorted(offered.difference(FIRST_LINES))]
        totals = list(map(self.totals, nodes.names))
        room = [[node.allocatable.get(_ROOM_OF.get(each, each), 0) for node in nodes] for each in resources]
        used = [[total.get(each, 0) for total in totals] for each in resources]
        lines = {resource: line for line, resource in enumerate(resources)}
        self.ledger = kernels.Ledger(lines, np.array(room, np.float64), np.array(used, np.float64))
        self._generation = nodes.generation

    def of(self, resource: str) -> tuple[Floats, Floats]:
        """What each node has of the resource, and what is in use."""
        self.refresh()
        line = self.ledger.lines.get(resource, 0)
        return self.ledger.room[line], self.ledger.used[line]


class StaleRows:
    """Tells what must be redone of a table that has something for each node's pods."""

    def __init__(self) -> None:
        self._mark = 0
        self._ledger: object = None
        self._basis: object = None

    def stale_rows(self, usage: Usage, basis: object) -> set[int] | None:
        """None: all of it. `basis` is an object that is replaced whenever the table's other inputs change."""
        ledger = usage.ledger
        rows = ledger.changed_since(self._mark) if ledger is self._ledger and basis is self._basis else None
        self._mark, self._ledger, self._basis = ledger.mark, ledger, basis
        return rows
