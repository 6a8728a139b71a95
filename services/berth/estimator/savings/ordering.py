"""Cuts a layout into steps that each save money, and offers them with the best saving for each move first.

To drain a node, the new nodes for its pods must be there. If it does not pay for those alone, other nodes that send
pods to them join the step, until together they do.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from berth.estimator.savings.fleet import Fleet
from berth.estimator.savings.layout import Layout, Target
from berth.estimator.savings.plan import LEAST_SAVING

_MOST_NODES_IN_A_STEP = 24


class Proposal(NamedTuple):
    remove: list[str]
    add: list[Target]
    saving: float
    moves: int

    @property
    def saving_per_move(self) -> float:
        return self.saving / max(self.moves, 1e-6)


class Ordering:
    """Say of each proposal that it was `taken`, or `drop` one of its nodes, before asking for the next."""

    def __init__(self, layout: Layout, fleet: Fleet) -> None:
        self._fleet = fleet
        self._moves = {node: len(targets) for node, targets in layout.targets.items()}
        self._missing = {  # by node that is still to go: the targets that are still to be added
            node: dict.fromkeys(target for target in targets.values() if target.pool)
            for node, targets in layout.targets.items()
        }
        self._senders: dict[Target, list[str]] = {}
        for node, targets in self._missing.items():
            for target in targets:
                self._senders.setdefault(target, []).append(node)
        self._moves_left = fleet.moves_left
        self._heap: list[tuple[float, str]] = []
        for node in self._missing:
            self._offer(node)

    def __iter__(self) -> Iterator[Proposal]:
        while self._heap:
            rank, node = heapq.heappop(self._heap)
            if proposal := self._proposal(node):
                if -proposal.saving_per_move <= rank:
                    yield proposal
                self._offer(node)

    def taken(self, proposal: Proposal) -> None:
        self._moves_left -= proposal.moves
        for node in proposal.remove:
            self.drop(node)
        senders = dict.fromkeys(node for target in proposal.add for node in self._senders[target])
        for node in senders.keys() & self._missing.keys():
            for target in proposal.add:
                self._missing[node].pop(target, None)
        for node in senders:
            self._offer(node)

    def drop(self, node: str) -> None:
        del self._missing[node]

    def _offer(self, node: str) -> None:
        if proposal := self._proposal(node):
            heapq.heappush(self._heap, (-proposal.saving_per_move, node))

    def _proposal(self, node: str) -> Proposal | None:
        if node not in self._missing:
            return None
        prices, add, remove = self._fleet.prices, dict[Target, None](), list[str]()
        saving, moves = 0.0, 0

        def gain(node: str) -> float:
            return prices[node] - sum(target.price for target in self._missing[node] if target not in add)

        while True:
            saving, moves = saving + gain(node), moves + self._moves[node]
            remove.append(node)
            add |= self._missing[node]
            if moves > self._moves_left or (moves and not self._fleet.budget_allows(remove)):
                return None
            if saving > LEAST_SAVING:
                return Proposal(remove, list(add), saving, moves)
            others = dict.fromkeys(other for target in add for other in self._senders[target] if other not in remove)
            waiting = [other for other in others if other in self._missing]
            if not waiting or len(remove) == _MOST_NODES_IN_A_STEP:
                return None
            node = max(waiting, key=gain)


def saving_of(layout: Layout, fleet: Fleet) -> float:
    """If the engine accepted every step."""
    ordering, saving = Ordering(layout, fleet), 0.0
    for proposal in ordering:
        ordering.taken(proposal)
        saving += proposal.saving
    return saving
