"""Node metrics from Prometheus, whichever of the usual exporters it scrapes and however it labels them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Mapping

import aiohttp
import msgspec

from berth.model.errors import Unavailable
from berth.model.telemetry import CPU_IN_USE, MEMORY_IN_USE, STALE_SECONDS

_METRIC_NAME = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*")
_NODE_LABELS = "node", "nodename", "kubernetes_node", "instance"


def _fresh(series: str, value: str = "") -> str:
    """Prometheus itself would repeat a sample for five minutes."""
    return f"({value or series} and (time() - timestamp({series}) < {STALE_SECONDS}))"


def _rate(counter: str) -> str:
    """Between the last two samples. `rate` would need a window that suits the scrape interval, which is not known."""
    return _fresh(counter, f"irate({counter}[5m])")


_BUSY_CPU = 'node_cpu_seconds_total{mode!~"idle|iowait|steal"}'
# A node's value is from the first that has it: the kubelet's /metrics/resource, cAdvisor, or node-exporter.
_USAGE_QUERIES = {
    CPU_IN_USE: (
        _rate("node_cpu_usage_seconds_total"),
        _rate('container_cpu_usage_seconds_total{id="/"}'),
        f"sum without (cpu, mode) {_rate(_BUSY_CPU)}",
    ),
    MEMORY_IN_USE: (
        _fresh("node_memory_working_set_bytes"),
        _fresh('container_memory_working_set_bytes{id="/"}'),
        f"node_memory_MemTotal_bytes - {_fresh('node_memory_MemAvailable_bytes')}",
    ),
}


class _Sample(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str]

    def __post_init__(self) -> None:
        float(self.value[1])  # so that what is no number fails the decoding

    @property
    def number(self) -> float:
        return float(self.value[1])


class _Vector(msgspec.Struct):
    result: list[_Sample]


class _Queried(msgspec.Struct):
    data: _Vector


class Prometheus:
    def __init__(self, url: str, session: aiohttp.ClientSession, node_names: Callable[[], Collection[str]]) -> None:
        self._url, self._session, self._node_names = f"{url.rstrip('/')}/api/v1/query", session, node_names

    async def read(self, metric: str) -> dict[str, float]:
        if not _METRIC_NAME.fullmatch(metric):
            raise Unavailable("it is not a metric's name; make a recording rule for an expression")
        values: dict[str, float] = {}
        for query in _USAGE_QUERIES.get(metric, (_fresh(metric),)):
            values = await self._by_node(query) | values
            if len(values) >= len(self._node_names()):
                break
        return values

    async def _by_node(self, query: str) -> dict[str, float]:
        """Of several series for one node, the highest."""
        samples = [sample for sample in await self._query(query) if math.isfinite(sample.number)]
        known_as = {name: name for name in self._node_names()}
        if not all(_node_of(sample, known_as) for sample in samples):
            known_as = await self._addresses(known_as) | known_as
        samples.sort(key=lambda sample: sample.number)
        return {node: sample.number for sample in samples if (node := _node_of(sample, known_as))}

    async def _addresses(self, known_as: Mapping[str, str]) -> dict[str, str]:
        """The node at each. Often `instance` is all that a series has, and it is an address."""
        return {
            address: node
            for info in await self._query("kube_node_info or node_uname_info")
            if (node := _node_of(info, known_as))
            if (
                address := info.metric.get("internal_ip" if info.metric["__name__"] == "kube_node_info" else "instance")
            )
        }

    async def _query(self, query: str) -> list[_Sample]:
        try:
            async with self._session.get(
                self._url, params={"query": query}, timeout=aiohttp.ClientTimeout(total=5)
            ) as response:
                if response.status != 200:
                    raise Unavailable(f"Prometheus answered {response.status}")
                return msgspec.json.decode(await response.read(), type=_Queried).data.result
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise Unavailable(f"Prometheus: {str(error) or type(error).__name__}") from None


def _node_of(sample: _Sample, known_as: Mapping[str, str]) -> str:
    """Empty if no label stands for a node."""
    for value in filter(None, map(sample.metric.get, _NODE_LABELS)):
        host = re.sub(r":[0-9]+$", "", value).strip("[]")
        if node := known_as.get(value) or known_as.get(host):
            return node
    return ""
