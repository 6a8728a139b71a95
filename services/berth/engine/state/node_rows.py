"""Which node has which row, and columns that follow the rows as nodes come, change and go."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import Floats, Ids
from berth.engine.state.indexes import discard
from berth.engine.state.journal import Journal
from berth.model.node import Node


class NodeRows:
    """A node that joins gets the last row. When one leaves, the last takes its row."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.rows: dict[str, int] = {}
        self.in_rows: list[Node] = []
        self.journal: Journal[int] = Journal()  # of the rows that got another node, or another version of theirs

    def __len__(self) -> int:
        return len(self.in_rows)

    def put(self, node: Node) -> None:
        row = self.rows.setdefault(node.name, len(self.in_rows))
        self.in_rows[row : row + 1], self.names[row : row + 1] = [node], [node.name]
        self.journal.add(row)

    def remove(self, name: str) -> None:
        row, last = self.rows[name], self.in_rows[-1]
        self.in_rows[row], self.names[row], self.rows[last.name] = last, last.name, row
        del self.in_rows[-1], self.names[-1], self.rows[name]
        self.journal.add(row)

    def changed_since(self, mark: int) -> set[int] | None:
        """The present rows that have changed. None if it is quicker to redo all."""
        rows = self.journal.since(mark)
        if rows is None or len(rows) > len(self) // 4 + 8:
            return None
        return {row for row in rows if row < len(self)}


def resized(columns: NDArray[Any], rows: int) -> NDArray[Any]:
    """A copy with so many rows, along the last axis. New ones are 0."""
    copy = np.zeros((*columns.shape[:-1], rows), columns.dtype)
    kept = min(rows, columns.shape[-1])
    copy[..., :kept] = columns[..., :kept]
    return copy


class Attribute:
    """One thing about each node, such as a label, with an id for each value. None is 0. Ids are never reused."""

    def __init__(self, nodes: NodeRows, read: Callable[[Node], Hashable]) -> None:
        self._nodes, self._read, self._mark = nodes, read, nodes.journal.mark
        id_of: dict[Any, int] = {None: 0}
        self.ids: Ids = np.array([id_of.setdefault(read(node), len(id_of)) for node in nodes.in_rows], np.int32)
        self.id_of, self.values = id_of, list(id_of)
        self._rows_redone = 0

    def intern(self, value: Hashable) -> int:
        if value not in self.id_of:
            self.id_of[value] = len(self.values)
            self.values.append(value)
        return self.id_of[value]

    def caught_up(self) -> Attribute:
        """Itself, or else a new one: after many changes, or when the values of deleted nodes may have piled up."""
        nodes = self._nodes
        if self._mark == nodes.journal.mark:
            return self
        rows = nodes.changed_since(self._mark)
        if rows is None or self._rows_redone > 2 * len(nodes) + 1024:
            return Attribute(nodes, self._read)
        self.ids, self._mark = resized(self.ids, len(nodes)), nodes.journal.mark
        self._rows_redone += len(rows)
        for row in rows:
            self.ids[row] = self.intern(self._read(nodes.in_rows[row]))
        return self


class ImageHolders:
    """The names of the nodes that have each image. Every rollout brings a new one, which must not visit all nodes."""

    def __init__(self, nodes: NodeRows) -> None:
        self._nodes = nodes
        self._by_image: dict[str, dict[str, None]] | None = None  # until someone asks

    def of(self, image: str) -> Collection[str]:
        if self._by_image is None:
            self._by_image = {}
            for node in self._nodes.in_rows:
                self.node_changed(None, node)
        return self._by_image.get(image, ())

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if self._by_image is None or (old and new and old.images == new.images):
            return
        if old:
            for image in old.images:
                discard(self._by_image, image, old.name)
        if new:
            for image in new.images:
                self._by_image.setdefault(image, {})[new.name] = None


class NamedColumn:
    """A number for each node, kept by the node's name, so that it is there whenever a node of that name is."""

    def __init__(self, nodes: NodeRows, default: float, by_name: Mapping[str, float] | None = None) -> None:
        self._nodes, self._default, self._by_name = nodes, default, dict(by_name or {})
        self._column: Floats = np.zeros(0)
        self._mark = -1

    def __bool__(self) -> bool:
        return bool(self._by_name)

    def get(self, name: str) -> float:
        return self._by_name.get(name, self._default)

    def set(self, name: str, value: float) -> None:
        if value == self._default:
            self._by_name.pop(name, None)
        else:
            self._by_name[name] = value
        # If the row has changed hands since the last look, catching up will redo it anyway.
        if (row := self._nodes.rows.get(name)) is not None and row < len(self._column):
            self._column[row] = value

    def column(self) -> Floats:
        """Valid until the next change."""
        nodes = self._nodes
        if self._mark != nodes.journal.mark:
            rows, self._mark = nodes.changed_since(self._mark), nodes.journal.mark
            self._column = resized(self._column, len(nodes))
            for row in range(len(nodes)) if rows is None else rows:
                self._column[row] = self.get(nodes.names[row])
        return self._column
