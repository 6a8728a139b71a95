"""The gateway's calls to a service, which may die or hang in the middle of one.

A deadline cannot tell a hung service from a large cluster, so an answer has none here. The gateway looks for signs of
life instead. A process that is gone, frozen or cut off fails the channel's pings, and the channel leaves that replica
out. A worker whose event loop is stuck still answers pings, but does not acknowledge the call.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator

import grpc

from berth.gateway.access import Denied
from berth.rpc.errors import is_broken_off

_CONNECT_SECONDS = 5
_RECONNECT_SECONDS = 2  # enough for `berth up` to restart a service
_CLOSING_SECONDS = 0.25  # gRPC fails a call a moment before it stops choosing the broken connection
_ACKNOWLEDGE_SECONDS = 15  # long, since loading a large cluster holds up a worker's event loop


class _NoAnswer(Exception):
    pass


class Upstream:
    """One service, with all its replicas."""

    def __init__(self, name: str, channel: grpc.aio.Channel) -> None:
        self._name, self._channel = name, channel

    async def responses(self, path: str, request: bytes, *, can_repeat: bool) -> AsyncGenerator[bytes]:
        """Raises Denied, or AioRpcError with the service's own error.

        A call is repeated only once, since it may be what brought the first replica down.
        """
        for connect_seconds in _CONNECT_SECONDS, _RECONNECT_SECONDS:
            if not await self._connects_within(connect_seconds):
                break
            has_begun = False
            with contextlib.suppress(_NoAnswer):
                async with contextlib.aclosing(self._attempt(path, request)) as responses:
                    async for response in responses:
                        has_begun = True
                        yield response
                return
            if not can_repeat:
                raise self._unavailable("stopped answering during the call, which may have taken effect")
            if has_begun:
                raise self._unavailable("stopped in the middle of its answer; call again")
            await asyncio.sleep(_CLOSING_SECONDS)
        raise self._unavailable("does not answer")

    async def _connects_within(self, seconds: float) -> bool:
        try:
            await asyncio.wait_for(self._channel.channel_ready(), seconds)
        except TimeoutError:
            return False
        return True

    async def _attempt(self, path: str, request: bytes) -> AsyncGenerator[bytes]:
        method: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = self._channel.unary_stream(path)
        call = method(request)
        try:
            if self._name == "worker":
                await asyncio.wait_for(call.initial_metadata(), _ACKNOWLEDGE_SECONDS)
            async for response in call:
                yield response
        except TimeoutError:
            raise _NoAnswer from None
        except grpc.aio.AioRpcError as error:
            if is_broken_off(error):
                raise _NoAnswer from None
            raise
        finally:
            call.cancel()

    def _unavailable(self, what: str) -> Denied:
        return Denied(grpc.StatusCode.UNAVAILABLE, f"the {self._name} {what}")
