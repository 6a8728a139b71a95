"""aiohttp through a SOCKS5 proxy, with python-socks. The ready-made aiohttp-socks would ignore tls-server-name."""

from __future__ import annotations

import asyncio
import ssl

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.tracing import Trace
from python_socks import ProxyError, ProxyType
from python_socks.async_.asyncio import Proxy
from yarl import URL

from berth.cluster.poster import CONNECT_SECONDS, NeverSent

_DEFAULT_PORT = 1080


class _NoTunnel(NeverSent, aiohttp.ClientError):
    """aiohttp lets only its own errors through unchanged."""


class SocksConnector(aiohttp.BaseConnector):
    def __init__(self, proxy: URL) -> None:
        super().__init__(limit=0)
        self._address = f"{proxy.raw_host}:{proxy.port or _DEFAULT_PORT}"
        self._proxy = Proxy(
            ProxyType.SOCKS5, proxy.raw_host or "", proxy.port or _DEFAULT_PORT, proxy.user, proxy.password, rdns=True
        )

    async def _create_connection(
        self,
        req: aiohttp.ClientRequest,
        traces: list[Trace],
        timeout: aiohttp.ClientTimeout,  # noqa: ASYNC109 - the signature is aiohttp's
    ) -> ResponseHandler:
        host, port = req.url.raw_host or "", req.url.port or 0
        tls = req.ssl if isinstance(req.ssl, ssl.SSLContext) else None
        server_name = (req.server_hostname or host).rstrip(".") if tls else None
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                tunnel = await self._proxy.connect(host, port)
                _, connection = await self._loop.create_connection(
                    self._factory, sock=tunnel, ssl=tls, server_hostname=server_name
                )
        except (OSError, ProxyError) as error:
            reason = str(error) or "timed out"
            raise _NoTunnel(f"cannot connect to {host}:{port} through the proxy {self._address}: {reason}") from None
        return connection
