"""One extender: its four verbs, behind a breaker."""

from __future__ import annotations

import ssl
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar

import aiohttp
import msgspec
from yarl import URL

from berth.cluster.credentials import Credentials
from berth.extenders.payloads import node_json, pod_json
from berth.model.config import Extender, ExtenderTls
from berth.model.errors import BadInput
from berth.model.limits import MAX_MESSAGE_BYTES
from berth.model.node import Node
from berth.model.pod import Pod
from berth.telemetry import tracing

T = TypeVar("T")

FAILURES_TO_TRIP = 3
TRIPPED_SECONDS = 10.0
_SCORE_SCALE = 10  # extenders score from 0 to 10
_LARGEST_SCORE = 2**20  # of one that does not keep to that


class ExtenderFailed(Exception):
    def __init__(self, name: str, problem: str, *, answered: bool = False) -> None:
        super().__init__(f"extender {name} {problem}")
        self.answered = answered


class _Reply(msgspec.Struct, rename=lambda name: name.replace("_", "")):
    """Go reads field names in any case, so they are lowered before this is decoded."""


class _Named(_Reply):
    name: str = ""


class _Item(_Reply):
    metadata: _Named


class _NodeList(_Reply):
    items: list[_Item] | None = None


class _Filtered(_Reply):
    nodes: _NodeList | None = None
    node_names: list[str] | None = None
    failed_nodes: dict[str, str] | None = None
    failed_and_unresolvable_nodes: dict[str, str] | None = None
    error: str = ""


class _Priority(_Reply):
    host: str
    score: int = 0


_Priorities = list[_Priority] | None  # Go writes an empty list as null, unless it was made with `make`


class _Victim(_Reply):
    uid: str


class _Victims(_Reply):
    pods: list[_Victim] | None = None


class _Preempted(_Reply):
    node_name_to_meta_victims: dict[str, _Victims] | None = None


class _Bound(_Reply):
    error: str = ""


_KEYED_BY_NODE = ("failednodes", "failedandunresolvablenodes", "nodenametometavictims")


def _lowered(value: Any, keep_keys: bool = False) -> Any:
    if isinstance(value, dict):
        return {
            key if keep_keys else key.lower(): _lowered(item, key.lower() in _KEYED_BY_NODE)
            for key, item in value.items()
        }
    return [_lowered(item) for item in value] if isinstance(value, list) else value


class ExtenderClient:
    def __init__(self, config: Extender, session: aiohttp.ClientSession) -> None:
        self.config, self._session = config, session
        self.name = str(URL(config.url_prefix).with_user(None))
        self._tls = _tls(config)
        self._failures, self._tripped_until = 0, 0.0

    def manages(self, pod: Pod) -> bool:
        return not self.config.managed_resources or any(
            pod.demand.of(resource.name) for resource in self.config.managed_resources
        )

    async def filter(self, pod: Pod, written: object, nodes: Sequence[Node]) -> tuple[dict[str, str], set[str]]:
        """The reason for each rejected node, and those of them on which preemption would not help."""
        reply = await self._call(self.config.filter_verb, pod, self._about(written, nodes), _Filtered)
        if reply.error:
            raise ExtenderFailed(self.name, f"said: {reply.error}")
        if self.config.node_cache_capable and reply.node_names is not None:
            kept = set(reply.node_names)
        else:
            kept = {node.metadata.name for node in (reply.nodes and reply.nodes.items) or ()}
        unresolvable = reply.failed_and_unresolvable_nodes or {}
        reasons = (reply.failed_nodes or {}) | unresolvable
        otherwise = f"node(s) were rejected by extender {self.name}"
        rejected = {node.name: reasons.get(node.name) or otherwise for node in nodes if node.name not in kept}
        return rejected, set(unresolvable)

    async def prioritize(self, pod: Pod, written: object, nodes: Sequence[Node]) -> dict[str, int]:
        reply: _Priorities = await self._call(
            self.config.prioritize_verb, pod, self._about(written, nodes), _Priorities
        )
        scale = self.config.weight * _SCORE_SCALE
        return {scored.host: max(-_LARGEST_SCORE, min(scored.score, _LARGEST_SCORE)) * scale for scored in reply or ()}

    async def preempt(self, pod: Pod, written: object, victims: Mapping[str, Sequence[Pod]]) -> dict[str, list[str]]:
        """The nodes that it agrees to preempt on, each with the UIDs of its victims."""
        if self.config.node_cache_capable:
            body = {
                "NodeNameToMetaVictims": {
                    node: {"Pods": [{"UID": pod.uid} for pod in pods]} for node, pods in victims.items()
                }
            }
        else:
            body = {"NodeNameToVictims": {node: {"Pods": list(map(pod_json, pods))} for node, pods in victims.items()}}
        reply = await self._call(self.config.preempt_verb, pod, {"Pod": written, **body}, _Preempted)
        return {
            node: [pod.uid for pod in victims.pods or ()]
            for node, victims in (reply.node_name_to_meta_victims or {}).items()
        }

    async def bind(self, pod: Pod, node: str) -> None:
        body = {"PodName": pod.name, "PodNamespace": pod.namespace, "PodUID": pod.uid, "Node": node}
        if error := (await self._call(self.config.bind_verb, pod, body, _Bound)).error:
            raise ExtenderFailed(self.name, f"said: {error}", answered=True)

    def _about(self, written: object, nodes: Sequence[Node]) -> dict[str, object]:
        if self.config.node_cache_capable:
            return {"Pod": written, "NodeNames": [node.name for node in nodes]}
        return {"Pod": written, "Nodes": {"items": list(map(node_json, nodes))}}

    async def _call(self, verb: str, pod: Pod, body: object, reply: type[T] | UnionType) -> T:
        if self._failures >= FAILURES_TO_TRIP:
            if time.monotonic() < self._tripped_until:
                raise ExtenderFailed(self.name, f"is not being called, after {self._failures} failures in a row")
            self._tripped_until = time.monotonic() + TRIPPED_SECONDS  # this one call finds out whether it is back
        try:
            with tracing.span(f"extender {verb}", [pod], {"berth.extender": self.name}):
                received = msgspec.json.decode(await self._post(verb, pod, body))
                answer: T = msgspec.convert(_lowered(received), reply)
        except (aiohttp.ClientError, OSError, ValueError, RecursionError) as error:
            self._failures, self._tripped_until = self._failures + 1, time.monotonic() + TRIPPED_SECONDS
            problem = (
                f"did not answer within {self.config.timeout:g} s"
                if isinstance(error, TimeoutError)
                else f"failed: {error}"
            )
            raise ExtenderFailed(self.name, problem) from None
        self._failures = 0
        return answer

    async def _post(self, verb: str, pod: Pod, body: object) -> bytes:
        async with self._session.post(
            f"{self.config.url_prefix.rstrip('/')}/{verb}",
            data=msgspec.json.encode(body),
            headers={"Content-Type": "application/json", **tracing.headers(pod.uid)},
            timeout=aiohttp.ClientTimeout(total=self.config.timeout),
            ssl=self._tls,
            server_hostname=(self.config.tls_config or ExtenderTls()).server_name or None,
            allow_redirects=False,
        ) as response:
            if response.status != 200:
                raise ValueError(f"HTTP status {response.status}")
            received = bytearray()
            async for chunk in response.content.iter_any():
                received += chunk
                if len(received) > MAX_MESSAGE_BYTES:
                    raise ValueError("the reply is too large")
            return bytes(received)


def _tls(config: Extender) -> ssl.SSLContext | bool:
    if not config.url_prefix.startswith("https"):
        return True
    tls = config.tls_config or ExtenderTls()
    try:
        pairs = (tls.ca_data, tls.ca_file), (tls.cert_data, tls.cert_file), (tls.key_data, tls.key_file)
        authority, certificate, key = (data or (Path(file).read_bytes() if file else b"") for data, file in pairs)
        # As in kube-scheduler, enableHTTPS without an authority trusts any certificate.
        verify = not (tls.insecure or (config.enable_https and not authority))
        return Credentials("", "", authority, certificate, key, verify).tls()
    except OSError as error:
        raise BadInput(str(error), "extenders", "tlsConfig") from None
