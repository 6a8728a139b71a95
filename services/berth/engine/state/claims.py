"""Which devices the claims hold. Needs no NumPy.

A claim's devices are held by any of these, and a device or a share that several of them name counts once:

- its `status.allocation`, or an allocation that may still be written there (`allocating`);
- a pod that was placed with it, whose Allocation has the whole result;
- a reservation for such a pod.

When the last pod of a claim is taken off its node, as in a preemption on trial or a simulated drain, the claim counts
as deallocated, since Kubernetes' controller would see to that. When a pod has *really* ended, that write is still to
come, and the devices are held until it has been seen.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct, field

from berth.engine.state.indexes import discard
from berth.engine.state.resident import Resident
from berth.model.devices import Amounts, DeviceId
from berth.model.pod import Pod
from berth.model.resource_claims import DEVICES, AllocationResult, ClaimUse, ResourceClaim, claim_use


class _Holding(NamedTuple):
    device_id: DeviceId
    share: str  # empty for the whole device
    consumed: Amounts


class DeviceUse(Struct):
    whole: int = 0  # allocations of the whole device
    shares: int = 0
    consumed: Counter[str] = field(default_factory=Counter)


class Claims:
    def __init__(self, claims: Mapping[str, ResourceClaim]) -> None:
        self.uses: dict[DeviceId, DeviceUse] = {}  # of the devices that are held
        self.holders: dict[str, Resident] = {}  # the residents that have claims, by key
        self._claims = claims
        self._placed: dict[str, dict[str, tuple[Resident, ClaimUse]]] = {}  # by claim, and then by resident
        self._bound: dict[str, dict[str, Resident]] = {}  # likewise: the bound pods that name the claim
        self._removed: dict[str, dict[str, str]] = {}  # by claim and UID: the names of those that were taken off
        self._holdings: dict[str, set[_Holding]] = {}  # by claim
        self._times_held: Counter[_Holding] = Counter()
        self._followers: list[set[DeviceId]] = []

    def follow(self) -> set[DeviceId]:
        """A set that gets each device whose use changes. The reader empties it."""
        self._followers.append(changed := set[DeviceId]())
        return changed

    def allocation_of(self, claim: ResourceClaim) -> AllocationResult | None:
        """What a further pod would share. A reservation's does not count, since its devices may not be free yet."""
        if claim.allocation is not None and not self._is_released(claim):
            return claim.allocation
        for resident, use in self._placed.get(claim.key, {}).values():
            if not resident.reserved and use.claim_uid == claim.uid:
                return use.result
        return None

    def consumers_of(self, claim: ResourceClaim) -> set[str]:
        """The UIDs of those for which it is reserved, or is about to be."""
        uids = {consumer.uid or f"{claim.namespace}/{consumer.name}" for consumer in claim.reserved_for}
        uids.difference_update(self._removed.get(claim.key, ()))
        placed = (resident for resident, _ in self._placed.get(claim.key, {}).values() if not resident.reserved)
        return uids.union(self._bound.get(claim.key, ()), (resident.key for resident in placed))

    def still_reserved_for(self, pod: Pod) -> bool:
        """Whether a claim of this pod, which has gone, has yet to be released."""
        claims = filter(None, map(self._claims.get, pod.resource_claim_keys))
        return any(consumer.uid == pod.uid for claim in claims for consumer in claim.reserved_for)

    def was_taken_off(self, pod: Pod) -> bool:
        return any(pod.uid in self._removed.get(key, ()) for key in pod.resource_claim_keys)

    def is_held(self, key: str) -> bool:
        return key in self._holdings

    @contextlib.contextmanager
    def set_aside(self, keys: Iterable[str]) -> Iterator[None]:
        """For claims that are about to be allocated. Each ends with one allocation, so it is not in its own way."""
        holdings = [holding for key in keys for holding in self._holdings.get(key, ())]
        self._charge(holdings, -1)
        try:
            yield
        finally:
            self._charge(holdings, 1)

    def resident_moved(self, resident: Resident, sign: int) -> None:
        pod, keys = resident.pod, set[str]()
        for allocation in resident.allocations:
            if allocation.plugin == DEVICES:
                keys.add(allocation.key)
                if sign > 0:
                    self._placed.setdefault(allocation.key, {})[resident.key] = resident, claim_use(allocation)
                else:
                    discard(self._placed, allocation.key, resident.key)
        for key in pod.resource_claim_keys if pod.node_name and not resident.reserved else ():
            keys.add(key)
            if sign > 0:
                self._bound.setdefault(key, {})[pod.uid] = resident
                self._forget_removal(key, pod.uid)
            else:
                discard(self._bound, key, pod.uid)
                self._removed.setdefault(key, {})[pod.uid] = pod.name
        if sign < 0:
            self.holders.pop(resident.key, None)
        elif keys:
            self.holders[resident.key] = resident
        for key in keys:
            self.claim_changed(key)

    def pod_ended(self, pod: Pod) -> None:
        """It has really finished or been deleted, so its claims hold their devices until they are deallocated."""
        for key in pod.resource_claim_keys:
            self._forget_removal(key, pod.uid)
            self.claim_changed(key)

    def claim_changed(self, key: str) -> None:
        allocations = {use.result for _, use in self._placed.get(key, {}).values()}
        if claim := self._claims.get(key):
            if claim.allocation is not None and not self._is_released(claim):
                allocations.add(claim.allocation)
            if claim.allocating is not None:
                allocations.add(claim.allocating)
        holdings = {holding for allocation in allocations for holding in _holdings_of(key, allocation)}
        before = self._holdings.pop(key, set())
        if holdings:
            self._holdings[key] = holdings
        self._charge(before - holdings, -1)
        self._charge(holdings - before, 1)

    def _forget_removal(self, key: str, uid: str) -> None:
        if uid in self._removed.get(key, ()):
            discard(self._removed, key, uid)

    def _is_released(self, claim: ResourceClaim) -> bool:
        removed = self._removed.get(claim.key)
        if not removed or claim.key in self._bound:
            return False
        # A file that was written by hand may give no UIDs.
        return all(
            consumer.is_pod and (consumer.uid in removed or consumer.name in removed.values())
            for consumer in claim.reserved_for
        )

    def _charge(self, holdings: Iterable[_Holding], sign: int) -> None:
        for holding in holdings:
            before = self._times_held.pop(holding, 0)
            if before + sign:
                self._times_held[holding] = before + sign
            if before and before + sign:
                continue  # another claim's key names it too
            use = self.uses.get(holding.device_id) or self.uses.setdefault(holding.device_id, DeviceUse())
            if holding.share:
                use.shares += sign
                for name, amount in holding.consumed:
                    use.consumed[name] += sign * amount
            else:
                use.whole += sign
            if not (use.whole or use.shares):
                del self.uses[holding.device_id]
            for changed in self._followers:
                changed.add(holding.device_id)


def _holdings_of(key: str, allocation: AllocationResult) -> Iterator[_Holding]:
    for number, result in enumerate(allocation.devices):
        if not result.admin_access:
            share = result.share_id or (f"{key} {number}" if result.consumed else "")
            yield _Holding(result.device_id, share, result.consumed)
