"""Where node metrics come from."""

from __future__ import annotations

import math
import re
import time
from datetime import datetime
from typing import Protocol
from urllib.parse import quote

import aiohttp
import msgspec

from berth.cluster.client import ApiClient
from berth.cluster.discovery import Discovery, in_any_version
from berth.cluster.replies import ApiError
from berth.model.errors import BadInput, Unavailable
from berth.model.quantity import Quantity, millis
from berth.model.telemetry import CPU_IN_USE, MEMORY_IN_USE, STALE_SECONDS
from berth.model.wire.base import Metadata, Wire, seconds

_METRIC_NAME = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*")
_NODE_LABELS = "node", "nodename", "kubernetes_node", "instance"
# From the kubelet's /metrics/resource.
_KUBELET = {CPU_IN_USE: "rate(node_cpu_usage_seconds_total[2m])", MEMORY_IN_USE: "node_memory_working_set_bytes"}
# To try when discovery fails.
_RESOURCE_METRICS = ("metrics.k8s.io/v1beta1",)
_CUSTOM_METRICS = ("custom.metrics.k8s.io/v1beta2", "custom.metrics.k8s.io/v1beta1")


class MetricSource(Protocol):
    async def read(self, metric: str) -> dict[str, float]:
        """The fresh values, by node. Raises Unavailable."""


class _Sample(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str]


class _Vector(msgspec.Struct):
    result: list[_Sample]


class _Queried(msgspec.Struct):
    data: _Vector


class Prometheus:
    def __init__(self, url: str, session: aiohttp.ClientSession) -> None:
        self._url, self._session = f"{url.rstrip('/')}/api/v1/query", session

    async def read(self, metric: str) -> dict[str, float]:
        query = _KUBELET.get(metric, metric)
        if metric not in _KUBELET and not _METRIC_NAME.fullmatch(metric):
            raise Unavailable("it is not a metric's name; make a recording rule for an expression")
        if metric != CPU_IN_USE:  # Prometheus itself would repeat a sample for five minutes
            query = f"{query} and (time() - timestamp({query}) < {STALE_SECONDS / 2})"
        try:
            async with self._session.get(
                self._url, params={"query": query}, timeout=aiohttp.ClientTimeout(total=5)
            ) as response:
                if response.status != 200:
                    raise Unavailable(f"Prometheus answered {response.status}")
                samples = msgspec.json.decode(await response.read(), type=_Queried).data.result
            pairs = [
                (next((sample.metric[key] for key in _NODE_LABELS if key in sample.metric), ""), float(sample.value[1]))
                for sample in samples
            ]
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise Unavailable(f"Prometheus: {error or type(error).__name__}") from None
        return {re.sub(r":[0-9]+$", "", node): value for node, value in pairs if node and math.isfinite(value)}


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
