"""POSTs over HTTP/1.1 connections that stay open.

Each pod costs a Binding and an Event. Through aiohttp those two took more processor time than all else that berth does
for the pod, so they go straight to a socket, and httptools reads the answers.
"""

from __future__ import annotations

import asyncio
import socket
import ssl
import time
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple, cast

from aiohappyeyeballs import start_connection
from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from yarl import URL

CONNECT_SECONDS = 5
_NEXT_ADDRESS_SECONDS = 0.25  # one of the addresses of a name may be silent
_IDLE_SECONDS = 15  # a load balancer may forget a connection without a word
_SLOW_HANDSHAKE_SECONDS, _IDLE_SECONDS_IF_SLOW = 0.1, 45  # worth more of that risk; many close theirs after 50 or 60


class NeverSent(OSError):
    """There was no connection, so the request cannot land."""


class Answer(NamedTuple):
    status: int
    body: bytes
    retry_after: str
    seconds: float  # the round trip


class Poster:
    """It opens a connection for each request that is in flight, so callers must bound those."""

    def __init__(self, url: str, tls: ssl.SSLContext | None, server_name: str, headers: Mapping[str, str]) -> None:
        server = URL(url)
        self._host, self._port, self._tls = server.raw_host or "", server.port or 0, tls
        self._server_name = (server_name or self._host).rstrip(".") if tls else None
        self._prefix = URL(url, encoded=True).raw_path.rstrip("/")
        self._headers = _lines({"Host": server.host_port_subcomponent or "", **headers})
        self._idle: deque[_Connection] = deque()
        self._idle_seconds = _IDLE_SECONDS
        self._closed = False

    async def post(self, path: str, body: bytes, headers: Mapping[str, str], seconds: float) -> Answer:
        """Raises NeverSent, or another OSError if the request may have landed."""
        head = (
            f"POST {self._prefix}{path} HTTP/1.1\r\n{self._headers}{_lines(headers)}Content-Length: {len(body)}\r\n\r\n"
        )
        connection = self._rested() or await self._connect(min(seconds, CONNECT_SECONDS))
        timer = asyncio.get_running_loop().call_later(seconds, connection.fail, TimeoutError())
        try:
            answer = await connection.ask(head.encode() + body)
        except BaseException:
            connection.close()
            raise
        finally:
            timer.cancel()
        if self._closed:
            connection.close()
        self._idle.append(connection)
        return answer

    def close(self) -> None:
        """Requests that are on their way still get their answers."""
        self._closed = True
        self.drop_idle()

    def drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _rested(self) -> _Connection | None:
        while self._idle and time.monotonic() > self._idle[0].answered_at + self._idle_seconds:
            self._idle.popleft().close()
        while self._idle:
            if (connection := self._idle.pop()).open:
                return connection
        return None

    async def _connect(self, seconds: float) -> _Connection:
        host, port, loop = self._host, self._port, asyncio.get_running_loop()
        began = time.monotonic()
        try:
            async with asyncio.timeout(seconds):
                addresses = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
                sock = await start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS)
                _, connection = await loop.create_connection(
                    _Connection, sock=sock, ssl=self._tls, server_hostname=self._server_name
                )
        except OSError as error:
            raise NeverSent(f"cannot connect to {host}:{port}: {str(error) or 'timed out'}") from None
        if not connection.open:
            raise NeverSent(f"{host}:{port} closed the connection at once")
        is_slow = time.monotonic() - began > _SLOW_HANDSHAKE_SECONDS
        self._idle_seconds = _IDLE_SECONDS_IF_SLOW if is_slow else _IDLE_SECONDS
        return connection


def _lines(headers: Mapping[str, str]) -> str:
    return "".join([f"{name}: {value}\r\n" for name, value in headers.items()])


class _Connection(asyncio.Protocol):
    """One request at a time. httptools calls the methods whose names begin with `on_`."""

    _headers: dict[bytes, bytes]

    def __init__(self) -> None:
        self._asked_at = self.answered_at = 0.0
        self._parser = HttpResponseParser(self)
        self._waiting: asyncio.Future[Answer] | None = None
        self.on_message_begin()

    @property
    def open(self) -> bool:
        return not self._transport.is_closing()

    def ask(self, request: bytes) -> asyncio.Future[Answer]:
        self._waiting = waiting = asyncio.get_running_loop().create_future()
        self._asked_at = time.monotonic()  # only now, since a handshake is no sign of a busy server
        self._transport.write(request)
        return waiting

    def close(self) -> None:
        self._transport.abort()

    def fail(self, error: OSError) -> None:
        if self._waiting and not self._waiting.done():
            self._waiting.set_exception(error)
        self.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._status and not exc and self._headers.keys().isdisjoint((b"content-length", b"transfer-encoding")):
            self.on_message_complete()  # an answer without a length ends with the connection
        self.fail(ConnectionResetError(str(exc or "the server closed the connection")))

    def data_received(self, data: bytes) -> None:
        if not self._waiting or self._waiting.done():
            self.close()  # or it would pass for the answer to the next request
            return
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            self.fail(ConnectionError(f"the answer is not HTTP: {error}"))

    def on_message_begin(self) -> None:
        self._status, self._headers, self._body = 0, {}, b""
        if self._waiting and self._waiting.done():
            self.close()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()

    def on_body(self, part: bytes) -> None:
        self._body += part

    def on_message_complete(self) -> None:
        if self._status >= 200 and self._waiting and not self._waiting.done():
            retry_after = self._headers.get(b"retry-after", b"").decode("ascii", "ignore")
            self.answered_at = time.monotonic()
            self._waiting.set_result(Answer(self._status, self._body, retry_after, self.answered_at - self._asked_at))
            if not self._parser.should_keep_alive():
                self.close()
