"""gRPC's status codes over HTTP."""

from __future__ import annotations

from aiohttp import web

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
_UNVERSIONED_STATUSES = 400, 401, 403, 404, 429  # the first routes give 503 for all else


def error_response(path: str, code: str, message: str, status: int | None = None) -> web.Response:
    status = status or HTTP_STATUS.get(code, 503)
    headers = {"WWW-Authenticate": "Bearer"} if code == "UNAUTHENTICATED" else {}
    if path.startswith((VERSIONED, "/api/console/")):
        return web.json_response({"code": code, "message": message}, status=status, headers=headers)
    return web.Response(status=status if status in _UNVERSIONED_STATUSES else 503, text=message, headers=headers)
