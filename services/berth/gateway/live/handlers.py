"""The console's own routes. Nothing is followed until someone looks."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import defaultdict

import grpc
from aiohttp import web

from berth.gateway.access import Access, Denied, scope_name
from berth.gateway.api.handlers import json_response
from berth.gateway.live.freshness import TimedFollower
from berth.gateway.live.overview import Overview
from berth.gateway.troubles import find_troubles
from berth.rpc.runtime import Runtime
from berth.store.store import Store
from berth.v1.access_pb2 import SCOPE_READ

_TROUBLES_SECONDS = 2.0  # between looks at the other services
_OLD_TROUBLES_SECONDS = 15.0
_MOST_REASONS, _MOST_PODS = 100, 500


class LiveHandlers:
    """Call `close` when done."""

    def __init__(self, runtime: Runtime, access: Access, store: Store) -> None:
        self._runtime, self._access = runtime, access
        self._overview = Overview()
        self._follower = TimedFollower(store, self._overview)
        self._following: asyncio.Task[None] | None = None
        self._finding_troubles: asyncio.Task[None] | None = None
        self._troubles: list[dict[str, str]] = []
        self._troubles_at = 0.0

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/console/summary", self._summary),
            web.get("/api/console/nodes", self._nodes),
            web.get("/api/console/pending", self._pending),
            web.get("/api/overview", self._unversioned_overview),
        ]

    def close(self) -> None:
        for task in filter(None, (self._following, self._finding_troubles)):
            task.cancel()

    def _admit(self, request: web.Request) -> int:
        """Gives the token's scope."""
        scope = self._access.check(SCOPE_READ, request.headers.get("Authorization", ""))
        if self._following is None:
            self._following = asyncio.create_task(self._follower.run())
        return scope

    async def _wait_until_loaded(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._follower.loaded(), seconds)

    async def _summary(self, request: web.Request) -> web.Response:
        """It answers at once, whatever hangs, so that the console can tell that from a gateway that does."""
        scope, follower = self._admit(request), self._follower
        if not follower.has_loaded:
            await self._wait_until_loaded(0.5)
        staleness = follower.staleness()
        return json_response(
            {
                "scope": scope_name(scope) if self._runtime.settings.tokens else "",
                "cluster": self._runtime.settings.cluster_name,
                "stale": staleness._asdict() if staleness else None,
                "epoch": follower.replica.epoch,
                "position": follower.replica.position,
                "figures": self._overview.figures() if follower.has_loaded else None,
                "troubles": self._recent_troubles(),
            }
        )

    def _recent_troubles(self) -> list[dict[str, str]]:
        age = time.monotonic() - self._troubles_at
        if age > _TROUBLES_SECONDS and (self._finding_troubles is None or self._finding_troubles.done()):
            self._finding_troubles = asyncio.create_task(self._find_troubles())
        return self._troubles if age < _OLD_TROUBLES_SECONDS else []

    async def _find_troubles(self) -> None:
        troubles = await find_troubles(self._runtime)
        self._troubles = [{"reason": trouble.reason, "message": trouble.message} for trouble in troubles]
        self._troubles_at = time.monotonic()

    async def _nodes(self, request: web.Request) -> web.Response:
        self._admit(request)
        response = json_response(self._overview.nodes())
        response.enable_compression()
        return response

    async def _pending(self, request: web.Request) -> web.Response:
        self._admit(request)
        search = request.query.get("search", "")
        return json_response(self._overview.pending(most_reasons=_MOST_REASONS, most_pods=_MOST_PODS, search=search))

    async def _unversioned_overview(self, request: web.Request) -> web.Response:
        self._admit(request)
        await self._wait_until_loaded(10)
        if not self._follower.current:
            raise Denied(grpc.StatusCode.UNAVAILABLE, "the store is not open")
        zones: defaultdict[str, list[list[object]]] = defaultdict(list)
        for node in self._overview.nodes():
            shares = [round(100 * used / (total or 1)) for used, total in (node.cpu, node.memory, node.pods)]
            zones[node.zone].append([node.name, *shares, bool(node.states)])
        lists = {
            "zones": [{"zone": zone, "nodes": nodes} for zone, nodes in sorted(zones.items())],
            "reasons": self._overview.pending(most_reasons=50, most_pods=20).reasons,
        }
        return json_response(self._overview.figures() | lists)
