"""The exact search for one node: devices for all of a pod's claims together, or proof that there are none.

It goes request by request and device by device, and takes a choice back when it leads nowhere, so the first solution
is kube-scheduler's. But it tries each *set* of devices once, not each order, and after a device has failed it skips
those that the requests cannot tell from it. Like requests in a row count as one set too. What is left can still be
exponential, so the steps are bounded.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from berth.engine.framework.plugin import FilterError
from berth.model.devices import Amounts, Attribute, Device
from berth.model.resource_claims import MAX_DEVICES_IN_A_CLAIM, ClaimSpec, DeviceConstraint, ExactRequest
from berth.plugins.devices.matching import Candidates, Matcher, consumption
from berth.plugins.devices.pools import CounterSetKey

MAX_STEPS = 20_000  # on one node


class OutOfSteps(Exception):
    """The search has found no solution so far, and gives up."""


class Wanted(NamedTuple):
    """A claim that is to be allocated."""

    key: str
    spec: ClaimSpec


class Pick(NamedTuple):
    request: str
    admin_access: bool
    slot: int
    consumed: Amounts


class _Option(NamedTuple):
    """One alternative of one request, on this node."""

    claim: int
    name: str
    request: ExactRequest
    candidates: Candidates
    slots: list[int]  # those worth trying, in order
    size: int  # how many devices it needs
    constraints: list[tuple[DeviceConstraint, list[Attribute]]]  # each with the values of the devices picked so far


class Search:
    def __init__(
        self,
        matcher: Matcher,
        claims: Sequence[Wanted],
        node: str,
        slots: Sequence[int],
        states: Sequence[Hashable] | None = None,
    ) -> None:
        """`states` is by slot, and is equal for devices that are interchangeable for these claims."""
        self._matcher, self._inventory, self._claims = matcher, matcher.inventory, claims
        self._node, self._slots, self._states = node, slots, states
        self.steps = 0
        self._requests: list[list[_Option]] = []
        self._repeats: set[int] = set()  # the requests that could swap devices with the one before
        self._agreeing: dict[Hashable, list[int]] = {}  # see `_positions`
        self._picks: list[list[Pick]] = [[] for _ in claims]
        self._picked_by: dict[int, list[int]] = {}  # by slot: the claims
        self._consumed: Counter[tuple[int, str]] = Counter()  # by slot and capacity
        self._counted: Counter[tuple[CounterSetKey, str]] = Counter()

    def run(self) -> list[list[Pick]] | None:
        """The devices for each claim. Raises FilterError and OutOfSteps."""
        for index, claim in enumerate(self._claims):
            constraints = [(constraint, list[Attribute]()) for constraint in claim.spec.constraints]
            requests = [
                [self._option(index, name, exact, constraints) for name, exact in request.alternatives]
                for request in claim.spec.requests
            ]
            fewest = sum(min(option.size for option in options) for options in requests)
            if fewest > MAX_DEVICES_IN_A_CLAIM:
                limit = f"exceeds the claim limit of {MAX_DEVICES_IN_A_CLAIM}"
                raise FilterError(f"claim {claim.key}: number of requested devices {fewest} {limit}")
            self._requests += requests
        self._repeats = {index for index in range(1, len(self._requests)) if self._is_repeat(index)}
        return self._picks if self._meet(0) else None

    def _is_repeat(self, index: int) -> bool:
        (before, *others), (option, *more) = self._requests[index - 1], self._requests[index]
        return (
            not (others or more)
            and (option.claim, option.request) == (before.claim, before.request)
            and option.request.count is not None
            and [pair[0] for pair in option.constraints] == [pair[0] for pair in before.constraints]
            and not self._inventory.shareable[option.slots].any()
        )

    def _option(
        self, claim: int, name: str, request: ExactRequest, constraints: list[tuple[DeviceConstraint, list[Attribute]]]
    ) -> _Option:
        candidates, taken = self._matcher.candidates(request), self._inventory.taken
        errors = candidates.errors
        if request.count is None:
            slots = self._all_devices(self._claims[claim].key, name, request, candidates)
        else:
            slots = [
                slot
                for slot in self._slots
                if (candidates.usable[slot] or (errors is not None and errors[slot]))
                and (request.admin_access or not taken[slot])
            ]
        covering = [(constraint, values) for constraint, values in constraints if constraint.covers(name)]
        return _Option(claim, name, request, candidates, slots, request.count or len(slots), covering)

    def _all_devices(self, claim: str, name: str, request: ExactRequest, candidates: Candidates) -> list[int]:
        for pool in self._inventory.unsettled_pools_on(self._node):
            state = "being updated" if not pool.is_complete else "invalid"
            problem = f"asks for all devices, but resource pool {pool.name} is currently {state}"
            raise FilterError(f"claim {claim}, request {name.rpartition('/')[2]}: {problem}")
        if candidates.errors is not None:
            for slot in self._slots:
                if candidates.errors[slot]:
                    raise FilterError(self._matcher.error_on(slot, request, claim))
        return [slot for slot in self._slots if candidates.matches[slot] and self._share(slot, request) is not None]

    def _meet(self, index: int) -> bool:
        """Whether this request and all later ones can be met. If not, the picks are as they were."""
        if index == len(self._requests):
            return True
        for option in self._requests[index]:
            if not 0 < option.size <= MAX_DEVICES_IN_A_CLAIM - len(self._picks[option.claim]):
                continue
            last = option.slots.index(self._picks[option.claim][-1].slot) if index in self._repeats else -1
            if self._pick_all(index, option) if option.request.count is None else self._pick(index, option, 0, last):
                return True
        return False

    def _pick_all(self, index: int, option: _Option) -> bool:
        picked = 0
        for slot in option.slots:
            self._count_step()
            if not option.candidates.usable[slot] or (consumed := self._available(option, slot)) is None:
                break
            if not self._meets_constraints(option, slot):
                claim, device = self._claims[option.claim].key, self._inventory.devices[slot].id
                problem = f"cannot add device {device} because a claim constraint would not be satisfied"
                raise FilterError(f"claim {claim}, request {option.name.rpartition('/')[2]}: {problem}")
            self._take(option, slot, consumed)
            picked += 1
        if picked == option.size and self._meet(index + 1):
            return True
        for _ in range(picked):
            self._give_back(option)
        return False

    def _pick(self, index: int, option: _Option, picked: int, last: int) -> bool:
        """Pick the rest of the option's devices, after the position `last`. Another share of that one comes last."""
        if picked == option.size:
            return self._meet(index + 1)
        errors, failed = option.candidates.errors, set[Hashable]()
        positions = self._positions(option)
        for position in (*positions[bisect_right(positions, last) :], *([last] if picked else [])):
            slot = option.slots[position]
            self._count_step()
            if errors is not None and errors[slot]:
                if slot in self._picked_by:
                    continue
                raise FilterError(self._matcher.error_on(slot, option.request, self._claims[option.claim].key))
            state = self._states[slot] if self._states is not None and slot not in self._picked_by else (slot,)
            if state in failed or (consumed := self._available(option, slot)) is None:
                continue
            if self._meets_constraints(option, slot):
                self._take(option, slot, consumed)
                if self._pick(index, option, picked + 1, position):
                    return True
                self._give_back(option)
            failed.add(state)
        return False

    def _positions(self, option: _Option) -> Sequence[int]:
        """Once an attribute must match, only those of the devices that have its value, or fail a selector."""
        for constraint, values in option.constraints:
            if values and not constraint.distinct:
                key, errors = (option.claim, option.name, option.request, values[0]), option.candidates.errors
                if key not in self._agreeing:
                    self._agreeing[key] = [
                        position
                        for position, slot in enumerate(option.slots)
                        if attribute_of(self._inventory.devices[slot].device, constraint.attribute) == values[0]
                        or (errors is not None and errors[slot])
                    ]
                return self._agreeing[key]
        return range(len(option.slots))

    def _count_step(self) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise OutOfSteps

    def _available(self, option: _Option, slot: int) -> Amounts | None:
        """What the option would consume of the device. None if it cannot have it."""
        inventory, admin_access = self._inventory, option.request.admin_access
        published = inventory.devices[slot]
        if inventory.short_of_counters[slot] or (inventory.taken[slot] and not admin_access):
            return None
        rivals = () if published.device.allows_multiple else self._picked_by.get(slot, ())
        if rivals and (not admin_access or option.claim in rivals):
            return None
        if published.consumes and self._consumes_counters(slot):
            for counter_set, counter, amount in published.consumes:
                if self._counted[counter_set, counter] + amount > inventory.counters_left[counter_set][counter]:
                    return None
        return self._share(slot, option.request)

    def _share(self, slot: int, request: ExactRequest) -> Amounts | None:
        """In whole numbers, since the columns' floats are not exact for every quantity."""
        published = self._inventory.devices[slot]
        device = published.device
        if not device.allows_multiple:
            return ()
        consumed = consumption(published.id.driver, device, request.capacity) or ()
        use = self._inventory.cluster.claims.uses.get(published.id)
        for capacity, (name, amount) in zip(device.capacities, consumed, strict=True):
            if (use.consumed[name] if use else 0) + self._consumed[slot, name] + amount > capacity.value:
                return None
        return consumed

    def _consumes_counters(self, slot: int) -> bool:
        """Only the first share of a shareable device does."""
        inventory = self._inventory
        return not (inventory.shareable[slot] and (inventory.in_use[slot] or slot in self._picked_by))

    def _meets_constraints(self, option: _Option, slot: int) -> bool:
        for constraint, values in option.constraints:
            value = attribute_of(self._inventory.devices[slot].device, constraint.attribute)
            if value is None or (value in values if constraint.distinct else values and value != values[0]):
                return False
        return True

    def _take(self, option: _Option, slot: int, consumed: Amounts) -> None:
        self._charge(slot, consumed, 1)
        self._picked_by.setdefault(slot, []).append(option.claim)
        self._picks[option.claim].append(Pick(option.name, option.request.admin_access, slot, consumed))
        for constraint, values in option.constraints:
            if value := attribute_of(self._inventory.devices[slot].device, constraint.attribute):
                values.append(value)

    def _give_back(self, option: _Option) -> None:
        """The latest pick."""
        pick = self._picks[option.claim].pop()
        for _, values in option.constraints:
            values.pop()
        self._picked_by[pick.slot].pop()
        if not self._picked_by[pick.slot]:
            del self._picked_by[pick.slot]
        self._charge(pick.slot, pick.consumed, -1)

    def _charge(self, slot: int, consumed: Amounts, sign: int) -> None:
        for name, amount in consumed:
            self._consumed[slot, name] += sign * amount
        consumes = self._inventory.devices[slot].consumes
        for counter_set, counter, amount in consumes if consumes and self._consumes_counters(slot) else ():
            self._counted[counter_set, counter] += sign * amount


def attribute_of(device: Device, name: str) -> Attribute | None:
    return next((attribute for attribute in device.attributes if attribute.name == name), None)
