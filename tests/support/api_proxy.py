"""An HTTP proxy in front of a test's API server, which fails, throttles or holds back chosen requests."""

import asyncio
import contextlib
import json
import re
import ssl
from pathlib import Path

import aiohttp
from aiohttp import web

HANG, MUTE = "hang", "mute"  # no answer until the fault is taken away; a 200, and then nothing


class ApiProxy:
    """Use in an `async with`. `faults` maps a pattern for "METHOD /path?query" to an HTTP status, HANG or MUTE."""

    def __init__(self, cluster):
        self._cluster, self.faults, self.requests = cluster, {}, []
        self.retry_after = "1"
        self.rewrites = {}  # bytes in a reply, and what takes their place
        self.aliases = {}  # text in a request's path, and what takes its place
        self._replies = {}  # those that are being passed on, with what was asked
        self._config = json.loads(cluster.kubeconfig.read_text())
        authority = self._config["clusters"][0]["cluster"]["certificate-authority"]
        self._tls = ssl.create_default_context(cafile=authority)

    async def __aenter__(self):
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls),
            headers={"Authorization": f"Bearer {self._cluster.token}"},
        )
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._answer)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._session.close()

    def kubeconfig(self, folder: Path, port=None):
        """With `port`, for a relay in front of this proxy."""
        cluster = {"name": "x", "cluster": {"server": f"http://127.0.0.1:{port or self.port}"}}
        (path := folder / "proxied.kubeconfig").write_text(json.dumps(self._config | {"clusters": [cluster]}))
        return path

    def fail_now(self, pattern, fault):
        """Also end the open watches that match, as the server would have done later."""
        self.faults[pattern] = fault
        for reply, asked in list(self._replies.items()):
            if "watch=1" in asked and re.search(pattern, asked):
                reply.close()

    def _fault(self, asked):
        return next((fault for pattern, fault in self.faults.items() if re.search(pattern, asked)), None)

    async def _rewritten(self, content):
        unfinished = b""
        async for chunk in content.iter_any():
            lines, newline, unfinished = (unfinished + chunk).rpartition(b"\n")
            for old, new in self.rewrites.items():
                lines = lines.replace(old, new)
            yield lines + newline
        yield unfinished

    async def _answer(self, request):
        self.requests.append(asked := f"{request.method} {request.path_qs}")
        while self._fault(asked) == HANG:  # noqa: ASYNC110 - tests set plain attributes
            await asyncio.sleep(0.02)
        if self._fault(asked) == MUTE:
            await web.StreamResponse().prepare(request)
            await asyncio.Event().wait()
        if code := self._fault(asked):
            status = {"kind": "Status", "code": code, "message": "out of order"}
            return web.json_response(status, status=code, headers={"Retry-After": self.retry_after})
        url, headers = self._cluster.url + request.path_qs, {"Content-Type": request.content_type}
        for old, new in self.aliases.items():
            url = url.replace(old, new)
        async with self._session.request(request.method, url, data=await request.read(), headers=headers) as reply:
            response = web.StreamResponse(status=reply.status, headers={"Content-Type": reply.content_type})
            self._replies[reply] = asked
            try:
                with contextlib.suppress(ConnectionError, aiohttp.ClientError):
                    await response.prepare(request)
                    async for chunk in self._rewritten(reply.content) if self.rewrites else reply.content.iter_any():
                        await response.write(chunk)
            finally:
                del self._replies[reply]
            return response
