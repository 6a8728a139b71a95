"""Passes calls on to the service that answers them, as bytes."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor

from berth.gateway.access import Access, Denied
from berth.gateway.troubles import get_troubles, status_with_troubles
from berth.gateway.upstream import Upstream
from berth.rpc.errors import Context, abort, reason_of
from berth.rpc.runtime import Runtime
from berth.rpc.services import SERVICES
from berth.v1 import access_pb2, binder_pb2, cluster_pb2, estimator_pb2, queue_pb2, rebalancer_pb2, worker_pb2

DESCRIPTORS: dict[str, ServiceDescriptor] = {
    name: service
    for module in (binder_pb2, cluster_pb2, estimator_pb2, queue_pb2, rebalancer_pb2, worker_pb2)
    for name, service in module.DESCRIPTOR.services_by_name.items()
}
_CHANGING_NOTHING = access_pb2.SCOPE_READ, access_pb2.SCOPE_PLAN
_STATUS, _GET_TROUBLES = "/berth.v1.WorkerService/Status", "/berth.v1.WorkerService/GetTroubles"


class Route:
    """One method."""

    def __init__(self, method: MethodDescriptor, peer: str, runtime: Runtime, access: Access) -> None:
        self.method, self._peer, self._runtime, self._access = method, peer, runtime, access
        self._path = f"/{method.containing_service.full_name}/{method.name}"
        self._scope: int = method.GetOptions().Extensions[access_pb2.scope]

    def check_access(self, authorization: str) -> None:
        self._access.check(self._scope, authorization)

    def _responses(self, request: bytes) -> AsyncGenerator[bytes]:
        if self._peer not in self._runtime.settings.peers:
            raise Denied(grpc.StatusCode.UNAVAILABLE, f"this berth runs no {self._peer}")
        upstream = Upstream(self._peer, self._runtime.channel(self._peer))
        return upstream.responses(self._path, request, can_repeat=self._scope in _CHANGING_NOTHING)

    async def call(self, request: bytes, authorization: str) -> bytes:
        """Raises Denied or AioRpcError."""
        self.check_access(authorization)
        [response] = [response async for response in self._responses(request)]
        return await self._completed(response)

    async def _completed(self, response: bytes) -> bytes:
        return await status_with_troubles(response, self._runtime) if self._path == _STATUS else response

    async def _relay(self, requests: AsyncIterator[bytes], context: Context) -> AsyncIterator[bytes]:
        async with _passing_errors_on(context):
            self.check_access(_authorization(context))
            if self._path == _GET_TROUBLES:
                yield await get_troubles(self._runtime)
                return
            # The iterator refers to itself, and would keep the request until the next garbage collection.
            request = await context.read()
            async with contextlib.aclosing(
                self._responses(request if isinstance(request, bytes) else b"")
            ) as responses:
                async for response in responses:
                    yield await self._completed(response)

    def handler(self) -> grpc.RpcMethodHandler[Any, Any]:
        """On the wire every call is a stream. Taking it as one lets the token be checked before the body is read."""
        return grpc.stream_stream_rpc_method_handler(self._relay)


def routes(runtime: Runtime, access: Access) -> dict[str, dict[str, Route]]:
    """By service and method."""
    return {
        DESCRIPTORS[service].full_name: {
            method.name: Route(method, peer, runtime, access) for method in DESCRIPTORS[service].methods
        }
        for peer, service in SERVICES.items()
        if service
    }


def _authorization(context: Context) -> str:
    return next((str(value) for key, value in context.invocation_metadata() or () if key == "authorization"), "")


@contextlib.asynccontextmanager
async def _passing_errors_on(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except Denied as error:
        await context.abort(error.code, str(error))
    except grpc.aio.AioRpcError as error:
        await abort(context, error.code(), error.details() or "", reason_of(error))
