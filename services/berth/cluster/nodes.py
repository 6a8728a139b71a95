"""What a drain asks of the API server about a Node: its taint, its events, and whether it is empty."""

from __future__ import annotations

from typing import Any

import msgspec

from berth.cluster.client import MERGE_PATCH, ApiClient, resource_path
from berth.cluster.event_json import event_json, events_path
from berth.cluster.reading import decode
from berth.cluster.replies import Reply
from berth.model.draining import OWNER_ANNOTATION, TAINT_KEY, Mark
from berth.model.pod import FINISHED_PHASES
from berth.model.wire.base import Metadata, Wire

_SECONDS = 10
_TRIES = 5  # the kubelet and other controllers write to a Node too


class _Spec(Wire):
    taints: list[dict[str, Any]] = []  # whole, since the others are written back


class _Node(Wire):
    metadata: Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)


class _PodStatus(Wire):
    phase: str = ""


class _Pod(Wire):
    metadata: Metadata
    status: _PodStatus = msgspec.field(default_factory=_PodStatus)


class _Pods(Wire):
    items: list[_Pod] = []


class NodeWriter:
    def __init__(self, api: ApiClient, owner: str, identity: str) -> None:
        """`owner` tells this berth from others in the cluster, and `identity` this process from its other replicas."""
        self._api, self._owner, self._identity = api, owner, identity

    async def change_mark(self, name: str, old: Mark | None, new: Mark | None) -> Reply:
        """It is refused if the node has a third mark, or another berth's. It may be repeated."""
        path = resource_path("v1", "nodes", name=name)
        for _ in range(_TRIES):
            reply = await self._api.send("GET", path, seconds=_SECONDS)
            if not reply.ok:
                return Reply.of(200, b"") if reply.status == 404 and new is None else reply
            node = msgspec.json.decode(reply.body, type=_Node)
            present = next((taint.get("value") for taint in node.spec.taints if taint["key"] == TAINT_KEY), None)
            if present and (node.metadata.annotations or {}).get(OWNER_ANNOTATION) != self._owner:
                return Reply.of(409, b"another berth is draining it")
            if present == (new.value if new else None):
                return reply
            if present != (old.value if old else None):
                return Reply.of(409, b"its taint has been changed")
            reply = await self._api.send(
                "PATCH", path, self._patch(node, new), content_type=MERGE_PATCH, seconds=_SECONDS
            )
            if reply.status != 409:
                break
        return reply

    def _patch(self, node: _Node, mark: Mark | None) -> bytes:
        taints = [taint for taint in node.spec.taints if taint["key"] != TAINT_KEY]
        if mark:
            taints.append({"key": TAINT_KEY, "value": mark.value, "effect": mark.taint.effect})
        metadata = {
            "resourceVersion": node.metadata.resource_version,
            "annotations": {OWNER_ANNOTATION: self._owner if mark else None},
        }
        return msgspec.json.encode({"metadata": metadata, "spec": {"taints": taints}})

    async def pods_on(self, name: str) -> dict[str, str]:
        """By UID, the keys of the node's pods that have not finished. Raises ApiError."""
        path = resource_path("v1", "pods")
        body = await self._api.get(path, {"fieldSelector": f"spec.nodeName={name}"}, seconds=_SECONDS)
        pods = decode(f"the pods of {name}", body, _Pods).items
        running = (pod.metadata for pod in pods if pod.status.phase not in FINISHED_PHASES)
        return {metadata.uid: f"{metadata.namespace}/{metadata.name}" for metadata in running}

    async def emit(self, name: str, reason: str, note: str, *, warning: bool = False) -> Reply:
        # `kubectl describe node` also looks for events that have the node's name as their UID, as the kubelet's do.
        body = event_json(
            {"apiVersion": "v1", "kind": "Node", "name": name, "uid": name},
            controller="berth",
            instance=self._identity,
            action="Scaling",
            reason=reason,
            note=note,
            warning=warning,
        )
        return await self._api.send("POST", events_path("default"), msgspec.json.encode(body), seconds=_SECONDS)
