"""A lean client for the Kubernetes API: JSON bytes in and out, over connections that stay open."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import random
import ssl
import sys
import time
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urlencode

import aiohttp
from yarl import URL

from berth.cluster.credential_sources import source_for
from berth.cluster.credentials import Credentials, CredentialSource
from berth.cluster.poster import CONNECT_SECONDS, Answer, NeverSent, Poster
from berth.cluster.proxies import SOCKS_SCHEMES, proxy_for
from berth.cluster.replies import Reply, RequestOutcome, read_error
from berth.cluster.sessions import Sessions
from berth.cluster.throttle import SPREAD_SECONDS, Throttle
from berth.model.errors import BadInput
from berth.telemetry.metrics import API_REQUESTS, labelled
from berth.telemetry.trouble import Trouble

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"

WRITE_SECONDS = 35  # a webhook may take 30, and the API server gives up on a write after 34

QueryParameters = Mapping[str, str]

_SILENCE_SECONDS = 30.0  # without a byte: the connection is half-open
_RENEW_AGAIN_SECONDS = 10.0  # after a failure
_NEVER_SENT = (NeverSent, aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


class ReadOnly(Exception):
    """A write was asked of a client that may only read."""


def resource_path(api_version: str, plural: str, namespace: str = "", name: str = "", subresource: str = "") -> str:
    root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return "/".join(filter(None, (root + scope, plural, quote(name, safe=""), subresource)))


def connect(kubeconfig: Path | None, context: str = "", *, read_only: bool = False) -> ApiClient:
    """A client for the kubeconfig's cluster, or with None for the one that this pod runs in. Use `async with`."""
    return ApiClient(source_for(kubeconfig, context), read_only=read_only)


class ApiClient:
    def __init__(
        self, source: CredentialSource, *, read_only: bool = False, silence_seconds: float = _SILENCE_SECONDS
    ) -> None:
        # The API server stores JSON nested 10,000 deep, and one such object must not stop every list.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 12_000))
        self.read_only = read_only
        self._source = source
        self._renewing = asyncio.Lock()
        self.throttle, self._sessions, self._silence_seconds = Throttle(), Sessions(), silence_seconds
        self._renew_at = self._read_at = 0.0
        self._trouble = Trouble(stops_scheduling=False)
        self._credentials = Credentials("")
        self._poster: Poster | None = None
        self._use(source())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._trouble.clear()
        if self._poster:
            self._poster.close()
        await self._sessions.close()

    @property
    def server(self) -> str:
        return self._credentials.server

    @property
    def credentials(self) -> Credentials:
        """As they were last read."""
        return self._credentials

    async def send(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        *,
        query: QueryParameters | None = None,
        content_type: str = JSON,
        headers: Mapping[str, str] | None = None,
        seconds: float = 30,
    ) -> Reply:
        """Make a request, and say what came of it. Failures are outcomes, not exceptions.

        It is repeated only while the server says that it did not look at it: after a 429, when Retry-After allows and
        for up to `seconds`, and after a 401 if the credentials have changed since.
        """
        give_up = time.monotonic() + seconds
        headers = {"Content-Type": content_type, **(headers or {})}
        met_overload = held_back = False
        while True:
            if (wait := self.throttle.wait_for(method, path)) and wait.until > give_up:
                return wait.reply._replace(met_overload=met_overload)
            held_back |= wait is not None
            await self._prepare(method, path)
            used = self._credentials
            try:
                if self._poster and method == "POST" and not query:
                    answer = await self._poster.post(path, body or b"", headers, seconds)
                else:
                    asked_at = time.monotonic()
                    async with self._open(method, path, query, body, headers, seconds) as response:
                        answer = await _whole(response, asked_at)
            except (aiohttp.ClientError, OSError) as error:
                return await self._no_answer(method, error)
            reply = await self._heed(method, path, answer)
            if reply.outcome is not RequestOutcome.DEFERRED or (reply.status == 401 and self._credentials == used):
                return reply._replace(met_overload=met_overload, held_back=True) if held_back else reply
            met_overload |= reply.is_from_flow_control

    async def get(self, path: str, query: QueryParameters | None = None, *, seconds: float = 60) -> bytes:
        """The body, or ApiError."""
        reply = await self.send("GET", path, query=query, seconds=seconds)
        if not reply.ok:
            raise read_error(path, reply)
        return reply.body

    @contextlib.asynccontextmanager
    async def stream(self, path: str, query: QueryParameters, *, seconds: float) -> AsyncIterator[aiohttp.StreamReader]:
        """The body as it comes, or ApiError. The time limit covers all of it, which catches a half-open connection."""
        await self._prepare("GET", path)
        asked_at = time.monotonic()
        try:
            async with self._open("GET", path, query, None, {}, seconds) as response:
                if response.status != 200:
                    raise read_error(path, await self._heed("GET", path, await _whole(response, asked_at)))
                labelled(API_REQUESTS, "200", "GET").inc()
                self.throttle.served()
                yield response.content
        except (aiohttp.ClientError, OSError) as error:
            raise read_error(path, await self._no_answer("GET", error)) from None

    async def _prepare(self, method: str, path: str) -> None:
        if self.read_only and method != "GET":
            raise ReadOnly(f"{method} {path}")
        if wait := self.throttle.wait_for(method, path):
            spread = 0 if method == "GET" else random.uniform(0, SPREAD_SECONDS)
            await asyncio.sleep(wait.until - time.monotonic() + spread)
        if time.monotonic() > self._renew_at:
            await self._renew()

    @contextlib.asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        query: QueryParameters | None,
        body: bytes | None,
        headers: Mapping[str, str],
        seconds: float,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        url = URL(f"{self.server}{path}?{urlencode(query)}" if query else self.server + path, encoded=True)
        # A write may rightly be silent for as long as its webhooks take.
        timeout = _timeout(seconds, self._silence_seconds if method == "GET" else seconds)
        headers = {**self._headers, **headers}
        async with (
            self._sessions.borrow() as session,
            session.request(method, url, data=body, headers=headers, timeout=timeout, **self._options) as response,
        ):
            yield response

    async def _heed(self, method: str, path: str, answer: Answer) -> Reply:
        reply = Reply.of(answer.status, answer.body, answer.seconds)
        labelled(API_REQUESTS, str(reply.status), method).inc()
        if reply.status == 401:
            await self._renew()
        elif reply.outcome is RequestOutcome.DEFERRED:
            self.throttle.throttled(method, path, reply, answer.retry_after)
        else:
            self.throttle.served()
        return reply

    async def _no_answer(self, method: str, error: Exception) -> Reply:
        labelled(API_REQUESTS, "<error>", method).inc()
        if isinstance(error, aiohttp.ClientHttpProxyError):  # whose own text has the proxy's password
            refusal = f"the proxy refused to connect: {error.status} {error.message}"
            return Reply(RequestOutcome.DEFERRED, 0, refusal.encode())
        if isinstance(error, _NEVER_SENT):
            return Reply(RequestOutcome.DEFERRED, 0, (str(error) or type(error).__name__).encode())
        if isinstance(error, TimeoutError):
            # If this connection is half-open, the idle ones most likely are too.
            if self._poster:
                self._poster.drop_idle()
            await self._sessions.drop_idle()
        return Reply(RequestOutcome.UNKNOWN, 0, (str(error) or type(error).__name__).encode())

    async def _renew(self) -> None:
        async with self._renewing:
            if time.monotonic() < self._read_at + 1:
                return  # another request has just done it
            try:
                self._use(await asyncio.to_thread(self._source))
            except BadInput as error:
                self._read_at = time.monotonic()
                self._renew_at = self._read_at + _RENEW_AGAIN_SECONDS
                self._trouble.report("credentials", f"cannot renew the credentials, so the old ones stay: {error}")
            else:
                self._trouble.clear()

    def _use(self, credentials: Credentials) -> None:
        if credentials != self._credentials:
            self._change_to(credentials)
        self._credentials, self._read_at = credentials, time.monotonic()
        self._renew_at = self._read_at + credentials.good_for

    def _change_to(self, credentials: Credentials) -> None:
        if not credentials.authorization.isprintable():
            raise BadInput(f"the token for {credentials.server} has a line break or another control character in it")
        try:
            server, tls = URL(credentials.server), credentials.tls() if credentials.server.startswith("https") else None
        except ssl.SSLError as error:
            raise BadInput(f"cannot use the certificates for {credentials.server}: {error}") from None
        except ValueError as error:
            raise BadInput(f"{credentials.server} is not a URL: {error}") from None
        proxy = proxy_for(server, credentials.proxy, os.environ)
        socks = proxy is not None and proxy.scheme in SOCKS_SCHEMES
        self._sessions.use_socks_proxy(proxy if socks else None)
        self._options: dict[str, Any] = {
            "ssl": tls or True,
            "server_hostname": credentials.server_name or None,
            "proxy": None if socks else proxy,
            "allow_redirects": False,
        }
        # Compression costs the API server more than it saves inside a cluster.
        self._headers = {"Accept": JSON, "Accept-Encoding": "identity", "User-Agent": "berth"}
        if credentials.authorization:
            self._headers["Authorization"] = credentials.authorization
        if self._poster:
            self._poster.close()
        direct = not (proxy or server.user)  # otherwise aiohttp carries the POSTs too
        self._poster = Poster(credentials.server, tls, credentials.server_name, self._headers) if direct else None


async def _whole(response: aiohttp.ClientResponse, asked_at: float) -> Answer:
    body = await response.read()
    return Answer(response.status, body, response.headers.get("Retry-After", ""), time.monotonic() - asked_at)


@functools.lru_cache(maxsize=64)
def _timeout(seconds: float, silence_seconds: float) -> aiohttp.ClientTimeout:
    silence = silence_seconds if silence_seconds < seconds else None
    return aiohttp.ClientTimeout(total=seconds, sock_connect=CONNECT_SECONDS, sock_read=silence)
