"""How much of each node is in use, and which rows have changed."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import Asks, Floats
from berth.engine.nodes import Nodes
from berth.engine.resident import Resident
from berth.model.pod import CPU, MEMORY, PODS, Demand

S = TypeVar("S", bound=np.generic)

# NodeResourcesFit scores with a default for each missing request, so it needs sums of its own.
SCORED_CPU, SCORED_MEMORY = "scored cpu", "scored memory"
_ROOM_OF = {SCORED_CPU: CPU, SCORED_MEMORY: MEMORY}
_UNOFFERED = ""  # the line of zeros that stands for every resource that no node has


class Load:
    """What is on one node. It belongs to the node's name, since a node can be made again while a bind is on its way."""

    __slots__ = "residents", "totals"

    def __init__(self) -> None:
        self.residents: dict[str, Resident] = {}
        self.totals: defaultdict[str, int] = defaultdict(int)


class Usage:
    """Exact sums for each node, mirrored in two matrices with a line for each resource and a column for each node."""

    def __init__(self, nodes: Nodes) -> None:
        self.loads: dict[str, Load] = {}
        self.room: Floats = np.zeros((0, 0))
        self.used: Floats = np.zeros((0, 0))
        self.mark = 0  # how far the journal has come; see `changed_since`
        self._nodes = nodes
        self._generation = -1
        self.lines: dict[str, int] = {}  # a resource that is not here has line 0
        self._cells: dict[str, Any] = {}
        self._journal = array("i")

    def charge(self, resident: Resident, row: int | None, sign: int) -> None:
        load = self.loads.get(resident.node) or self.loads.setdefault(resident.node, Load())
        totals, demand = load.totals, resident.pod.demand
        totals[PODS] += sign
        totals[SCORED_CPU] += sign * demand.scored_cpu
        totals[SCORED_MEMORY] += sign * demand.scored_memory
        for resource, amount in demand.requests:
            totals[resource] += sign * amount
        if row is not None and self._generation == self._nodes.generation:
            cells = self._cells
            for resource in totals:
                if resource in cells:
                    cells[resource][row] = totals[resource]
            self.mark += 1
            self._journal.append(row)
            if len(self._journal) > 65_536:
                del self._journal[:32_768]
        if sign > 0:
            load.residents[resident.key] = resident
        elif len(load.residents) > 1:
            del load.residents[resident.key]
        else:
            del self.loads[resident.node]

    def refresh(self) -> None:
        """Make the matrices anew if the nodes have changed."""
        nodes = self._nodes
        if self._generation == nodes.generation:
            return
        offered = {resource for node in nodes for resource in node.allocatable}
        resources = [_UNOFFERED, *sorted(offered | {PODS, CPU, MEMORY}), *_ROOM_OF]
        nothing = Load()
        totals = [self.loads.get(name, nothing).totals for name in nodes.names]
        room = [[node.allocatable.get(_ROOM_OF.get(each, each), 0) for node in nodes] for each in resources]
        self.room = np.array(room, np.float64)
        self.used = np.array([[total.get(each, 0) for total in totals] for each in resources], np.float64)
        self.lines = {resource: line for line, resource in enumerate(resources)}
        self._cells = {resource: self.used[line].data for resource, line in self.lines.items()}
        self._generation, self._journal = nodes.generation, array("i")
        self.mark += 1

    def of(self, resource: str) -> tuple[Floats, Floats]:
        """What each node has of the resource, and what is in use."""
        line = self.lines.get(resource, 0)
        return self.room[line], self.used[line]

    def changed_since(self, mark: int) -> array[int] | None:
        """The rows whose pods have changed since `mark` was read, or None if there are too many to say."""
        behind, kept = self.mark - mark, len(self._journal)
        return self._journal[kept - behind :] if behind <= kept else None


class Follower:
    """Tells what must be redone of a table that has something for each node's pods."""

    def __init__(self) -> None:
        self._mark = -1
        self._basis: object = None

    def stale_rows(self, usage: Usage, basis: object) -> set[int] | None:
        """None: all of it. `basis` is an object that is replaced whenever the table's other inputs change."""
        rows = usage.changed_since(self._mark) if basis is self._basis else None
        self._mark, self._basis = usage.mark, basis
        return None if rows is None else set(rows)


Kernel = Callable[[NDArray[S], Floats, Floats, Asks, "array[int] | None"], None]


class _Kept(Generic[S]):
    __slots__ = "asks", "column", "mark", "patience"

    def __init__(self, column: NDArray[S], asks: Asks, mark: int) -> None:
        self.column, self.asks, self.mark = column, asks, mark
        self.patience = len(column) // 16 + 8  # changed rows, beyond which one sweep of all is quicker


class DemandColumns(Generic[S]):
    """A kernel's column for each recent demand. Few nodes change between two pods of a size; only those are redone."""

    _KEPT = 256

    def __init__(self, dtype: type[S], kernel: Kernel[S], asks_of: Callable[[Demand, Usage], Asks]) -> None:
        self._dtype, self._kernel, self._asks_of = dtype, kernel, asks_of
        self._kept: dict[Demand, _Kept[S] | None] = {}

    def get(self, demand: Demand, usage: Usage) -> NDArray[S] | None:
        """None if the demand asks for nothing that matters here. The column is valid until the next call."""
        kept = self._kept.get(demand)
        rows = usage.changed_since(kept.mark) if kept and usage.mark - kept.mark < kept.patience else None
        if kept and rows is not None:
            column, asks, kept.mark = kept.column, kept.asks, usage.mark
        else:
            column, asks = np.empty(usage.room.shape[1], self._dtype), self._asks_of(demand, usage)
            if len(self._kept) >= self._KEPT:
                self._kept.clear()
            # A column is kept from the second pod on. For one-off sizes it would only crowd the processor's cache.
            self._kept[demand] = _Kept(column, asks, usage.mark) if demand in self._kept else None
        if not asks:
            return None
        self._kernel(column, usage.room, usage.used, asks, rows)
        return column
