from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from berth.engine.arrays import Ids, Mask
from berth.engine.framework.plugin import Cycle, Filter, Reserve
from berth.engine.framework.verdict import EVERYWHERE, Rejection, Verdict
from berth.engine.state.cluster import Cluster
from berth.engine.state.nodes import Nodes
from berth.model.decision import ClusterEvent
from berth.model.reservation import Hold
from berth.model.selectors import NodeTerm
from berth.model.storage import NO_PROVISIONER, VOLUMES, Capacity, Driver, StorageClass, Volume, VolumeClaim
from berth.model.strict import Strict
from berth.plugins.claims import claims_of, unusable_claim

_TO_BE_MADE = -1


class VolumeBindingArgs(Strict, frozen=True):
    bind_timeout_seconds: Annotated[int, Meta(ge=0)] = 600
    shape: tuple[dict[str, Any], ...] = ()

    @property
    def warnings(self) -> list[str]:
        return ["shape has no effect: berth does not score by storage capacity"] if self.shape else []


class VolumeBinding(Filter, Reserve):
    """Keeps pods where their volumes are, or can be found or made. The binder carries out what it holds.

    A hold's key is the claim's, and its value the chosen volume, or nothing if one is to be made.
    """

    Args = VolumeBindingArgs
    wakes_on = ClusterEvent.OBJECTS | ClusterEvent.DEPARTURES
    skips_plain_pods = True

    def filter(self, cycle: Cycle) -> Verdict:
        pod, cluster, nodes = cycle.pod, cycle.cluster, cycle.nodes
        if not pod.claims:
            return EVERYWHERE
        if reason := unusable_claim(pod, cluster):
            return Verdict.refuse_pod(nodes.all, reason)
        claims = claims_of(pod, cluster)
        if not all(claim.bound or _waits_for_pod(claim, cluster) for claim in claims):
            return Verdict.refuse_pod(nodes.all, "pod has unbound immediate PersistentVolumeClaims")
        near, rejections = nodes.all, []
        for claim in (claim for claim in claims if claim.bound):
            if not (volume := cluster.objects(Volume).get(claim.volume)):
                return Verdict.refuse_pod(nodes.all, f'persistentvolume "{claim.volume}" not found')
            near = near & nodes.matching(volume.node_terms)
        rejections.append(Rejection(~near, "node(s) didn't match PersistentVolume's node affinity", False))
        if unbound := [claim for claim in claims if not claim.bound]:
            matches = cycle.state[self.name] = _Matches(cluster, unbound)
            rejections.append(
                Rejection(~matches.possible, "node(s) didn't find available persistent volumes to bind", False)
            )
            rejections.append(
                Rejection(matches.possible & ~matches.roomy, "node(s) did not have enough free storage", False)
            )
        return Verdict.of(*rejections)

    def reserve(self, cycle: Cycle, node: str) -> tuple[Hold, ...]:
        matches: _Matches | None = cycle.state.get(self.name)
        return tuple(matches.holds(cycle.nodes.rows[node])) if matches else ()


class _Matches:
    """For each unbound claim and each node: the smallest volume that would do, or else whether one can be made."""

    def __init__(self, cluster: Cluster, claims: list[VolumeClaim]) -> None:
        self._cluster, self._nodes = cluster, cluster.nodes
        self._volumes: list[Volume] = cluster.derived(_by_size, Volume)
        holders = (each for (plugin, _), held in cluster.holds.items() if plugin == VOLUMES for each in held.values())
        self._held = {
            hold.key: (hold.value, each.node) for each in holders for hold in each.holds if hold.plugin == VOLUMES
        }
        self._chosen: dict[str, Ids] = {}
        self.possible = self.roomy = self._nodes.all
        for claim in sorted(claims, key=lambda claim: claim.size):
            volume, node = self._held.get(claim.key, ("", claim.selected_node))
            pinned = node if not volume else ""
            chosen = self._chosen[claim.key] = self._choose([] if pinned else self._candidates(claim, volume))
            found = chosen != _TO_BE_MADE
            makeable = self._makeable(claim) & (self._nodes.named([pinned]) if pinned else not volume)
            self.possible = self.possible & (found | makeable)
            self.roomy = self.roomy & (found | self._has_capacity(claim))

    def holds(self, row: int) -> Iterator[Hold]:
        for key, chosen in self._chosen.items():
            yield Hold(VOLUMES, key, "" if chosen[row] == _TO_BE_MADE else self._volumes[chosen[row]].name)

    def _candidates(self, claim: VolumeClaim, held_volume: str) -> list[int]:
        """A volume that is promised to the claim is the only candidate."""
        taken, free = {volume for key, (volume, _) in self._held.items() if key != claim.key}, []
        for index, volume in enumerate(self._volumes):
            if not _suits(volume, claim) or volume.name in taken:
                continue
            if volume.name == held_volume or (volume.claim == claim.key and volume.claim_uid in ("", claim.uid)):
                return [index]
            wanted = claim.selector.matches(volume.labels) and set(claim.modes) <= set(volume.modes)
            if wanted and volume.available and not volume.claim:
                free.append(index)
        return free

    def _choose(self, candidates: list[int]) -> Ids:
        chosen = np.full(len(self._nodes), _TO_BE_MADE, np.int32)
        for index in reversed(candidates):  # so that the smallest is written last
            rows = self._nodes.remember(_rows, self._volumes[index].node_terms)
            for earlier in self._chosen.values():
                rows = rows[earlier[rows] != index]
            chosen[rows] = index
        return chosen

    def _makeable(self, claim: VolumeClaim) -> Mask:
        storage_class = self._cluster.objects(StorageClass)[claim.storage_class]
        return self._nodes.matching(
            () if storage_class.provisioner in ("", NO_PROVISIONER) else storage_class.node_terms
        )

    def _has_capacity(self, claim: VolumeClaim) -> Mask:
        driver = self._cluster.objects(Driver).get(self._cluster.objects(StorageClass)[claim.storage_class].provisioner)
        if not (claim.size and driver and driver.reports_capacity):
            return self._nodes.all
        enough = ~self._nodes.all
        for each in self._cluster.objects(Capacity).values():
            if each.storage_class == claim.storage_class and each.largest >= claim.size:
                enough |= self._nodes.selected(each.nodes)
        return enough


def _waits_for_pod(claim: VolumeClaim, cluster: Cluster) -> bool:
    storage_class = cluster.objects(StorageClass).get(claim.storage_class)
    return bool(storage_class and storage_class.waits_for_pod and not claim.volume)


def _suits(volume: Volume, claim: VolumeClaim) -> bool:
    same_kind = volume.storage_class == claim.storage_class and volume.attributes_class == claim.attributes_class
    return same_kind and volume.size >= claim.size and volume.block == claim.block and not volume.terminating


def _by_size(cluster: Cluster) -> list[Volume]:
    return sorted(cluster.objects(Volume).values(), key=lambda volume: (volume.size, volume.name))


def _rows(nodes: Nodes, terms: tuple[NodeTerm, ...] | None) -> Any:
    return np.flatnonzero(nodes.matching(terms))
