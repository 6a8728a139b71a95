"""/metrics, /healthz and /readyz over plain HTTP. The kubelet's gRPC probe cannot speak TLS, so probes come here."""

from __future__ import annotations

import asyncio
import contextlib
from http import HTTPStatus
from typing import Protocol

from prometheus_client import Gauge

from berth.model.errors import BadInput
from berth.rpc.addresses import UNIX, to_bind
from berth.rpc.services import SCHEDULING
from berth.rpc.settings import Settings
from berth.telemetry.exposition import exposition, sibling_page
from berth.telemetry.trouble import stopping_scheduling

RUNNING = Gauge(
    "berth_running", "1 for the service that this process is, so that its absence can be noticed.", ["role"]
)

_PATIENCE_SECONDS = 5


class Probed(Protocol):
    """What the probes see of a service's Runtime."""

    name: str
    settings: Settings
    stopping: asyncio.Event
    ready: bool


async def serve_probes(runtime: Probed) -> asyncio.Server:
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

    RUNNING.labels(runtime.name).set(1)
    address = runtime.settings.metrics_listen
    try:
        if address.startswith(UNIX):
            return await asyncio.start_unix_server(answer, address.removeprefix(UNIX))
        return await asyncio.start_server(answer, *to_bind(address))
    except OSError as error:
        raise BadInput(f"cannot listen on {address}: {error.strerror}", "--metrics-listen") from None


async def _page(runtime: Probed, path: bytes) -> tuple[HTTPStatus, bytes]:
    if path == b"/metrics":
        return HTTPStatus.OK, await exposition(runtime.name, runtime.settings.sibling_metrics)
    if path == b"/readyz" and (problems := await _problems(runtime)):
        return HTTPStatus.SERVICE_UNAVAILABLE, "".join(f"{line}\n" for line in ("not ready", *problems)).encode()
    if path in (b"/healthz", b"/readyz"):
        return HTTPStatus.OK, b"ok\n"
    return HTTPStatus.NOT_FOUND, b"try /metrics, /healthz or /readyz\n"


async def _problems(runtime: Probed) -> list[str]:
    """Only causes, since the page needs no token. Under `berth up` the gateway answers for the whole platform."""
    causes = [trouble.cause for trouble in stopping_scheduling()] if runtime.name in SCHEDULING else []
    if runtime.stopping.is_set():
        causes.append("stopping")
    elif not (runtime.ready or causes):
        causes.append("starting")
    problems = [f"{runtime.name}: {cause}" for cause in sorted(set(causes))]
    for service in SCHEDULING:
        replicas = [path for name, path in runtime.settings.sibling_metrics.items() if name.split("-")[0] == service]
        pages = await asyncio.gather(*(sibling_page(path, "/readyz") for path in replicas))
        if pages and not any(ready for ready, _ in pages):
            problems += pages[0][1].decode().splitlines()[1:] or [f"{service}: no answer"]
    return problems
