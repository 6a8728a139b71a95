"""The gateway: every service at one address, with reflection and health, and the console beside it."""

from __future__ import annotations

import contextlib

import grpc
from grpc_reflection.v1alpha import reflection

from berth.gateway.access import Access
from berth.gateway.proxy import routes
from berth.rpc.runtime import Runtime


async def run(runtime: Runtime) -> None:
    access = Access(runtime.settings.tokens)
    table = routes(runtime, access)
    for service, methods in table.items():
        handlers = {name: route.handler() for name, route in methods.items()}
        runtime.server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
    reflection.enable_server_reflection([*table, "grpc.health.v1.Health", reflection.SERVICE_NAME], runtime.server)
    async with contextlib.AsyncExitStack() as stack:
        if runtime.settings.console:
            from berth.gateway.web import serving_console  # it is slow to import

            await stack.enter_async_context(serving_console(runtime, access, table))
        await runtime.set_ready(True)
        await runtime.start()
        await runtime.until_stopped()
