"""Questions over HTTP."""

from __future__ import annotations

import asyncio
import codecs
from typing import Any

import msgspec
from aiohttp import web
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from berth.gateway.api.errors import VERSIONED
from berth.gateway.api.openapi import description
from berth.gateway.api.questions import parse_request, question_methods, response_json
from berth.gateway.proxy import Route
from berth.model.errors import BadInput, NotFound, suggestion

# A form on another site can send neither.
_JSON, _YAML = "application/json", "application/yaml"
_QUESTION = VERSIONED + "/{question:[^/.]+}"
_UNVERSIONED = "Why", "Estimate", "Rebalance"


class QuestionHandlers:
    def __init__(self, routes: dict[str, dict[str, Route]]) -> None:
        self._routes = {
            name: routes[method.containing_service.full_name][method.name]
            for name, method in question_methods().items()
        }

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(f"{VERSIONED}/openapi.json", self._openapi),
            web.get(_QUESTION, self._versioned, allow_head=False),
            web.post(_QUESTION, self._versioned),
            web.post(f"/api/{{method:{'|'.join(_UNVERSIONED)}}}", self._unversioned),
        ]

    async def _openapi(self, request: web.Request) -> web.Response:
        """Like gRPC's reflection, it needs no token."""
        return json_response(await asyncio.to_thread(description))

    async def _versioned(self, request: web.Request) -> web.Response:
        name = request.match_info["question"]
        if name not in self._routes:
            raise NotFound(f'there is no question "{name}"{suggestion(name, self._routes)}')
        return await _ask(self._routes[name], request, list(request.query.items()))

    async def _unversioned(self, request: web.Request) -> web.Response:
        if request.content_type != _JSON:
            raise web.HTTPNotFound
        return await _ask(self._routes[request.match_info["method"].lower()], request, [])


async def _ask(route: Route, request: web.Request, query: list[tuple[str, str]]) -> web.Response:
    """Large messages are converted aside, so that the gateway goes on passing calls."""
    authorization = request.headers.get("Authorization", "")
    route.check_access(authorization)  # before the body is read
    if request.body_exists and request.content_type not in (_JSON, _YAML):
        raise BadInput(f"give a request as {_JSON}, or objects as {_YAML}", "Content-Type")
    asked = await asyncio.to_thread(_request, route.method, request.content_type, await request.read(), query)
    answer = await route.call(asked.SerializeToString(), authorization)
    return json_response(await asyncio.to_thread(response_json, route.method, answer))


def _request(method: MethodDescriptor, content_type: str, body: bytes, query: list[tuple[str, str]]) -> Message:
    if content_type != _YAML:
        return parse_request(method, body, query)
    request: Any = parse_request(method, b"", query)
    is_utf16 = body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        request.subject.objects.manifests = body.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeError:
        raise BadInput("the body is neither UTF-8 nor UTF-16") from None
    message: Message = request
    return message


def json_response(document: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(document), content_type=_JSON)
