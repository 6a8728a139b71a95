"""The cluster port, on the Kubernetes API."""

from __future__ import annotations

import os
import time

import msgspec

from berth.cluster.client import MERGE_PATCH, STRATEGIC_PATCH, WRITE_SECONDS, ApiClient, resource_path
from berth.cluster.event_json import event_json, events_path
from berth.cluster.port import ObservedPod, PodEvent
from berth.cluster.replies import Reply
from berth.cluster.resource_claims import ResourceClaims
from berth.model.errors import BadInput
from berth.model.gang_mark import GANG_MARK_ANNOTATION, GangMark
from berth.model.pod import ALLOCATIONS_ANNOTATION, FENCE_ANNOTATION, FINISHED_PHASES, Pod
from berth.model.record import SUMMARY_ANNOTATION
from berth.model.storage import SELECTED_NODE, Volume, VolumeClaim
from berth.model.timestamps import spell_time
from berth.model.wire.base import Metadata, Wire
from berth.model.wire.pod import build_pod, parse_pod
from berth.model.writes import ClaimWrite
from berth.telemetry import tracing

_READ_SECONDS = 10
_json = msgspec.json.encode


class _Spec(Wire):
    node_name: str = ""


class _Status(Wire):
    phase: str = ""


class _Seen(Wire):
    metadata: Metadata
    spec: _Spec
    status: _Status = msgspec.field(default_factory=_Status)


def pod_path(pod: Pod, subresource: str = "") -> str:
    return resource_path("v1", "pods", pod.namespace, pod.name, subresource)


class Kubernetes:
    # At the server itself. More gain little, and keep a small one so busy that it closes other clients' watches.
    binds_at_once = 16

    def __init__(self, api: ApiClient, identity: str) -> None:
        self.api, self._identity = api, identity
        self._claims = ResourceClaims(api)

    async def _send(self, method: str, path: str, body: object, content_type: str = "application/json") -> Reply:
        return await self.api.send(method, path, _json(body), content_type=content_type, seconds=WRITE_SECONDS)

    async def bind(self, pod: Pod, node: str, version: str, summary: str, allocations: str = "") -> Reply:
        annotations = {SUMMARY_ANNOTATION: summary}  # the API server copies them to the pod, in the same write
        if allocations:
            annotations[ALLOCATIONS_ANNOTATION] = allocations
        metadata = {"name": pod.name, "uid": pod.uid, "resourceVersion": version, "annotations": annotations}
        body = _json(
            {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"kind": "Node", "name": node}}
        )
        return await self.api.send(
            "POST", pod_path(pod, "binding"), body, headers=tracing.headers(pod.uid), seconds=WRITE_SECONDS
        )

    async def record_allocations(self, pod: Pod, version: str, allocations: str) -> tuple[Reply, str]:
        metadata = {"uid": pod.uid, "resourceVersion": version, "annotations": {ALLOCATIONS_ANNOTATION: allocations}}
        reply = await self._send("PATCH", pod_path(pod, "status"), {"metadata": metadata}, MERGE_PATCH)
        seen = _decode_seen(reply)
        return reply, seen.metadata.resource_version if seen else ""

    async def look(self, pod: Pod) -> ObservedPod | None:
        return _observed(pod, await self.api.send("GET", pod_path(pod), seconds=_READ_SECONDS))

    async def fence(self, pod: Pod) -> ObservedPod | None:
        patch = {"metadata": {"uid": pod.uid, "annotations": {FENCE_ANNOTATION: os.urandom(8).hex()}}}
        reply = await self._send("PATCH", pod_path(pod, "status"), patch, MERGE_PATCH)
        if reply.ok:
            return _observed(pod, reply)
        seen = await self.look(pod)
        return seen if seen and (seen.gone or seen.node) else None

    async def report(self, pod: Pod, reason: str, message: str, nominated: str) -> Reply:
        condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
        condition |= {} if pod.condition else {"lastTransitionTime": spell_time(time.time())}
        status = {"conditions": [condition], "nominatedNodeName": nominated or None}
        patch = {"metadata": {"uid": pod.uid, "resourceVersion": pod.version}, "status": status}
        return await self._send("PATCH", pod_path(pod, "status"), patch, STRATEGIC_PATCH)

    async def preempt(self, victim: Pod, by: Pod | None) -> Reply:
        version = victim.version
        if victim.node_name:
            marked = await self._mark_as_preempted(victim, by)
            if not marked.ok:
                return marked
            seen = _decode_seen(marked)
            if seen is None or seen.status.phase in FINISHED_PHASES:
                return Reply.of(409, b"the pod no longer runs")
            version = seen.metadata.resource_version
        preconditions = {"uid": victim.uid, "resourceVersion": version}
        return await self._send("DELETE", pod_path(victim), {"preconditions": preconditions})

    async def _mark_as_preempted(self, victim: Pod, by: Pod | None) -> Reply:
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": _why_preempted(victim, by),
        }
        if not victim.preempted:  # so that a second try changes nothing
            condition["lastTransitionTime"] = spell_time(time.time())
        patch = {"metadata": {"uid": victim.uid}, "status": {"conditions": [condition]}}
        return await self._send("PATCH", pod_path(victim, "status"), patch, STRATEGIC_PATCH)

    async def mark(self, member: Pod, mark: GangMark | None) -> Reply:
        metadata = {"uid": member.uid, "annotations": {GANG_MARK_ANNOTATION: str(mark) if mark else None}}
        return await self._send("PATCH", pod_path(member, "status"), {"metadata": metadata}, MERGE_PATCH)

    async def evict(self, pod: Pod, *, dry_run: bool = False) -> Reply:
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] if dry_run else []},
        }
        return await self._send("POST", pod_path(pod, "eviction"), body)

    async def give_volume(self, claim: VolumeClaim, volume: Volume | None, node: str) -> Reply:
        if volume is None:
            path = resource_path("v1", "persistentvolumeclaims", claim.namespace, claim.name)
            metadata = {"resourceVersion": claim.version, "annotations": {SELECTED_NODE: node}}
            return await self._send("PATCH", path, {"metadata": metadata}, MERGE_PATCH)
        metadata = {"resourceVersion": volume.version, "annotations": {"pv.kubernetes.io/bound-by-controller": "yes"}}
        reference = {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "namespace": claim.namespace,
            "name": claim.name,
        }
        patch = {"metadata": metadata, "spec": {"claimRef": {**reference, "uid": claim.uid}}}
        return await self._send("PATCH", resource_path("v1", "persistentvolumes", name=volume.name), patch, MERGE_PATCH)

    async def write_claim(self, write: ClaimWrite) -> Reply:
        return await self._claims.write(write)

    async def label_node(self, name: str, labels: dict[str, str | None]) -> Reply:
        return await self._send(
            "PATCH", resource_path("v1", "nodes", name=name), {"metadata": {"labels": labels}}, MERGE_PATCH
        )

    async def emit(self, event: PodEvent) -> Reply:
        pod = event.pod
        body = event_json(
            {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid},
            controller=pod.scheduler_name,
            instance=self._identity,
            action=event.action,
            reason=event.reason,
            note=event.note,
            warning=event.warning,
        )
        return await self._send("POST", events_path(pod.namespace), body)


def _why_preempted(victim: Pod, by: Pod | None) -> str:
    if by is None:
        return f"{victim.scheduler_name}: preempting with the rest of its gang"
    whom = "a higher priority pod" if by.priority > victim.priority else "a pod within its queue's guarantee"
    return f"{by.scheduler_name}: preempting to accommodate {whom}"


def _decode_seen(reply: Reply) -> _Seen | None:
    try:
        return msgspec.json.decode(reply.body, type=_Seen) if reply.ok else None
    except msgspec.DecodeError:
        return None


def _observed(pod: Pod, reply: Reply) -> ObservedPod | None:
    if reply.status == 404:
        return ObservedPod(gone=True)
    seen = _decode_seen(reply)
    if seen is None or seen.metadata.uid != pod.uid:
        return ObservedPod(gone=True) if seen else None
    try:
        needs = build_pod(parse_pod.decode(reply.body)).requirements_digest
    except BadInput:
        needs = 0
    metadata = seen.metadata
    return ObservedPod(metadata.resource_version, seen.spec.node_name, False, bool(metadata.deletion_timestamp), needs)
