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
        self._moves = {node: len(targets) for node, targets in layout.items()}
        self._missing = {  # by node that is still to go: the targets that are still to be added
            node: dict.fromkeys(target for target in targets.values() if target.pool)
            for node, targets in layout.items()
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
        proposal = self._proposal_for([node])
        while proposal.saving <= LEAST_SAVING:
            helper = self._best_helper(proposal)
            if helper is None or len(proposal.remove) == _MOST_NODES_IN_A_STEP:
                return None
            proposal = self._proposal_for([*proposal.remove, helper])
        proposal = self._smallest_part(proposal)
        within_budget = self._fleet.budget_allows(proposal.remove, are_empty=not proposal.moves)
        return proposal if within_budget and proposal.moves <= self._moves_left else None

    def _proposal_for(self, remove: list[str]) -> Proposal:
        add = list({target: None for node in remove for target in self._missing[node]})
        saving = sum(self._fleet.prices[node] for node in remove) - sum(target.price for target in add)
        return Proposal(remove, add, saving, sum(self._moves[node] for node in remove))

    def _best_helper(self, proposal: Proposal) -> str | None:
        """Of the other nodes that send pods to its new ones, that which adds the most to its saving."""
        added = set(proposal.add)
        gains = {
            node: self._fleet.prices[node] - sum(other.price for other in self._missing[node] if other not in added)
            for node in {node: None for target in proposal.add for node in self._senders[target]}
            if node in self._missing and node not in proposal.remove
        }
        return max(gains, key=gains.__getitem__, default=None)

    def _smallest_part(self, proposal: Proposal) -> Proposal:
        """Without each node that it saves money without."""
        for left_out in proposal.remove:
            part = self._proposal_for([node for node in proposal.remove if node != left_out])
            if part.saving > LEAST_SAVING:
                return self._smallest_part(part)
        return proposal


def saving_of(layout: Layout, fleet: Fleet) -> float:
    """If the engine accepted every step."""
    ordering, saving = Ordering(layout, fleet), 0.0
    for proposal in ordering:
        ordering.taken(proposal)
        saving += proposal.saving
    return saving
