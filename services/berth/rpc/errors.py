"""Turns what a servicer raises into a status code, so that servicers need not."""

from __future__ import annotations

import contextlib
import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NoReturn

import grpc

from berth.model.errors import BadInput, Unavailable, status_of

log = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]
_DETAILS_BYTES = 2000  # they travel in a header, which clients cap at 8 kB, and where a byte may take three
_REASON = "berth-reason"
_DELIBERATE = "berth-deliberate"  # marks a service's own UNAVAILABLE, since gRPC gives a lost connection the same code


async def abort(context: Context, code: grpc.StatusCode, message: str, reason: str = "") -> NoReturn:
    """The reason is a word for programs, and travels in the trailing metadata."""
    details = message.encode(errors="backslashreplace")[:_DETAILS_BYTES].decode(errors="ignore")
    trailers = [(_REASON, reason)] if reason else []
    if code is grpc.StatusCode.UNAVAILABLE:
        trailers.append((_DELIBERATE, "true"))
    await context.abort(code, details, tuple(trailers))


def reason_of(error: grpc.aio.AioRpcError) -> str:
    return next((str(value) for key, value in error.trailing_metadata() or () if key == _REASON), "")


def is_broken_off(error: grpc.aio.AioRpcError) -> bool:
    """Whether the call ended without a word from the service. Its details are then gRPC's own jargon."""
    is_deliberate = any(key == _DELIBERATE for key, _ in error.trailing_metadata() or ())
    return error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED) and not is_deliberate


class StatusCodes(grpc.aio.ServerInterceptor):
    """Anything unforeseen is INTERNAL, and its text goes to the log alone."""

    async def intercept_service(self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any) -> Any:
        handler = await continuation(handler_call_details)
        if handler is None:
            return None
        arity = "_".join(
            "stream" if streaming else "unary" for streaming in (handler.request_streaming, handler.response_streaming)
        )
        return handler._replace(**{arity: _guarded(getattr(handler, arity), handler_call_details.method)})


def _guarded(behaviour: Any, method: str) -> Any:
    async def call(request: Any, context: Context) -> Any:
        async with _translating(context, method):
            return await behaviour(request, context)

    async def stream(request: Any, context: Context) -> AsyncIterator[Any]:
        async with _translating(context, method), contextlib.aclosing(behaviour(request, context)) as replies:
            async for reply in replies:
                yield reply

    if inspect.isasyncgenfunction(behaviour):
        return stream
    return call if inspect.iscoroutinefunction(behaviour) else behaviour


@contextlib.asynccontextmanager
async def _translating(context: Context, method: str) -> AsyncIterator[None]:
    try:
        yield
    except grpc.aio.BaseError:
        raise  # gRPC's own: the servicer aborted, or the caller has left
    except (BadInput, Unavailable) as error:
        await abort(context, grpc.StatusCode[status_of(error)], str(error))
    except Exception:
        log.exception("a call failed", extra={"method": method})
        await context.abort(grpc.StatusCode.INTERNAL, "internal error; see the service's log")
