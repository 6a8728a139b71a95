"""VolumeBinding's PreBind step. It has a file of its own so that the binder can load it without NumPy."""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import Meta

from berth.engine.framework.allocation_pre_bind import AllocationFailed, AllocationPreBind, ClusterAccess
from berth.model.pod import Allocation
from berth.model.storage import Volume, VolumeClaim
from berth.model.strict import Strict
from berth.model.writes import GiveVolume


class VolumeBindingArgs(Strict, frozen=True):
    bind_timeout_seconds: Annotated[int, Meta(ge=0)] = 600
    shape: tuple[dict[str, Any], ...] = ()

    @property
    def warnings(self) -> list[str]:
        return ["shape has no effect: berth does not score by storage capacity"] if self.shape else []


class VolumePreBind(AllocationPreBind):
    """Gives each claim its volume or its node, and waits for the volume controller or the provisioner to bind it."""

    Args = VolumeBindingArgs
    watches = Volume, VolumeClaim
    activity = "binding volumes"

    async def carry_out(self, node: str, allocations: tuple[Allocation, ...], cluster: ClusterAccess) -> None:
        versions_at_request: dict[str, str] = {}
        for allocation in allocations:
            claim, volume = _claim_and_volume(allocation, cluster)
            versions_at_request[claim.key] = claim.version
            already_requested = volume.claim if volume else claim.selected_node
            if not (claim.bound or already_requested):
                await cluster.write(GiveVolume(claim, volume, node))

        def all_are_bound() -> bool:
            # Every claim is looked at, so that one that has failed does not wait for the others.
            bound = [
                _is_bound(allocation, node, versions_at_request[allocation.key], cluster) for allocation in allocations
            ]
            return all(bound)

        if not await cluster.wait_until(all_are_bound, self.args.bind_timeout_seconds):
            raise AllocationFailed("the claims were not bound in time")


def _claim_and_volume(allocation: Allocation, cluster: ClusterAccess) -> tuple[VolumeClaim, Volume | None]:
    """There is no volume if one is to be provisioned."""
    claim = cluster.objects(VolumeClaim).get(allocation.key)
    volume = cluster.objects(Volume).get(allocation.value)
    if claim is None or (allocation.value and volume is None):
        raise AllocationFailed(f"claim {allocation.key} or its volume has gone")
    if volume and volume.claim not in ("", claim.key):
        raise AllocationFailed(f"volume {volume.name} has gone to another claim")
    return claim, volume


def _is_bound(allocation: Allocation, node: str, version_at_request: str, cluster: ClusterAccess) -> bool:
    """Raises AllocationFailed once the claim can no longer be bound as planned."""
    claim, volume = _claim_and_volume(allocation, cluster)
    if claim.bound:
        as_planned = claim.volume == volume.name if volume else claim.selected_node == node
        if not as_planned:
            raise AllocationFailed(f"claim {claim.key} was not bound as planned")
        return True
    # A provisioner that cannot serve the node takes the annotation off. We may never see it on: the version tells.
    if volume is None and claim.selected_node != node and claim.version != version_at_request:
        raise AllocationFailed(f"no volume was provisioned for claim {claim.key} on {node}")
    return False
