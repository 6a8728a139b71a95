"""DynamicResources' PreBind step. It has a file of its own so that the binder can load it without NumPy.

A claim goes through these states, each of which the binder must see in the log before it goes on:

    unallocated ──announce──▶ allocating ──allocate──▶ allocated and reserved ──binding conditions──▶ ready

The obvious way, to write the allocation while the pod is assumed, gives a device twice. That write may land late, when
the pod has been released or deleted, or Redis has been lost, and its devices have gone to another claim. So the write
that adds the finalizer also *announces* the allocation, in an annotation, and the engine holds what a claim announces.
The allocation is sent only for a version of the claim that the log showed with the announcement while the pod was still
assumed. The devices are thus held without a gap: by the assumption, and then by the claim, until the log has a later
version, which either has the allocation or has made its write fail. A new epoch finds the announcement in its list.

`binder.claim_upkeep` takes back what a failed bind leaves behind. A write of its may be on its way when the pod is
assumed again, so a claim is ready only at a later version than the one that this step first saw.
"""

from __future__ import annotations

from msgspec.structs import replace

from berth.engine.framework.allocation_pre_bind import AllocationFailed, AllocationPreBind, ClusterAccess, Conflict
from berth.model import writes
from berth.model.devices import DeviceClass
from berth.model.digests import short_digest
from berth.model.duration import parse_duration
from berth.model.errors import BadInput
from berth.model.pod import Allocation, Pod
from berth.model.resource_claims import AllocationResult, ClaimUse, Consumer, DeviceResult, ResourceClaim, claim_use
from berth.model.strict import Strict

_LOG_SECONDS = 60.0  # for the log to show a write that has landed
_CONFLICT_SECONDS = 10.0  # for it to show the change that a write ran into
_MOST_WRITES = 20  # to one claim for one assumption, so that whoever keeps undoing them cannot cause a flood


class DynamicResourcesArgs(Strict, frozen=True):
    filter_timeout: str = "10s"
    binding_timeout: str = "10m"

    def __post_init__(self) -> None:
        parse_duration(self.filter_timeout)
        if self.binding_seconds < 1:
            raise BadInput("bindingTimeout must be at least 1s")

    @property
    def binding_seconds(self) -> float:
        return parse_duration(self.binding_timeout)


class DevicePreBind(AllocationPreBind):
    """Allocates and reserves each of the pod's claims, and waits for the devices' binding conditions."""

    Args = DynamicResourcesArgs
    watches = ResourceClaim, DeviceClass
    activity = "allocating devices"

    def has_leftovers(self, pod: Pod) -> bool:
        return bool(pod.extended_resource_claim)

    async def carry_out(self, node: str, allocations: tuple[Allocation, ...], cluster: ClusterAccess) -> None:
        uses: dict[str, ClaimUse] = {}  # by the claim's key
        extended_claim, extended_resources = "", tuple[writes.ExtendedResource, ...]()
        for allocation in allocations:
            use = claim_use(allocation)
            if use.extended_classes:
                extended_resources = _extended_resources(use)
                claim = await _extended_claim(extended_resources, cluster)
                extended_claim = claim.name
                uses[claim.key] = ClaimUse(_by_the_claims_requests(use, claim), claim.uid)
            elif not use.implied:  # standalone, a template's claim is only in the pod's record
                uses[allocation.key] = use
        for key, use in uses.items():
            await _allocate_and_reserve(key, use, cluster)
        await _name_extended_claim(extended_claim, extended_resources, cluster)
        if any(device.binding_conditions for use in uses.values() for device in use.result.devices):
            await self._await_binding_conditions(node, uses, cluster)

    async def _await_binding_conditions(self, node: str, uses: dict[str, ClaimUse], cluster: ClusterAccess) -> None:
        def unmet() -> list[str]:
            return [what for key, use in uses.items() for what in _unmet_conditions(_claim(key, use, cluster), use)]

        if unmet():
            cluster.tell("BindingConditionsPending", f"waiting on node {node} for {unmet()[0]}")
            if not await cluster.wait_until(lambda: not unmet(), self.args.binding_seconds, about=uses):
                raise AllocationFailed(f"timed out after {self.args.binding_timeout} waiting for {unmet()[0]}")


def _claim(key: str, use: ClaimUse, cluster: ClusterAccess) -> ResourceClaim:
    """Raises AllocationFailed if it can no longer be used as planned."""
    claim = cluster.objects(ResourceClaim).get(key)
    if claim is None or claim.terminating or claim.uid != use.claim_uid:
        raise AllocationFailed(f"resourceclaim {key} has been deleted")
    if claim.allocation not in (None, use.result):
        raise AllocationFailed(f"resourceclaim {key} has been allocated otherwise")
    return claim


async def _allocate_and_reserve(key: str, use: ClaimUse, cluster: ClusterAccess) -> None:
    consumer = Consumer(cluster.pod.name, cluster.pod.uid)
    first_version = _claim(key, use, cluster).version
    for _ in range(_MOST_WRITES):
        claim = _claim(key, use, cluster)
        write: writes.ExistingClaimWrite
        if claim.allocation is None and claim.allocating != use.result:
            write = writes.AnnounceAllocation(claim, use.result)
        elif claim.allocation is None:
            write = writes.AllocateClaim(claim, consumer, _classes_with_config(claim, use.result, cluster))
        elif consumer not in claim.reserved_for:
            write = writes.ReserveClaim(claim, consumer)
        elif claim.version == first_version:
            write = writes.FenceClaim(claim)
        else:
            return
        await _write_to_claim(write, cluster)
    raise AllocationFailed(f"resourceclaim {key} keeps changing")


async def _write_to_claim(write: writes.ExistingClaimWrite, cluster: ClusterAccess) -> None:
    """Returns once the log has moved on from the claim that was written to."""
    before = write.claim

    def has_changed() -> bool:
        claim = cluster.objects(ResourceClaim).get(before.key)
        return claim is None or claim.version != before.version

    def shows_the_reservation() -> bool:
        """The versions that other pods of the claim make in the meantime are no reason to write again."""
        claim = cluster.objects(ResourceClaim).get(before.key)
        if claim is None or claim.allocation != before.allocation:
            return True
        return any(consumer.uid == cluster.pod.uid for consumer in claim.reserved_for)

    try:
        await cluster.write(write)
    except Conflict:
        if not await cluster.wait_until(has_changed, _CONFLICT_SECONDS, about=[before.key]):
            raise
        return
    landed = shows_the_reservation if isinstance(write, writes.ReserveClaim) else has_changed
    if not await cluster.wait_until(landed, _LOG_SECONDS, about=[before.key]):
        raise AllocationFailed(f"the watch has not shown the write to resourceclaim {before.key}")


def _classes_with_config(claim: ResourceClaim, result: AllocationResult, cluster: ClusterAccess) -> tuple[str, ...]:
    classes = cluster.objects(DeviceClass)
    names = sorted({request.device_class for request in map(claim.spec.asked_by, result.devices) if request})
    for name in names:
        if name not in classes:
            raise AllocationFailed(f"device class {name} has been deleted")
    return tuple(name for name in names if classes[name].has_config)


def _unmet_conditions(claim: ResourceClaim, use: ClaimUse) -> list[str]:
    """Raises AllocationFailed if a failure condition is true."""
    if claim.allocation is None:
        raise AllocationFailed(f"resourceclaim {claim.key} has been deallocated")
    true_for = {(status.device_id, status.share_id): status.true_conditions for status in claim.device_statuses}
    unmet = []
    for device in use.result.devices:
        true = true_for.get((device.device_id, device.share_id), ())
        for condition in device.binding_failure_conditions:
            if condition in true:
                raise AllocationFailed(f"device {device.device_id} has the failure condition {condition}")
        unmet += [f"{name} of device {device.device_id}" for name in device.binding_conditions if name not in true]
    return unmet


def _extended_resources(use: ClaimUse) -> tuple[writes.ExtendedResource, ...]:
    return tuple(
        writes.ExtendedResource(name, device_class, sum(device.request == name for device in use.result.devices))
        for name, device_class in use.extended_classes
    )


async def _extended_claim(resources: tuple[writes.ExtendedResource, ...], cluster: ClusterAccess) -> ResourceClaim:
    """Its name follows from the pod and from what it asks for, so a second try finds the claim of the first."""
    pod = cluster.pod
    digest = short_digest(repr((pod.uid, resources)).encode(), 5).hex()
    name = f"{pod.name[:200].rstrip('.-')}-extended-resources-{digest}"
    key = f"{pod.namespace}/{name}"
    if key not in cluster.objects(ResourceClaim):
        failure = AllocationFailed(f"the watch has not shown the new resourceclaim {key}")
        try:
            await cluster.write(writes.CreateExtendedClaim(pod.namespace, Consumer(pod.name, pod.uid), name, resources))
        except Conflict as conflict:
            failure = conflict
        if not await cluster.wait_until(lambda: key in cluster.objects(ResourceClaim), _CONFLICT_SECONDS, about=[key]):
            raise failure
    claim = cluster.objects(ResourceClaim)[key]
    if claim.owner_uid != pod.uid:
        raise AllocationFailed(f"resourceclaim {key} was not made for this pod")
    return claim


def _by_the_claims_requests(use: ClaimUse, claim: ResourceClaim) -> AllocationResult:
    """The engine has a request for each resource, and the real claim one for each container that asks for it."""
    class_of = dict(use.extended_classes)
    names_by_class: dict[str, list[str]] = {}
    for request in claim.spec.requests:
        name, exact = request.alternatives[0]
        names_by_class.setdefault(exact.device_class, []).extend(
            [name] * min(exact.count or 0, len(use.result.devices))
        )
    devices: list[DeviceResult] = []
    for device in use.result.devices:
        if names := names_by_class.get(class_of[device.request]):
            devices.append(replace(device, request=names.pop(0)))
    if len(devices) < len(use.result.devices) or any(names_by_class.values()):
        raise AllocationFailed(f"resourceclaim {claim.key} does not ask for the pod's extended resources")
    return replace(use.result, devices=tuple(devices))


async def _name_extended_claim(
    name: str, resources: tuple[writes.ExtendedResource, ...], cluster: ClusterAccess
) -> None:
    """Also clears the name that an earlier try has left, if this node needs no such claim."""
    for _ in range(_MOST_WRITES):
        pod = cluster.pod
        if pod.extended_resource_claim == name:
            return
        try:
            await cluster.write(
                writes.NameExtendedClaim(pod.namespace, Consumer(pod.name, pod.uid), name, resources, pod.version)
            )
            return
        except Conflict:
            if not await _pod_changes(pod.version, cluster):
                raise
    raise AllocationFailed("the pod keeps changing")


async def _pod_changes(version: str, cluster: ClusterAccess) -> bool:
    return await cluster.wait_until(lambda: cluster.pod.version != version, _CONFLICT_SECONDS, about=[cluster.pod.uid])
