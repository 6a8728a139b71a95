"""Finds volumes for a pod's unbound claims.

On each node the claims go from the smallest to the largest, and each takes the smallest volume that suits it and is
left. `volumes_on` does just that, for one node. For all nodes at once it is enough to count: the volumes that are left
are always the largest, so a claim finds one if more are large enough than the claims before it have used up.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from berth.engine.arrays import Floats, Mask
from berth.engine.state.cluster import Cluster
from berth.model.storage import NO_PROVISIONER, VOLUMES, Driver, StorageClass, Volume, VolumeClaim
from berth.plugins.storage_index import Capacities, Reachable, Volumes, VolumeType


class _UnboundClaim(NamedTuple):
    claim: VolumeClaim
    promised: Volume | None  # then no other will do
    selected_node: str  # then the volume is being made for that node
    may_be_made: bool

    @property
    def takes_a_free_volume(self) -> bool:
        return not (self.promised or self.selected_node)


class VolumeMatch:
    def __init__(self, cluster: Cluster, claims: list[VolumeClaim]) -> None:
        self._cluster, self._nodes, self._volumes = cluster, cluster.nodes, cluster.tracker(Volumes)
        self._wants = [self._want(claim) for claim in sorted(claims, key=lambda claim: claim.size)]
        self.possible = self._nodes.all  # each claim finds a volume, or can have one made
        self.within_capacity = self._nodes.all  # and the driver has the capacity to make those
        for want, found in zip(self._wants, self._found(), strict=True):
            self.possible = self.possible & (found | self._can_be_made(want))
            self.within_capacity = self.within_capacity & (found | self._has_capacity(want.claim))

    def volumes_on(self, row: int) -> dict[str, str]:
        """By the claim's key: the name of its volume, or nothing if one is to be made."""
        chosen: dict[str, str] = {}
        for want in self._wants:
            left = [volume for volume in self._candidates(want, row) if volume.name not in chosen.values()]
            chosen[want.claim.key] = min(left, key=_smallest_first).name if left else ""
        return chosen

    def _want(self, claim: VolumeClaim) -> _UnboundClaim:
        allocated, selected_node = "", claim.selected_node
        for resident in self._cluster.allocations.get((VOLUMES, claim.key), {}).values():  # pods that share the claim
            allocated = next(
                allocation.value
                for allocation in resident.allocations
                if (allocation.plugin, allocation.key) == (VOLUMES, claim.key)
            )
            selected_node = "" if allocated else resident.node
        promised = [
            volume
            for volume in self._volumes.promised.get(claim.key, {}).values()
            if volume.claim_uid in ("", claim.uid)
        ]
        if volume := self._cluster.objects(Volume).get(allocated):
            promised.append(volume)
        suitable = (volume for volume in promised if _suits(volume, claim) and not selected_node)
        return _UnboundClaim(claim, min(suitable, key=_smallest_first, default=None), selected_node, not allocated)

    def _candidates(self, want: _UnboundClaim, row: int) -> Iterator[Volume]:
        if want.promised and self._nodes.matching(want.promised.node_terms)[row]:
            yield want.promised
        for free in self._free_for(want.claim).values() if want.takes_a_free_volume else ():
            for volume in map(self._cluster.objects(Volume).__getitem__, free.names_at(row)):
                if volume.size >= want.claim.size:
                    yield volume

    def _free_for(self, claim: VolumeClaim) -> dict[VolumeType, Reachable]:
        wanted = claim.storage_class, claim.attributes_class, claim.block
        return {
            volume_type: free
            for volume_type, free in self._volumes.free(claim.selector).by_type.items()
            if volume_type[:3] == wanted and volume_type.modes.issuperset(claim.modes)
        }

    def _large_enough(self, claim: VolumeClaim) -> Floats:
        return sum((free.count(claim.size) for free in self._free_for(claim).values()), np.zeros(len(self._nodes)))

    def _found(self) -> Iterator[Mask]:
        """For each claim, the nodes on which it finds a volume."""
        counting_will_do = self._counting_will_do()
        left: dict[frozenset[VolumeType], Floats] = {}
        for want in self._wants:
            if not want.takes_a_free_volume:
                yield self._nodes.matching(want.promised.node_terms if want.promised else ())
            elif counting_will_do:
                types, large_enough = frozenset(self._free_for(want.claim)), self._large_enough(want.claim)
                usable = np.minimum(large_enough, left.get(types, large_enough))
                left[types] = np.maximum(usable - 1, 0)
                yield usable > 0
            else:
                # Only where there are so few that the other claims might take them all must the volumes be chosen.
                large_enough = self._large_enough(want.claim)
                found = large_enough > 0
                for row in np.flatnonzero(found & (large_enough < len(self._wants))).tolist():
                    found[row] = bool(self.volumes_on(row)[want.claim.key])
                yield found

    def _counting_will_do(self) -> bool:
        """Not if two claims may take some of the same volumes, but not all."""
        claims = [want.claim for want in self._wants if want.takes_a_free_volume]
        distinct = {(claim.selector, frozenset(self._free_for(claim))) for claim in claims}
        types = [volume_type for _, of_one_claim in distinct for volume_type in of_one_claim]
        return len(types) == len(set(types))

    def _can_be_made(self, want: _UnboundClaim) -> Mask:
        storage_class = self._cluster.objects(StorageClass)[want.claim.storage_class]
        if storage_class.provisioner in ("", NO_PROVISIONER) or not want.may_be_made:
            return ~self._nodes.all
        allowed = self._nodes.matching(storage_class.node_terms)
        return allowed & self._nodes.named([want.selected_node]) if want.selected_node else allowed

    def _has_capacity(self, claim: VolumeClaim) -> Mask:
        driver = self._cluster.objects(Driver).get(self._cluster.objects(StorageClass)[claim.storage_class].provisioner)
        if not (claim.size and driver and driver.reports_capacity):
            return self._nodes.all
        capacity = self._cluster.tracker(Capacities).by_class.get(claim.storage_class)
        return capacity.count(claim.size) > 0 if capacity else ~self._nodes.all


def _suits(volume: Volume, claim: VolumeClaim) -> bool:
    same_kind = volume.storage_class == claim.storage_class and volume.attributes_class == claim.attributes_class
    return same_kind and volume.size >= claim.size and volume.block == claim.block and not volume.terminating


def _smallest_first(volume: Volume) -> tuple[int, str]:
    return volume.size, volume.name
