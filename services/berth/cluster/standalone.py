"""The cluster port without Kubernetes: requests go, in batches, to the registry that the watcher keeps."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Literal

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
_DONE = Reply(RequestOutcome.DONE, 200, b"")


def _as_reply(status: int) -> Reply:
    return _DONE if status == 200 else Reply.of(status, f"the registry answered {status}".encode())


class Standalone:
    binds_at_once = 1024

    def __init__(self, channel: grpc.aio.Channel, epoch: Callable[[], str]) -> None:
        self._stub, self._epoch = ClusterServiceStub(channel), epoch
        self._waiting: list[tuple[str, Request, asyncio.Future[Response]]] = []
        self._sender: asyncio.Task[None] | None = None

    def _ask(self, request: Request) -> asyncio.Future[Response]:
        response: asyncio.Future[Response] = asyncio.get_running_loop().create_future()
        self._waiting.append((self._epoch(), request, response))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send())
        return response

    async def _send(self) -> None:
        while self._waiting:
            # Each request goes under the epoch in which it was made, so that a later epoch refuses it.
            epoch = self._waiting[0][0]
            batch = [(request, future) for made_in, request, future in self._waiting if made_in == epoch]
            self._waiting = [waiting for waiting in self._waiting if waiting[0] != epoch]
            call = WriteRequest(epoch=epoch, requests=msgspec.msgpack.encode([request for request, _ in batch]))
            try:
                responses = _decode_responses((await self._stub.Write(call, timeout=10, wait_for_ready=True)).responses)
            except grpc.aio.AioRpcError:
                responses = [(503, ObservedPod())] * len(batch)
            for (_, future), response in zip(batch, responses, strict=True):
                if not future.done():
                    future.set_result(response)

    async def _reply(self, request: Request) -> Reply:
        status, _ = await self._ask(request)
        return _as_reply(status)

    async def _observed(self, request: Request) -> ObservedPod | None:
        status, observed = await self._ask(request)
        return observed if status < 500 else None

    async def bind(self, pod: Pod, node: str, version: str, summary: str, allocations: str = "") -> Reply:
        return await self._reply(Request("bind", pod.uid, version, (node,), allocations=allocations))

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
