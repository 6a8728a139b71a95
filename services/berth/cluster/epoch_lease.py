"""What must outlast Redis, kept in a Kubernetes Lease: the last epoch, whether it ended cleanly, and the pauses."""

from __future__ import annotations

from typing import NamedTuple

import msgspec

from berth.cluster.client import MERGE_PATCH, ApiClient, resource_path
from berth.cluster.replies import ApiError
from berth.model.wire.base import Resource

_EPOCH, _PAUSED = "berth.dev/epoch", "berth.dev/paused"


class Remembered(NamedTuple):
    epoch: str = ""  # empty if there has been none, or it ended with no bind on its way
    paused: tuple[str, ...] = ()


class EpochLease:
    """Every method raises ApiError."""

    def __init__(self, api: ApiClient, namespace: str, cluster_name: str) -> None:
        self._api, self._name = api, f"berth-{cluster_name}"
        self._leases = resource_path("coordination.k8s.io/v1", "leases", namespace)

    async def read(self) -> Remembered:
        try:
            lease = msgspec.json.decode(await self._api.get(f"{self._leases}/{self._name}"), type=Resource)
        except ApiError as error:
            if error.reply.status == 404:
                return Remembered()
            raise
        annotations = lease.metadata.annotations or {}
        return Remembered(annotations.get(_EPOCH, ""), tuple(annotations.get(_PAUSED, "").split()))

    async def set_epoch(self, epoch: str) -> None:
        await self._annotate(_EPOCH, epoch)

    async def set_paused(self, paused: tuple[str, ...]) -> None:
        await self._annotate(_PAUSED, " ".join(paused))

    async def _annotate(self, key: str, value: str) -> None:
        body = msgspec.json.encode({"metadata": {"name": self._name, "annotations": {key: value}}})
        reply = await self._api.send("PATCH", f"{self._leases}/{self._name}", body, content_type=MERGE_PATCH)
        if reply.status == 404:
            reply = await self._api.send("POST", self._leases, body)
        if not reply.ok:
            raise ApiError(f"{self._leases}/{self._name}", reply, "write")
