"""/metrics, /healthz and /readyz over plain HTTP. The kubelet's gRPC probe cannot speak TLS, so probes come here."""

from __future__ import annotations

import asyncio
import contextlib
from http import HTTPStatus
from typing import TYPE_CHECKING

from berth.model.errors import BadInput
from berth.rpc.addresses import UNIX, split
from berth.telemetry.exposition import exposition

if TYPE_CHECKING:
    from berth.rpc.runtime import Runtime

_PATIENCE_SECONDS = 5


async def serve_probes(runtime: Runtime) -> asyncio.Server:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        bad_client = OSError, ValueError, asyncio.IncompleteReadError, asyncio.LimitOverrunError
        with contextlib.closing(writer), contextlib.suppress(*bad_client):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                _, target, _ = (await reader.readuntil(b"\r\n\r\n")).split(b" ", 2)
                status, body = await _page(runtime, target.partition(b"?")[0])
                head = (
                    f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Length: {len(body)}\r\n"
                    "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\nConnection: close\r\n\r\n"
                )
                writer.write(head.encode() + body)
                await writer.drain()

    address = runtime.settings.metrics_listen
    try:
        if address.startswith(UNIX):
            return await asyncio.start_unix_server(answer, address.removeprefix(UNIX))
        return await asyncio.start_server(answer, *split(address))
    except OSError as error:
        raise BadInput(f"cannot listen on {address}: {error.strerror}", "--metrics-listen") from None


async def _page(runtime: Runtime, path: bytes) -> tuple[HTTPStatus, bytes]:
    if path == b"/metrics":
        return HTTPStatus.OK, await exposition(runtime.name, runtime.settings.sibling_metrics)
    if path == b"/readyz" and (not runtime.ready or runtime.stopping.is_set()):
        return HTTPStatus.SERVICE_UNAVAILABLE, b"not ready\n"
    if path in (b"/healthz", b"/readyz"):
        return HTTPStatus.OK, b"ok\n"
    return HTTPStatus.NOT_FOUND, b"try /metrics, /healthz or /readyz\n"
