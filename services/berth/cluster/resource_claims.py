"""Writes to ResourceClaims, on the Kubernetes API."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from berth.cluster.claim_json import JsonObject, allocation_json, config_json, consumer_json
from berth.cluster.claim_protobuf import PROTOBUF, with_consumers, with_metadata
from berth.cluster.client import JSON, MERGE_PATCH, STRATEGIC_PATCH, WRITE_SECONDS, ApiClient, resource_path
from berth.cluster.discovery import Discovery
from berth.cluster.extended_claims import PodContainers, SharedOut, share_out
from berth.cluster.reading import decode
from berth.cluster.replies import ApiError, Reply, RequestOutcome
from berth.model import writes
from berth.model.kinds import KINDS
from berth.model.pod import FENCE_ANNOTATION
from berth.model.resource_claims import (
    ALLOCATING_ANNOTATION,
    CLAIM_FINALIZER,
    AllocationResult,
    Consumer,
    ResourceClaim,
)
from berth.model.timestamps import spell_time
from berth.model.wire.resource_claims import EXTENDED_RESOURCE_CLAIM

_CLAIMS = KINDS["ResourceClaim"].sources[0]
_READ_SECONDS = 10
_DISCOVERY_SECONDS = 60.0


class ResourceClaims:
    def __init__(self, api: ApiClient) -> None:
        self._api, self._discovery = api, Discovery(api)
        self._version, self._discovered_at = _CLAIMS.api_version, -math.inf

    async def write(self, write: writes.ClaimWrite) -> Reply:
        try:
            reply = await self._write(write)
            # The patches are the same in every version, so discovery is needed only once one is not found.
            if reply.status == 404 and await self._discover_another_version():
                reply = await self._write(write)
        except ApiError as error:  # of a read that the write needed
            return error.reply
        return reply

    async def _discover_another_version(self) -> bool:
        tried = self._version
        if time.monotonic() > self._discovered_at + _DISCOVERY_SECONDS:
            served = await self._discovery.serving(_CLAIMS)
            if served:
                self._version, self._discovered_at = tried if tried in served else served[0], time.monotonic()
        return self._version != tried

    async def _write(self, write: writes.ClaimWrite) -> Reply:
        match write:
            case writes.AnnounceAllocation(claim, result):
                announcement = msgspec.json.encode(allocation_json(result, claim.spec)).decode()
                finalizers = list(dict.fromkeys([*claim.finalizers, CLAIM_FINALIZER]))
                return await self._set_metadata(claim, finalizers, {ALLOCATING_ANNOTATION: announcement})
            case writes.WithdrawAnnouncement(claim):
                finalizers = [name for name in claim.finalizers if name != CLAIM_FINALIZER]
                return await self._set_metadata(claim, finalizers, {ALLOCATING_ANNOTATION: None})
            case writes.FenceClaim(claim):
                return await self._set_metadata(claim, claim.finalizers, {FENCE_ANNOTATION: os.urandom(8).hex()})
            case writes.AllocateClaim():
                return await self._allocate(write)
            case writes.ReserveClaim(claim, consumer):
                return await self._reserve(claim, consumer)
            case writes.ReleaseClaim(claim, remaining, deallocate):
                return await self._release(claim, remaining, deallocate)
            case writes.CreateExtendedClaim():
                return await self._create_extended_claim(write)
            case writes.NameExtendedClaim():
                return await self._name_extended_claim(write)

    async def _allocate(self, write: writes.AllocateClaim) -> Reply:
        claim, result = write.claim, write.claim.allocating
        assert result is not None, "only what has been announced is allocated"
        allocation = allocation_json(result, claim.spec)
        if claim.has_config or write.classes_with_config:
            allocation["devices"]["config"] = await self._config(claim, result, write.classes_with_config)
        if any(device.binding_conditions for device in result.devices):
            allocation["allocationTimestamp"] = spell_time(time.time())
        return await self._patch_status(claim, allocation=allocation, reservedFor=[consumer_json(write.consumer)])

    async def _config(
        self, claim: ResourceClaim, result: AllocationResult, classes: tuple[str, ...]
    ) -> list[JsonObject]:
        """Drivers' parameters may hold secrets, so they go from the API server back to it, and nowhere else."""
        of_classes = {}
        for name in classes:
            spec = await self._read_spec(resource_path(self._version, "deviceclasses", name=name))
            of_classes[name] = spec.get("config", [])
        of_claim = (await self._read_spec(self._path(claim)))["devices"].get("config", []) if claim.has_config else []
        return config_json(result, claim.spec, of_classes, of_claim)

    async def _read_spec(self, path: str) -> JsonObject:
        spec: JsonObject = decode(path, await self._api.get(path, seconds=_READ_SECONDS), dict[str, Any])["spec"]
        return spec

    async def _create_extended_claim(self, write: writes.CreateExtendedClaim) -> Reply:
        owner = {"apiVersion": "v1", "kind": "Pod", "name": write.pod.name, "uid": write.pod.uid, "controller": True}
        metadata = {
            "name": write.claim_name,
            "ownerReferences": [owner],
            "annotations": {EXTENDED_RESOURCE_CLAIM: "true"},
        }
        spec = {"devices": {"requests": (await self._share_out(write)).requests}}
        claim = {"apiVersion": _CLAIMS.api_version, "kind": _CLAIMS.kind, "metadata": metadata, "spec": spec}
        return await self._send(
            "POST", resource_path(_CLAIMS.api_version, _CLAIMS.plural, write.namespace), claim, JSON
        )

    async def _name_extended_claim(self, write: writes.NameExtendedClaim) -> Reply:
        named = None
        if write.claim_name:
            named = {"resourceClaimName": write.claim_name, "requestMappings": (await self._share_out(write)).mappings}
        metadata = {"uid": write.pod.uid, "resourceVersion": write.pod_version}
        patch = {"metadata": metadata, "status": {"extendedResourceClaimStatus": named}}
        return await self._send("PATCH", resource_path("v1", "pods", write.namespace, write.pod.name, "status"), patch)

    async def _share_out(self, write: writes.CreateExtendedClaim | writes.NameExtendedClaim) -> SharedOut:
        path = resource_path("v1", "pods", write.namespace, write.pod.name)
        return share_out(decode(path, await self._api.get(path, seconds=_READ_SECONDS), PodContainers), write.resources)

    async def _set_metadata(
        self, claim: ResourceClaim, finalizers: Sequence[str], annotations: dict[str, str | None]
    ) -> Reply:
        metadata = {"resourceVersion": claim.version, "finalizers": finalizers, "annotations": annotations}
        reply = await self._send("PATCH", self._path(claim), {"metadata": metadata})
        if not _changes_the_parameters(reply):
            return reply
        return await self._update(
            claim, "", lambda encoded: with_metadata(encoded, claim.version, finalizers, annotations)
        )

    async def _reserve(self, claim: ResourceClaim, consumer: Consumer) -> Reply:
        patch = {"metadata": {"uid": claim.uid}, "status": {"reservedFor": [consumer_json(consumer)]}}
        reply = await self._send("PATCH", self._path(claim, "status"), patch, STRATEGIC_PATCH)
        if not _changes_the_parameters(reply):
            return reply
        return await self._update_consumers(claim, [*claim.reserved_for, consumer])

    async def _release(self, claim: ResourceClaim, remaining: Sequence[Consumer], deallocate: bool) -> Reply:
        freed = {"allocation": None, "devices": None} if deallocate else {}
        reply = await self._patch_status(claim, reservedFor=list(map(consumer_json, remaining)), **freed)
        return await self._update_consumers(claim, remaining) if _changes_the_parameters(reply) else reply

    async def _update_consumers(self, claim: ResourceClaim, consumers: Sequence[Consumer]) -> Reply:
        return await self._update(claim, "status", lambda encoded: with_consumers(encoded, claim.version, consumers))

    async def _update(self, claim: ResourceClaim, subresource: str, edit: Callable[[bytes], bytes]) -> Reply:
        """In place of a patch: `claim_protobuf` says why."""
        headers = {"Accept": f"{PROTOBUF}, {JSON}"}
        current = await self._api.send("GET", self._path(claim), headers=headers, seconds=_READ_SECONDS)
        if not current.ok:  # its body is in Protobuf too
            return current._replace(body=f"cannot read the claim: {current.status or 'no answer'}".encode())
        try:
            edited = edit(current.body)
        except ValueError as error:
            return Reply(RequestOutcome.REFUSED, 0, f"the claim cannot be patched, and {error}".encode())
        path = self._path(claim, subresource)
        return await self._api.send("PUT", path, edited, content_type=PROTOBUF, seconds=WRITE_SECONDS)

    async def _patch_status(self, claim: ResourceClaim, **status: object) -> Reply:
        patch = {"metadata": {"resourceVersion": claim.version}, "status": status}
        return await self._send("PATCH", self._path(claim, "status"), patch)

    def _path(self, claim: ResourceClaim, subresource: str = "") -> str:
        return resource_path(self._version, _CLAIMS.plural, claim.namespace, claim.name, subresource)

    async def _send(self, method: str, path: str, body: object, content_type: str = MERGE_PATCH) -> Reply:
        encoded = msgspec.json.encode(body)
        return await self._api.send(method, path, encoded, content_type=content_type, seconds=WRITE_SECONDS)


def _changes_the_parameters(reply: Reply) -> bool:
    """Such a reply quotes them, so it must go no further."""
    return reply.status == 422 and "field is immutable" in reply.message
