"""What must outlast Redis, kept in a Kubernetes Lease: the last epoch, the pauses, and who is in a queue."""

from __future__ import annotations

from typing import NamedTuple

import msgspec

from berth.cluster.client import MERGE_PATCH, ApiClient, resource_path
from berth.cluster.reading import decode
from berth.cluster.replies import ApiError
from berth.model.wire.base import Resource

_EPOCH, _PAUSED = "berth.dev/epoch", "berth.dev/paused"
_QUEUED_NAMESPACES = "berth.dev/queued-namespaces"
_PATIENCE_SECONDS = 10


class Remembered(NamedTuple):
    epoch: str = ""  # empty if there has been none, or it ended with no bind on its way
    paused: tuple[str, ...] = ()


def lease_name(cluster_name: str) -> str:
    return f"berth-{cluster_name}"


class EpochLease:
    """Every method raises ApiError."""

    def __init__(self, api: ApiClient, namespace: str, cluster_name: str) -> None:
        self._api, self._name = api, lease_name(cluster_name)
        self._leases = resource_path("coordination.k8s.io/v1", "leases", namespace)
        self._path = f"{self._leases}/{self._name}"

    async def read(self) -> Remembered:
        annotations = await self._annotations()
        return Remembered(annotations.get(_EPOCH, ""), tuple(annotations.get(_PAUSED, "").split()))

    async def queued_namespaces(self) -> tuple[str, ...]:
        return tuple((await self._annotations()).get(_QUEUED_NAMESPACES, "").split())

    async def set_epoch(self, epoch: str) -> None:
        await self._annotate(_EPOCH, epoch)

    async def set_paused(self, paused: tuple[str, ...]) -> None:
        await self._annotate(_PAUSED, " ".join(paused))

    async def set_queued_namespaces(self, namespaces: tuple[str, ...]) -> None:
        await self._annotate(_QUEUED_NAMESPACES, " ".join(namespaces))

    async def _annotations(self) -> dict[str, str]:
        try:
            lease = decode(self._path, await self._api.get(self._path, seconds=_PATIENCE_SECONDS), Resource)
        except ApiError as error:
            if error.reply.status == 404:
                return {}
            raise
        return lease.metadata.annotations or {}

    async def _annotate(self, key: str, value: str) -> None:
        body = msgspec.json.encode({"metadata": {"name": self._name, "annotations": {key: value}}})
        reply = await self._api.send("PATCH", self._path, body, content_type=MERGE_PATCH, seconds=_PATIENCE_SECONDS)
        if reply.status == 404:
            reply = await self._api.send("POST", self._leases, body, seconds=_PATIENCE_SECONDS)
        if not reply.ok:
            raise ApiError(self._path, reply, "write")
