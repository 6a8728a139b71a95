"""What a service runs in. Its entry point is `berth.NAME.service.run`:

async def run(runtime: Runtime) -> None:
    add_QueueServiceServicer_to_server(Servicer(), runtime.server)
    await runtime.start()
    await runtime.set_ready(True)
    await runtime.until_stopped(follow_log(), expire_leases())
    ...  # finish what is in flight; the server answers until `run` returns
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import Callable, Coroutine
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from berth.model.errors import BadInput
from berth.rpc import transport
from berth.rpc.errors import StatusCodes
from berth.rpc.exposure import check_exposure
from berth.rpc.services import SERVICES
from berth.rpc.settings import Settings
from berth.telemetry import trouble

log = logging.getLogger(__name__)

_LAST_CALLS_SECONDS = 0.5


class Runtime:
    """One service's server, channels, health and stop signal. Make it inside the event loop."""

    def __init__(self, name: str, settings: Settings) -> None:
        check_exposure(name, settings, settings.listen)
        self.name = name
        self.settings = settings
        # Unique to this life of this replica: what leases and assumptions are held under.
        self.identity = f"{name}-{socket.gethostname()}-{os.getpid()}-{os.urandom(3).hex()}"
        self.server = transport.new_server([StatusCodes()])
        self.stopping = asyncio.Event()
        self.ready = False
        self.port = 0
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.server)

    def channel(self, peer: str) -> grpc.aio.Channel:
        """The channel to another service. It connects on first use, and again whenever it has to."""
        if peer not in self._channels:
            if peer not in self.settings.peers:
                raise BadInput(f"the {self.name} needs the address of the {peer}: give --peer {peer}=HOST:PORT")
            new_channel = transport.impatient_channel if self.name == "gateway" else transport.peer_channel
            self._channels[peer] = new_channel(self.settings.peers[peer], self.settings.peer_tls)
        return self._channels[peer]

    async def start(self) -> None:
        """Begin to answer calls. Add every servicer first."""
        public = self.name == "gateway"
        tls = self.settings.tls if public else self.settings.peer_tls
        await self.set_ready(self.ready)
        self.port = transport.listen(self.server, self.settings.listen, tls, mutual=not public)
        await self.server.start()
        log.info("listening", extra={"address": self.settings.listen})

    async def set_ready(self, ready: bool) -> None:
        """Say whether calls would be answered well. A standby replica is ready too."""
        self.ready = ready
        await self.set_health("", ready)  # the server as a whole
        if service := SERVICES[self.name]:
            await self.set_health(f"berth.v1.{service}", ready)

    async def set_health(self, service: str, serving: bool) -> None:
        status = health_pb2.HealthCheckResponse
        await self._health.set(service, status.SERVING if serving else status.NOT_SERVING)

    async def until_stopped(self, *loops: Coroutine[Any, Any, object]) -> None:
        """Run the loops until the stop signal, then cancel them. If one raises, so does this."""
        stop = asyncio.create_task(self.stopping.wait())
        tasks: set[asyncio.Task[Any]] = {stop, *map(asyncio.create_task, loops)}
        try:
            while stop in tasks:
                done, tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def close(self) -> None:
        await self._health.enter_graceful_shutdown()
        await self.server.stop(_LAST_CALLS_SECONDS)
        for channel in self._channels.values():
            await channel.close()


Run = Callable[[Runtime], Coroutine[Any, Any, None]]


async def host(run: Run, runtime: Runtime) -> None:
    """Run a service to its end, with its metrics and probes beside it."""
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(runtime.close)
        if runtime.settings.metrics_listen:
            from berth.rpc.probes import serve_probes

            await stack.enter_async_context(await serve_probes(runtime))
        stack.callback(asyncio.create_task(trouble.keep_reminding()).cancel)
        await run(runtime)
