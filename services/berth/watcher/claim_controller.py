"""Standalone mode's ResourceClaims: the parts of the API server, the claim controller and the garbage collector."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from berth.model import writes
from berth.model.claim_states import after_write, deallocated
from berth.model.errors import BadInput
from berth.model.pod import Pod
from berth.model.resource_claims import ClaimSpec, DeviceRequest, ExactRequest, ResourceClaim
from berth.watcher.mirror import Mirror


class ClaimController:
    def __init__(self, mirror: Mirror, serials: Iterator[str]) -> None:
        self._mirror, self._serials = mirror, serials
        self._claims, self._pods = mirror.known.of(ResourceClaim), mirror.known.pods

    def apply(self, claims: Iterable[ResourceClaim], uids: Mapping[str, str]) -> None:
        """`uids` are the registry's, by the pods' keys.

        A claim that is applied again keeps its allocation. It takes the devices' statuses, as if from their driver.
        """
        for claim in claims:
            old = self._claims.get(claim.key)
            if old and (old.allocation or old.allocating):
                new = replace(old, device_statuses=claim.device_statuses or old.device_statuses)
            else:
                uid = old.uid if old and old.spec == claim.spec else next(self._serials)
                new = replace(_with_our_uids(claim, uids), uid=uid, version=old.version if old else "")
            if new != old:
                self._put(new)

    def check(self, claims: Iterable[ResourceClaim]) -> None:
        for claim in claims:
            old = self._claims.get(claim.key)
            if old and (old.allocation or old.allocating) and old.spec != claim.spec:
                raise BadInput(f"ResourceClaim {claim.key} is allocated, so its spec cannot change")

    def delete(self, key: str) -> bool:
        """A claim that is in use goes when its last pod has."""
        claim = self._claims.get(key)
        if claim and any(consumer.uid in self._pods for consumer in claim.reserved_for):
            self._put(replace(claim, terminating=True))
            return True
        return self._mirror.remove("ResourceClaim", key)

    def pods_left(self, uids: set[str]) -> None:
        """They have been deleted, or have finished."""
        for claim in list(self._claims.values()) if uids else ():
            remaining = tuple(consumer for consumer in claim.reserved_for if consumer.uid not in uids)
            if not remaining and (claim.owner_uid in uids or (claim.terminating and claim.reserved_for)):
                self._mirror.remove("ResourceClaim", claim.key)
            elif remaining != claim.reserved_for:
                self._put(replace(claim, reserved_for=remaining) if remaining else deallocated(claim))

    def write(self, write: writes.ClaimWrite, now: float) -> int:
        """Returns an HTTP status."""
        if isinstance(write, writes.CreateExtendedClaim | writes.NameExtendedClaim):
            pod = self._pods.get(write.pod.uid)
            return self._for_extended_resources(pod, write) if pod and pod.pending else 404
        if isinstance(write, writes.AllocateClaim | writes.ReserveClaim):
            consumer = self._pods.get(write.consumer.uid)
            if consumer is None or consumer.finished:
                return 404  # `pods_left` has been, and would never take it off again
        if (claim := self._claims.get(write.claim.key)) is None:
            return 404
        if (changed := after_write(claim, write, now)) is None:
            return 409
        if changed.terminating and not changed.reserved_for:
            self._mirror.remove("ResourceClaim", claim.key)
        else:
            self._put(changed)
        return 200

    def _for_extended_resources(self, pod: Pod, write: writes.CreateExtendedClaim | writes.NameExtendedClaim) -> int:
        if isinstance(write, writes.NameExtendedClaim):
            if pod.version != write.pod_version:
                return 409
            self._mirror.put(replace(pod, extended_resource_claim=write.claim_name, version=next(self._serials)))
            return 200
        requests = []
        for index, resource in enumerate(write.resources):
            name = f"request-{index}"
            requests.append(DeviceRequest(name, ((name, ExactRequest(resource.device_class, count=resource.count)),)))
        claim = ResourceClaim(
            name=write.claim_name,
            namespace=write.namespace,
            uid=next(self._serials),
            spec=ClaimSpec(tuple(requests)),
            owner_uid=pod.uid,
            owner_name=pod.name,
            for_extended_resources=True,
        )
        if claim.key in self._claims:
            return 409
        self._put(claim)
        return 200

    def _put(self, claim: ResourceClaim) -> None:
        self._mirror.put(replace(claim, version=next(self._serials)))


def _with_our_uids(claim: ResourceClaim, uids: Mapping[str, str]) -> ResourceClaim:
    """The registry gives each pod a UID of its own, so a claim from a file refers to its pods by their names."""
    consumers = tuple(
        replace(consumer, uid=uids.get(f"{claim.namespace}/{consumer.name}", consumer.uid))
        if consumer.is_pod
        else consumer
        for consumer in claim.reserved_for
    )
    owner_uid = uids.get(f"{claim.namespace}/{claim.owner_name}", claim.owner_uid)
    return replace(claim, reserved_for=consumers, owner_uid=owner_uid)
