"""On which nodes some claims can be allocated, for all nodes at once.

1. Count, for each request, the free devices that each node has for it. For one plain request that is the answer.
2. Otherwise the nodes with enough of each need the exact search. Its outcome depends only on the *state* of a node's
   devices: what the requests make of each, and what is left of it. So nodes are told apart by a hash of that, the
   search runs on one node of each state, and the outcome is kept. A placement brings at most a few new states.

Two states with one hash could make a node look feasible that is not. Reserve searches again, so it cannot overbook.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import Floats, Mask
from berth.engine.framework.plugin import FilterError
from berth.engine.state.cluster import Cluster, Tracker
from berth.model.recently_used import RecentlyUsed
from berth.model.resource_claims import MAX_DEVICES_IN_A_CLAIM, ClaimSpec
from berth.plugins.devices.matching import Matcher
from berth.plugins.devices.search import OutOfSteps, Pick, Search, Wanted, attribute_of

Hashes = NDArray[np.uint64]

_EASY_STEPS = 200  # a search may take so many on each node
_HARD_STEPS = 100_000  # and all searches for a pod so many more together: about a second
_MOST_PROBLEMS_KEPT, _MOST_OUTCOMES_KEPT = 256, 16_384
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Outcome:
    """Plain numbers, since NumPy takes many times longer to compare a column with an enum's member."""

    NO_FIT = 0
    FITS = 1
    ERROR = 2
    GAVE_UP = 3


class Problem:
    """What is known of allocating claims with these specs together."""

    def __init__(self, matcher: Matcher, specs: Sequence[ClaimSpec]) -> None:
        self._matcher, self._inventory = matcher, matcher.inventory
        self._requests = [[exact for _, exact in request.alternatives] for spec in specs for request in spec.requests]
        self._exact = list(dict.fromkeys(exact for alternatives in self._requests for exact in alternatives))
        self._attributes = sorted({constraint.attribute for spec in specs for constraint in spec.constraints})
        self._wants_all = any(exact.count is None for exact in self._exact)
        self._is_too_large = any(_fewest_devices(spec) > MAX_DEVICES_IN_A_CLAIM for spec in specs)
        self._has_huge_option = any((exact.count or 0) > MAX_DEVICES_IN_A_CLAIM for exact in self._exact)
        self._outcomes: dict[float, int] = {}  # by a node's state
        self._layout = -1
        self._traits: Hashes = np.zeros(0, np.uint64)
        self._relevant: Mask = np.zeros(0, np.bool_)  # the slots that some request matches
        self._states: Hashes = np.zeros(0, np.uint64)
        self._terms: Floats = np.zeros(0)  # what each slot adds to its node's state
        self._use: list[NDArray[Any]] = []  # the columns from which those were worked out
        self._could_fit: tuple[object, Mask] = None, np.zeros(0, np.bool_)

    def outcomes(self, claims: Sequence[Wanted], first: Mask | None = None) -> NDArray[np.int8]:
        """An Outcome for each node. If the steps run out, the nodes in `first` have had them."""
        nodes = self._inventory.cluster.nodes
        if self._is_too_large:
            return np.full(len(nodes), Outcome.ERROR, np.int8)
        enough = nodes.all
        for alternatives in self._requests:
            has_some = [self._matcher.free_by_node(exact) >= (exact.count or 1) for exact in alternatives]
            enough = enough & (np.logical_or.reduce(has_some) if len(has_some) > 1 else has_some[0])
        may_fail = self._may_fail()
        outcomes = enough.astype(np.int8)
        if self._counting_is_exact() and may_fail is None:
            return outcomes
        to_search = enough if may_fail is None else enough | may_fail
        if self._wants_all and self._inventory.unsettled_pools:  # which is no part of a node's state
            unsettled = self._reached_by_unsettled_pools()
            outcomes[unsettled], to_search = Outcome.ERROR, to_search & ~unsettled
        rows = np.flatnonzero(to_search)
        if len(rows):
            outcomes[rows] = self._searched(claims, rows, first)
        return outcomes

    def picks(self, claims: Sequence[Wanted], node: str, preferred: Sequence[int] = ()) -> list[list[Pick]] | None:
        """The devices for each claim, with the preferred slots tried first. Raises FilterError."""
        slots = self._inventory.slots_on(node)
        if preferred:
            places = {slot: place for place, slot in enumerate(preferred)}
            slots.sort(key=lambda slot: places.get(slot, len(places)))
        states: Any = None if self._counting_is_exact() else self._device_states()
        try:
            return Search(self._matcher, claims, node, slots, states).run()
        except (OutOfSteps, FilterError) as error:
            if preferred:  # the filter found its solution in the usual order
                return self.picks(claims, node)
            if isinstance(error, FilterError):
                raise
            return None

    def could_fit_if_unused(self) -> Mask:
        """The nodes that have devices for each request, whoever has them now."""
        inventory = self._inventory
        state = inventory.layout, inventory.cluster.nodes.journal.mark
        if self._could_fit[0] != state:
            self._could_fit = state, self._find_nodes_with_such_devices()
        return self._could_fit[1]

    def _find_nodes_with_such_devices(self) -> Mask:
        inventory = self._inventory
        possible = inventory.cluster.nodes.all
        for alternatives in self._requests:
            has_some = []
            for exact in alternatives:
                most = self._matcher.candidates(exact).usable * np.where(inventory.shareable, np.float64(2**32), 1)
                has_some.append(inventory.by_node(most) >= (exact.count or 1))
            possible = possible & np.logical_or.reduce(has_some)
        return possible

    def _counting_is_exact(self) -> bool:
        if not self._requests:
            return True
        if len(self._requests) > 1 or self._attributes or self._wants_all or self._has_huge_option:
            return False
        return not self._inventory.counters_left or all(exact.count == 1 for exact in self._exact)

    def _may_fail(self) -> Mask | None:
        """The nodes on which a search may raise an error, even if they lack devices."""
        inventory, matcher = self._inventory, self._matcher
        columns = [errors for exact in self._exact if (errors := matcher.candidates(exact).errors) is not None]
        columns += [matcher.candidates(exact).matches for exact in self._exact if exact.count is None]
        return inventory.by_node(np.logical_or.reduce(columns)) > 0 if columns else None

    def _reached_by_unsettled_pools(self) -> Mask:
        inventory = self._inventory
        selections = {selection for pool in inventory.unsettled_pools.values() for selection in pool.selections}
        reached = inventory.cluster.nodes.named(selection.node_name for selection in selections)
        for selection in selections:
            if not selection.node_name:
                reached |= inventory.reach(selection)
        return reached

    def _searched(self, claims: Sequence[Wanted], rows: NDArray[np.intp], first: Mask | None) -> NDArray[np.int8]:
        inventory, known = self._inventory, self._outcomes
        device_states: Any = self._device_states()
        node_states = inventory.by_node(self._terms)[rows]
        states, examples, state_of_row = np.unique(node_states, return_index=True, return_inverse=True)
        if len(known) > _MOST_OUTCOMES_KEPT + len(states):
            known.clear()
        listed: list[float] = states.tolist()
        unknown = [index for index, state in enumerate(listed) if state not in known]
        if first is not None and len(unknown) > 1:
            urgent = set(state_of_row[first[rows]].tolist())
            unknown.sort(key=lambda index: index not in urgent)
        hard_steps = 0
        for index in unknown:
            if hard_steps > _HARD_STEPS:
                break
            node = inventory.cluster.nodes.names[rows[examples[index]]]
            search = Search(self._matcher, claims, node, inventory.slots_on(node), device_states)
            known[listed[index]] = _outcome_of(search)
            hard_steps += max(0, search.steps - _EASY_STEPS)
        return np.array([known.get(state, Outcome.GAVE_UP) for state in listed], np.int8)[state_of_row]

    def _device_states(self) -> Hashes:
        """Only the slots whose use has changed since the last call are hashed again."""
        inventory, use = self._inventory, self._use_columns()
        if self._layout != inventory.layout:
            self._layout = inventory.layout
            self._traits = _mixed(np.ones(len(inventory), np.uint64), *self._fixed_columns())
            candidates = [self._matcher.candidates(exact) for exact in self._exact]
            masks = [mask for found in candidates for mask in (found.matches, found.errors) if mask is not None]
            self._relevant = np.logical_or.reduce(masks)
            self._states, self._terms = np.zeros(len(inventory), np.uint64), np.zeros(len(inventory))
            self._use, stale = [column.copy() for column in use], np.arange(len(inventory))
        else:
            differences = [now != before for now, before in zip(use, self._use, strict=True)]
            stale = np.flatnonzero(reduce(np.logical_or, differences))
        if len(stale):
            for now, before in zip(use, self._use, strict=True):
                before[stale] = now[stale]
            states = self._states[stale] = _mixed(self._traits[stale], *(column[stale] for column in use))
            # Sums of 40 bits are exact as floats, and do not depend on the order of the devices.
            self._terms[stale] = (states >> np.uint64(24)) * self._relevant[stale]
        return self._states

    def _use_columns(self) -> list[NDArray[Any]]:
        inventory = self._inventory
        columns: list[NDArray[Any]] = [inventory.taken]
        if inventory.counters_left:
            columns += [inventory.in_use, inventory.short_of_counters, inventory.counter_state]
        names = sorted({name for exact in self._exact for name in self._matcher.candidates(exact).consumes})
        return columns + [inventory.capacity[name] - inventory.consumed[name] for name in names]

    def _fixed_columns(self) -> Iterator[NDArray[Any]]:
        """All that the search can see of a device, apart from its use."""
        inventory = self._inventory
        may_raise = self._wants_all and bool(self._attributes)  # as one of all the devices breaks a constraint
        yield inventory.shareable
        for exact in self._exact:
            candidates = self._matcher.candidates(exact)
            yield from (candidates.matches, candidates.usable)
            yield from (candidates.consumes[name] for name in sorted(candidates.consumes))
            if candidates.errors is not None:
                may_raise = True
                yield candidates.errors
        if may_raise:  # whether the search meets the error depends on the order of the devices
            positions = np.zeros(len(inventory), np.int64)
            positions[list(inventory.devices)] = [published.rank[-1] for published in inventory.devices.values()]
            yield positions
        for name in self._attributes:
            yield self._attribute_hashes(name)[inventory.variety]

    def _attribute_hashes(self, name: str) -> NDArray[Any]:
        return self._matcher.by_variety(
            ("attribute", name), lambda varieties: [hash(repr(attribute_of(device, name))) for _, device in varieties]
        )


class Problems(Tracker):
    """Those that were met last."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._known = RecentlyUsed[Problem](_MOST_PROBLEMS_KEPT)

    def of(self, matcher: Matcher, claims: Sequence[Wanted]) -> Problem:
        specs = tuple([claim.spec for claim in claims])
        return self._known.get(specs, lambda: Problem(matcher, specs))


def _outcome_of(search: Search) -> int:
    try:
        return Outcome.NO_FIT if search.run() is None else Outcome.FITS
    except FilterError:
        return Outcome.ERROR
    except OutOfSteps:
        return Outcome.GAVE_UP


def _fewest_devices(spec: ClaimSpec) -> int:
    return sum(min(exact.count or 0 for _, exact in request.alternatives) for request in spec.requests)


def _mixed(hashes: Hashes, *columns: NDArray[Any]) -> Hashes:
    for column in columns:
        bits = column.view(np.uint64) if column.itemsize == 8 else column.astype(np.uint64)
        for _ in range(1 if column.dtype == np.bool_ else 2):  # a float differs from the next only in its high bits
            hashes = (hashes + bits) * _ODD_MULTIPLIER
            hashes ^= hashes >> np.uint64(29)
    return hashes
