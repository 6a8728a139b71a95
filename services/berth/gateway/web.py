"""The HTTP server of the console and the API. It only reads, under the same tokens and TLS as gRPC."""

from __future__ import annotations

import contextlib
import logging
import ssl
from collections.abc import AsyncIterator, Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable

import grpc
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler, Middleware

from berth.gateway.access import Access, Denied
from berth.gateway.api.errors import error_response
from berth.gateway.api.handlers import QuestionHandlers
from berth.gateway.live.handlers import LiveHandlers
from berth.gateway.proxy import Route
from berth.model.errors import BadInput
from berth.model.limits import MAX_MESSAGE_BYTES
from berth.rpc.addresses import is_local, to_bind
from berth.rpc.exposure import check_exposure
from berth.rpc.runtime import Runtime
from berth.rpc.settings import Settings
from berth.rpc.transport import read_key_pair
from berth.store.opening import open_store

_CONTENT_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _refuse_other_sites(request: web.Request) -> None:
    """Without tokens, a web page elsewhere must not reach us: not directly, nor by a name that it points here."""
    try:
        host = request.url.host
    except ValueError:
        raise BadInput("expected HOST or HOST:PORT", "Host") from None
    if not is_local(f"[{host}]:0"):
        raise Denied(grpc.StatusCode.PERMISSION_DENIED, "without tokens, the console answers only as localhost")
    if request.path.startswith("/api/") and request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        raise Denied(grpc.StatusCode.PERMISSION_DENIED, "without tokens, the API answers no other site's pages")


def _guard(*, has_tokens: bool) -> Middleware:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if not has_tokens:
                _refuse_other_sites(request)
            response = await handler(request)
        except Exception as error:
            response = error_response(request, error)
            if isinstance(error, web.RequestPayloadError):
                response.force_close()  # aiohttp is about to drop the connection
        response.headers.update(_HEADERS)
        return response

    return guard


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp answers malformed HTTP with 400, but also logs a traceback that quotes it, token and all."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))


def _file_routes(folder: Traversable, prefix: str = "/") -> Iterator[web.RouteDef]:
    for file in folder.iterdir():
        if file.is_dir():
            yield from _file_routes(file, f"{prefix}{file.name}/")
        elif content_type := _CONTENT_TYPES.get(file.name.rpartition(".")[2]):
            yield web.get(prefix + file.name.removesuffix("index.html"), _serving(file, content_type))


def _serving(file: Traversable, content_type: str) -> Handler:
    async def serve(request: web.Request) -> web.Response:
        return web.Response(body=file.read_bytes(), content_type=content_type, charset="utf-8")

    return serve


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.tls:
        return None
    read_key_pair(settings.tls)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(settings.tls / "tls.crt", settings.tls / "tls.key")
    return context


@contextlib.asynccontextmanager
async def serving_console(runtime: Runtime, access: Access, routes: dict[str, dict[str, Route]]) -> AsyncIterator[None]:
    settings = runtime.settings
    check_exposure("gateway", settings, settings.console)
    tls = _tls_context(settings)
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    async with open_store(settings) as store:
        live, guard = LiveHandlers(runtime, access, store), _guard(has_tokens=settings.tokens is not None)
        app = web.Application(middlewares=[guard], client_max_size=MAX_MESSAGE_BYTES)
        app.add_routes([*live.routes(), *QuestionHandlers(routes).routes()])
        app.add_routes(_file_routes(files("berth.gateway") / "console"))
        # A caller who leaves cancels the question, which frees its place for the next.
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5, handler_cancellation=True)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, *to_bind(settings.console), ssl_context=tls).start()
            except OSError as error:
                raise BadInput(f"cannot listen on {settings.console}: {error.strerror}", "--console") from None
            yield
        finally:
            live.close()
            await runner.cleanup()
