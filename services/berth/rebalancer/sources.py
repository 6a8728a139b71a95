"""What a source of node metrics is, and the one that reads Kubernetes' metrics APIs."""

from __future__ import annotations

import time
from datetime import datetime
from typing import Protocol
from urllib.parse import quote

import msgspec

from berth.cluster.client import ApiClient
from berth.cluster.discovery import Discovery, in_any_version
from berth.cluster.replies import ApiError
from berth.model.errors import BadInput, Unavailable
from berth.model.quantity import Quantity, millis
from berth.model.telemetry import CPU_IN_USE, MEMORY_IN_USE, STALE_SECONDS
from berth.model.wire.base import Metadata, Wire, seconds

# To try when discovery fails.
_RESOURCE_METRICS = ("metrics.k8s.io/v1beta1",)
_CUSTOM_METRICS = ("custom.metrics.k8s.io/v1beta2", "custom.metrics.k8s.io/v1beta1")


class MetricSource(Protocol):
    async def read(self, metric: str) -> dict[str, float]:
        """The fresh values, by node. Raises Unavailable."""


class _Item(Wire):
    """Of either metrics API."""

    metadata: Metadata | None = None
    described_object: Metadata | None = None
    timestamp: datetime | None = None
    usage: dict[str, Quantity] = {}
    value: Quantity | None = None


class _Items(Wire):
    items: list[_Item] = []


class MetricsApis:
    def __init__(self, api: ApiClient) -> None:
        self._api, self._discovery = api, Discovery(api)

    async def read(self, metric: str) -> dict[str, float]:
        resource = {CPU_IN_USE: "cpu", MEMORY_IN_USE: "memory"}.get(metric)
        known = _RESOURCE_METRICS if resource else _CUSTOM_METRICS
        path = "nodes" if resource else f"nodes/*/{quote(metric, safe='')}"
        versions = await self._discovery.versions(known[0].partition("/")[0]) or known
        try:
            body = await in_any_version(versions, lambda version: self._api.get(f"/apis/{version}/{path}", seconds=5))
            return {
                about.name: _number(value)
                for item in msgspec.json.decode(body, type=_Items).items
                if (about := item.metadata or item.described_object)
                and seconds(item.timestamp) > time.time() - STALE_SECONDS
                if (value := item.usage.get(resource) if resource else item.value) is not None
            }
        except (ApiError, BadInput, msgspec.DecodeError) as error:
            raise Unavailable(str(error)) from None


def _number(quantity: Quantity) -> float:
    text = str(quantity)
    return -millis(text[1:]) / 1000 if text.startswith("-") else millis(text) / 1000
