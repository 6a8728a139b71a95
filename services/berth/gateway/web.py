"""The console's HTTP server. It only reads, under the same tokens and TLS as the gateway."""

from __future__ import annotations

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from importlib.resources import files

import grpc
import msgspec
from aiohttp import web
from google.protobuf import json_format
from google.protobuf.message_factory import GetMessageClass

from berth.gateway.access import Access, Denied
from berth.gateway.overview import Overview
from berth.gateway.proxy import Route
from berth.model.errors import BadInput
from berth.model.node import Node
from berth.rpc.addresses import is_local, split
from berth.rpc.exposure import check_exposure
from berth.rpc.runtime import Runtime
from berth.rpc.transport import read_key_pair
from berth.store.follower import LogFollower
from berth.store.opening import open_store
from berth.v1.access_pb2 import SCOPE_READ

_FILES = {
    "": ("index.html", "text/html"),
    "console.js": ("console.js", "text/javascript"),
    "console.css": ("console.css", "text/css"),
}
_QUESTIONS = {"Why": "WorkerService", "Estimate": "EstimatorService", "Rebalance": "RebalancerService"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_HTTP_STATUS = {
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "INVALID_ARGUMENT": 400,
    "RESOURCE_EXHAUSTED": 429,
}

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Console:
    def __init__(
        self,
        access: Access,
        routes: dict[str, dict[str, Route]],
        follower: LogFollower,
        overview: Overview,
        open_to_all: bool,
    ) -> None:
        self._access, self._routes, self._follower, self._overview = access, routes, follower, overview
        self._open_to_all = open_to_all
        self.following: asyncio.Task[None] | None = None

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            # Without tokens, a web page elsewhere must not reach us through a name that it points at this machine.
            if self._open_to_all and not is_local(f"[{request.url.host}]:0"):
                raise Denied(grpc.StatusCode.PERMISSION_DENIED, "without tokens, the console answers only as localhost")
            response = await handler(request)
        except Denied as error:
            response = web.Response(status=_HTTP_STATUS.get(error.code.name, 503), text=str(error))
        except grpc.aio.AioRpcError as error:
            response = web.Response(status=_HTTP_STATUS.get(error.code().name, 503), text=error.details())
        response.headers.update(_HEADERS)
        return response

    async def file(self, request: web.Request) -> web.Response:
        if not (known := _FILES.get(request.match_info["name"])):
            raise web.HTTPNotFound
        return web.Response(
            body=(files("berth.gateway") / "console" / known[0]).read_bytes(), content_type=known[1], charset="utf-8"
        )

    async def overview(self, request: web.Request) -> web.Response:
        self._access.check(SCOPE_READ, request.headers.get("Authorization", ""))
        self.following = self.following or asyncio.create_task(
            self._follower.run()
        )  # no one pays for it until someone looks
        try:
            await asyncio.wait_for(self._follower.loaded(), 10)
        except TimeoutError:
            raise Denied(grpc.StatusCode.UNAVAILABLE, "the store is not open") from None
        return web.Response(body=msgspec.json.encode(self._overview.as_json()), content_type="application/json")

    async def question(self, request: web.Request) -> web.Response:
        method = request.match_info["method"]
        if method not in _QUESTIONS or request.content_type != "application/json":  # a form elsewhere cannot send that
            raise web.HTTPNotFound
        route = self._routes[f"berth.v1.{_QUESTIONS[method]}"][method]
        try:
            asked = json_format.Parse(await request.read(), GetMessageClass(route.method.input_type)())
        except (json_format.ParseError, UnicodeError) as error:
            raise Denied(grpc.StatusCode.INVALID_ARGUMENT, str(error)) from None
        answer = await route.call(asked.SerializeToString(), request.headers.get("Authorization", ""))
        parsed = GetMessageClass(route.method.output_type).FromString(answer)
        return web.json_response(json_format.MessageToDict(parsed, always_print_fields_with_no_presence=True))


@contextlib.asynccontextmanager
async def serving_console(runtime: Runtime, access: Access, routes: dict[str, dict[str, Route]]) -> AsyncIterator[None]:
    settings, tls = runtime.settings, None
    check_exposure("gateway", settings, settings.console)
    if settings.tls:
        read_key_pair(settings.tls)
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(settings.tls / "tls.crt", settings.tls / "tls.key")
    async with open_store(settings) as store:
        overview = Overview()
        console = Console(access, routes, LogFollower(store, overview, (Node,)), overview, settings.tokens is None)
        app = web.Application(middlewares=[console.guard])
        app.add_routes([web.get("/api/overview", console.overview), web.post("/api/{method}", console.question)])
        app.add_routes([web.get("/{name:[^/]*}", console.file)])
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, *split(settings.console), ssl_context=tls).start()
            except OSError as error:
                raise BadInput(f"cannot listen on {settings.console}: {error.strerror}", "--console") from None
            yield
        finally:
            if console.following:
                console.following.cancel()
            await runner.cleanup()
