"""The cluster port without Kubernetes: requests go, in batches, to the registry that the watcher keeps."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Literal, NamedTuple

import grpc
import msgspec

from berth.cluster.port import ObservedPod, PodEvent
from berth.cluster.replies import Reply, RequestOutcome
from berth.model.gang_mark import GangMark
from berth.model.pod import Pod
from berth.model.storage import Volume, VolumeClaim
from berth.model.writes import ClaimWrite
from berth.v1.cluster_pb2 import WriteRequest
from berth.v1.cluster_pb2_grpc import ClusterServiceStub

Verb = Literal["bind", "record", "look", "fence", "report", "delete", "claim", "label", "devices", "mark"]


class Request(msgspec.Struct, array_like=True, gc=False):
    verb: Verb
    key: str  # a pod's UID, a claim's key or a node's name
    version: str = ""
    words: tuple[str, ...] = ()
    labels: dict[str, str | None] | None = None
    allocations: str = ""  # their record
    claim_write: ClaimWrite | None = None


Response = tuple[int, ObservedPod]  # an HTTP status, as the API server would give it

decode_requests = msgspec.msgpack.Decoder(list[Request]).decode
_decode_responses = msgspec.msgpack.Decoder(list[Response]).decode
_FULL_CALL = 1024  # requests
_DONE = Reply(RequestOutcome.DONE, 200, b"")


def _as_reply(status: int) -> Reply:
    return _DONE if status == 200 else Reply.of(status, f"the registry answered {status}".encode())


class _Unsent(NamedTuple):
    epoch: str  # requests go under the epoch in which they were made, so that a later epoch refuses them
    requests: list[Request]
    responses: asyncio.Future[list[Response]]


class Standalone:
    binds_at_once = 1024

    def __init__(self, channel: grpc.aio.Channel, epoch: Callable[[], str]) -> None:
        self._stub, self._epoch = ClusterServiceStub(channel), epoch
        self._unsent: deque[_Unsent] = deque()
        self._sender: asyncio.Task[None] | None = None

    def _ask_all(self, requests: list[Request]) -> asyncio.Future[list[Response]]:
        responses: asyncio.Future[list[Response]] = asyncio.get_running_loop().create_future()
        self._unsent.append(_Unsent(self._epoch(), requests, responses))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send())
        return responses

    async def _ask(self, request: Request) -> Response:
        return (await self._ask_all([request]))[0]

    async def _send(self) -> None:
        while self._unsent:
            epoch, parts, requests = self._unsent[0].epoch, [], list[Request]()
            while self._unsent and self._unsent[0].epoch == epoch and len(requests) < _FULL_CALL:
                parts.append(self._unsent.popleft())
                requests += parts[-1].requests
            responses = iter(await self._call(epoch, requests))
            for part in parts:
                own = list(islice(responses, len(part.requests)))
                if not part.responses.done():
                    part.responses.set_result(own)

    async def _call(self, epoch: str, requests: list[Request]) -> list[Response]:
        call = WriteRequest(epoch=epoch, requests=msgspec.msgpack.encode(requests))
        try:
            return _decode_responses((await self._stub.Write(call, timeout=10, wait_for_ready=True)).responses)
        except grpc.aio.AioRpcError:
            return [(503, ObservedPod())] * len(requests)

    async def _reply(self, request: Request) -> Reply:
        status, _ = await self._ask(request)
        return _as_reply(status)

    async def _observed(self, request: Request) -> ObservedPod | None:
        status, observed = await self._ask(request)
        return observed if status < 500 else None

    async def bind(self, pod: Pod, node: str, version: str, summary: str, allocations: str = "") -> Reply:
        return await self._reply(Request("bind", pod.uid, version, (node,), allocations=allocations))

    async def bind_all(self, binds: Iterable[tuple[Pod, str, str, str]]) -> list[Reply]:
        requests = [
            Request("bind", pod.uid, version, (node,), allocations=record) for pod, node, version, record in binds
        ]
        return [_as_reply(status) for status, _ in await self._ask_all(requests)]

    async def record_allocations(self, pod: Pod, version: str, allocations: str) -> tuple[Reply, str]:
        status, observed = await self._ask(Request("record", pod.uid, version, allocations=allocations))
        return _as_reply(status), observed.version

    async def look(self, pod: Pod) -> ObservedPod | None:
        return await self._observed(Request("look", pod.uid))

    async def fence(self, pod: Pod) -> ObservedPod | None:
        return await self._observed(Request("fence", pod.uid))

    async def report(self, pod: Pod, reason: str, message: str, nominated: str) -> Reply:
        return await self._reply(Request("report", pod.uid, pod.version, (reason, message, nominated)))

    async def preempt(self, victim: Pod, by: Pod | None) -> Reply:
        return await self._reply(Request("delete", victim.uid, "" if victim.node_name else victim.version))

    async def mark(self, member: Pod, mark: GangMark | None) -> Reply:
        return await self._reply(Request("mark", member.uid, words=(str(mark),) if mark else ()))

    async def evict(self, pod: Pod, *, dry_run: bool = False) -> Reply:
        return await self._reply(Request("look" if dry_run else "delete", pod.uid))

    async def give_volume(self, claim: VolumeClaim, volume: Volume | None, node: str) -> Reply:
        return await self._reply(Request("claim", claim.key, words=(volume.name if volume else "", node)))

    async def write_claim(self, write: ClaimWrite) -> Reply:
        return await self._reply(Request("devices", "", claim_write=write))

    async def label_node(self, name: str, labels: dict[str, str | None]) -> Reply:
        return await self._reply(Request("label", name, labels=labels))

    async def emit(self, event: PodEvent) -> Reply:
        """There is nowhere to keep events; the pod's condition and the decision record say the same."""
        return _DONE
