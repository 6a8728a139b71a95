"""aiohttp's pool of connections, in a form that can be dropped.

When a server dies behind a load balancer, all connections to it go silent together, and each one in the pool would
cost a request its whole time limit. aiohttp cannot empty a pool, so the session is replaced, and the old one is closed
when its last request ends.
"""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator

import aiohttp
from yarl import URL


class Sessions:
    def __init__(self) -> None:
        self._socks_proxy: URL | None = None
        self._current: aiohttp.ClientSession | None = None
        self._requests: dict[aiohttp.ClientSession, int] = {}  # in flight, for each session that is open

    @contextlib.asynccontextmanager
    async def borrow(self) -> AsyncIterator[aiohttp.ClientSession]:
        if self._current is None:
            self._current = aiohttp.ClientSession(
                connector=self._connector(),
                cookie_jar=aiohttp.DummyCookieJar(),
                read_bufsize=2**20,
            )
            self._requests[self._current] = 0
        session = self._current
        self._requests[session] += 1
        try:
            yield session
        finally:
            self._requests[session] -= 1
            await self._close_unused()

    def use_socks_proxy(self, proxy: URL | None) -> None:
        if proxy != self._socks_proxy:
            self._socks_proxy, self._current = proxy, None

    async def drop_idle(self) -> None:
        """Later requests get new connections. Those that are on their way still get their answers."""
        self._current = None
        await self._close_unused()

    async def close(self) -> None:
        self._current = None
        for session in list(self._requests):
            await session.close()

    def _connector(self) -> aiohttp.BaseConnector:
        """Without a limit: callers bound what they have in flight."""
        if self._socks_proxy is None:
            return aiohttp.TCPConnector(limit=0)
        from berth.cluster.socks import SocksConnector  # few need it, and every command would pay for the import

        return SocksConnector(self._socks_proxy)

    async def _close_unused(self) -> None:
        unused = [session for session, count in self._requests.items() if not count and session is not self._current]
        for session in unused:
            if self._requests.pop(session, None) is not None:
                await session.close()
