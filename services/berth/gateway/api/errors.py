"""Errors over HTTP, with gRPC's status codes."""

from __future__ import annotations

import logging
from typing import NamedTuple

import grpc
from aiohttp import web

from berth.gateway.access import Denied
from berth.model.errors import BadInput, status_of
from berth.model.limits import MAX_MESSAGE_BYTES
from berth.rpc.errors import reason_of

log = logging.getLogger(__name__)

VERSIONED = "/api/v1"

HTTP_STATUS = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "RESOURCE_EXHAUSTED": 429,
    "INTERNAL": 500,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}
_UNVERSIONED_STATUSES = 400, 401, 403, 404, 429  # routes such as /api/Why give 503 for all else


class _Failure(NamedTuple):
    code: str
    message: str
    reason: str = ""
    status: int | None = None  # where HTTP has a closer one than the code's


def error_response(request: web.Request, error: Exception) -> web.Response:
    code, message, reason, status = _failure(request, error)
    headers = {"WWW-Authenticate": "Bearer"} if code == "UNAUTHENTICATED" else {}
    if reason == "Busy":
        headers["Retry-After"] = "1"
    if isinstance(error, web.HTTPMethodNotAllowed):
        headers["Allow"] = error.headers["Allow"]
    if request.path.startswith((VERSIONED, "/api/console/")):
        document = {"code": code, "message": message} | ({"reason": reason} if reason else {})
        return web.json_response(document, status=status or HTTP_STATUS.get(code, 503), headers=headers)
    status = status or (HTTP_STATUS[code] if HTTP_STATUS.get(code) in _UNVERSIONED_STATUSES else 503)
    return web.Response(status=status, text=message, headers=headers)


def _failure(request: web.Request, error: Exception) -> _Failure:
    match error:
        case Denied():
            return _Failure(error.code.name, str(error))
        case BadInput():
            return _Failure(status_of(error), str(error))
        case grpc.aio.AioRpcError():
            return _Failure(error.code().name, error.details() or "", reason_of(error))
        case web.HTTPNotFound():
            return _Failure("NOT_FOUND", f"there is no such route; {VERSIONED}/openapi.json lists the API's")
        case web.HTTPMethodNotAllowed():
            allowed = " or ".join(sorted(error.allowed_methods))
            return _Failure("UNIMPLEMENTED", f"use {allowed}, not {request.method}", status=405)
        case web.HTTPRequestEntityTooLarge():
            return _Failure("RESOURCE_EXHAUSTED", f"a body may have {MAX_MESSAGE_BYTES >> 20} MiB", status=413)
        case web.RequestPayloadError():
            return _Failure("INVALID_ARGUMENT", "the body is cut short, or is not in its Content-Encoding")
    log.error("a request failed", exc_info=error, extra={"path": request.path})
    return _Failure("INTERNAL", "internal error; see the service's log")
