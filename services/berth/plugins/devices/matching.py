"""Which devices a request may use. What follows from a device's variety is worked out once, and kept."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import Floats, Mask
from berth.engine.state.cluster import Cluster, Tracker
from berth.model.devices import Amounts, Device, DeviceClass
from berth.model.resource_claims import ExactRequest
from berth.plugins.devices.inventory import Inventory, Variety, inventory_of
from berth.plugins.devices.selectors import compiled

_MISMATCH, _MATCH, _ERROR, _TOO_COSTLY = range(4)
_MOST_CELLS_KEPT = 2**24  # columns times their length, in each cache
# For one selector on all the devices that it can tell apart. It comes to a few seconds, once.
_MAX_TOTAL_COST = 50_000_000


class Candidates(NamedTuple):
    """What a request makes of each slot, whatever has been allocated."""

    matches: Mask  # the class's selectors and its own pass, and the device has the capacity that it asks for
    usable: Mask  # it also tolerates the taints
    errors: Mask | None  # a selector fails on these. None if on no device.
    consumes: dict[str, Floats]  # of each capacity of the shareable devices, for one share


def matcher_of(cluster: Cluster) -> Matcher:
    """It is valid until the cluster changes."""
    inventory_of(cluster)
    return cluster.tracker(Matcher)


class Matcher(Tracker):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.inventory = cluster.tracker(Inventory)
        self._classes = cluster.objects(DeviceClass)
        self._layout, self._varieties = -1, self.inventory.varieties
        self._candidates: dict[ExactRequest, Candidates] = {}
        self._by_variety: dict[Hashable, NDArray[Any]] = {}

    def candidates(self, request: ExactRequest) -> Candidates:
        """A request whose class does not exist has none."""
        inventory = self.inventory
        if self._layout != inventory.layout:
            self._layout, self._candidates = inventory.layout, {}
        if (known := self._candidates.get(request)) is None:
            if len(self._candidates) * len(inventory) > _MOST_CELLS_KEPT:
                self._candidates.clear()
            known = self._candidates[request] = self._find_candidates(request)
        return known

    def free(self, request: ExactRequest) -> Mask:
        """The slots that could be allocated to the request now."""
        inventory, candidates = self.inventory, self.candidates(request)
        free = candidates.usable if request.admin_access else candidates.usable & ~inventory.taken
        for name, amounts in candidates.consumes.items():
            free = free & (inventory.consumed[name] + amounts <= inventory.capacity[name])
        return free & ~inventory.short_of_counters if inventory.counters_left else free

    def free_by_node(self, request: ExactRequest) -> Floats:
        """For each node, how many of the request's devices could be allocated, if partitions did not overlap.

        As in kube-scheduler, a shareable device can give one request several shares.
        """
        inventory, free = self.inventory, self.free(request)
        if (request.count or 1) == 1 or not inventory.shareable.any():
            return inventory.by_node(free)
        shares = np.where(inventory.shareable, float(request.count or 1), 1.0)
        for name, amounts in self.candidates(request).consumes.items():
            left = inventory.capacity[name] - inventory.consumed[name]
            shares = np.where(amounts > 0, np.minimum(shares, left // np.maximum(amounts, 1)), shares)
        return inventory.by_node(shares * free)

    def error_on(self, slot: int, request: ExactRequest, claim: str) -> str:
        """In kube-scheduler's words, for a slot among the request's `errors`."""
        variety = int(self.inventory.variety[slot])
        class_selectors = self._classes[request.device_class].selectors
        owners = (f"class {request.device_class}", class_selectors), (f"claim {claim}", request.selectors)
        for owner, expressions in owners:
            for number, expression in enumerate(expressions):
                outcome = self._outcomes(expression)[variety]
                if outcome == _TOO_COSTLY:
                    return f"{owner}: selector #{number}: CEL runtime error: too costly for so many different devices"
                if outcome == _ERROR:
                    error = compiled(expression).matches(*self.inventory.varieties[variety])
                    return f"{owner}: selector #{number}: {error}"
        return ""

    def by_variety(self, key: Hashable, read: Callable[[Sequence[Variety]], Sequence[Any]]) -> NDArray[Any]:
        """A value for each variety. `read` is given only those that are new since the last call with this key."""
        varieties = self.inventory.varieties
        if varieties is not self._varieties or len(self._by_variety) * len(varieties) > _MOST_CELLS_KEPT:
            self._varieties, self._by_variety = varieties, {}
        known = self._by_variety.get(key)
        if known is None:
            known = self._by_variety[key] = np.array(read(varieties))
        elif len(known) < len(varieties):
            known = self._by_variety[key] = np.concatenate([known, np.array(read(varieties[len(known) :]))])
        return known

    def _find_candidates(self, request: ExactRequest) -> Candidates:
        inventory, device_class = self.inventory, self._classes.get(request.device_class)
        matches = np.full(len(inventory.varieties), device_class is not None)
        matches[0] = False
        errors = np.zeros_like(matches)
        for expression in (*device_class.selectors, *request.selectors) if device_class else ():
            if matches.any():
                outcomes = self._outcomes(expression)
                errors |= matches & (outcomes >= _ERROR)
                matches &= outcomes == _MATCH
        if request.capacity:
            matches &= self.by_variety(
                ("has", request.capacity),
                lambda varieties: [consumption(*variety, request.capacity) is not None for variety in varieties],
            )
        tolerated = self.by_variety(
            ("tolerates", request.tolerations),
            lambda varieties: [tolerates(request, device) for _, device in varieties],
        )
        consumes = {name: self._consumed(name, request.capacity) * matches for name in inventory.capacity}
        of_slot = inventory.variety  # some varieties are of devices that have gone
        by_slot = {name: amounts[of_slot] for name, amounts in consumes.items() if amounts.any()}
        return Candidates(
            matches=matches[of_slot],
            usable=(matches & tolerated)[of_slot],
            errors=errors[of_slot] if errors[of_slot].any() else None,
            consumes={name: amounts for name, amounts in by_slot.items() if amounts.any()},
        )

    def _consumed(self, name: str, requested: Amounts) -> Floats:
        def read(varieties: Sequence[Variety]) -> list[float]:
            return [float(dict(consumption(*variety, requested) or ()).get(name, 0)) for variety in varieties]

        return self.by_variety(("consumes", name, requested), read)

    def _outcomes(self, expression: str) -> NDArray[Any]:
        def read(varieties: Sequence[Variety]) -> list[int]:
            selector = compiled(expression)
            may_be_costly = selector.cost * len(varieties) > _MAX_TOTAL_COST
            if may_be_costly:
                different = len({selector.inputs(*variety) for variety in varieties})
                if selector.cost * different > _MAX_TOTAL_COST:
                    return [_TOO_COSTLY] * len(varieties)
            results = (selector.matches(*variety) for variety in varieties)
            return [_ERROR if isinstance(result, str) else _MATCH if result else _MISMATCH for result in results]

        return self.by_variety(("selects", expression), read)


def tolerates(request: ExactRequest, device: Device) -> bool:
    blocking = (taint for taint in device.taints if taint.blocks_allocation)
    return all(any(toleration.tolerates(taint) for toleration in request.tolerations) for taint in blocking)


def consumption(driver: str, device: Device, requested: Amounts) -> Amounts | None:
    """What one share of the device consumes: nothing if it is not shareable. None if it cannot meet the request."""
    own_domain = f"{driver}/"
    unmet = {name.removeprefix(own_domain): amount for name, amount in requested}
    consumed = []
    for capacity in device.capacities:
        amount = capacity.consumed_by(unmet.pop(capacity.name.removeprefix(own_domain), None))
        if amount is None or amount > capacity.value:
            return None
        consumed.append((capacity.name, amount))
    if unmet:
        return None
    return tuple(consumed) if device.allows_multiple else ()
