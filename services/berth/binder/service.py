"""BinderService."""

from __future__ import annotations

import asyncio
import resource
from collections.abc import AsyncIterator

import aiohttp
import grpc

from berth.binder.binder import Binder
from berth.binder.settling import SUPERSEDED, UNFENCED
from berth.cluster.opening import open_cluster
from berth.extenders.client import ExtenderClient
from berth.model.controls import BINDS
from berth.model.errors import NotFound, Unavailable
from berth.rpc.errors import Context
from berth.rpc.runtime import Runtime
from berth.store.leadership import first_to_end
from berth.store.opening import open_store
from berth.v1 import binder_pb2 as pb
from berth.v1.binder_pb2_grpc import BinderServiceServicer, add_BinderServiceServicer_to_server

_BINDINGS_IN_A_MESSAGE = 5000
_CATCH_UP_SECONDS = 5
_OPEN_FILES = 4096


class Servicer(BinderServiceServicer):
    def __init__(self, binder: Binder, *, shadow: bool = False) -> None:
        self._binder, self._shadow = binder, shadow

    async def Bind(self, request: pb.BindRequest, context: Context) -> pb.BindResponse:
        """No service calls this, since binders follow the log. It is for tools that wait for one pod's outcome."""
        if self._shadow:
            raise NotFound("in shadow mode no pod is assumed")
        follower = self._binder.follower
        await self._catch_up()
        if request.uid not in follower.replica.assumptions:
            raise NotFound("no pod with this UID is assumed")
        outcome = await self._binder.binding.bind_now(request.uid)
        if outcome == UNFENCED:
            raise Unavailable("the pod can be neither bound nor written to; it stays assumed")
        if outcome in (None, SUPERSEDED) and request.uid in follower.replica.assumptions:
            if follower.replica.paused(BINDS):
                raise Unavailable("binds are paused")
            if self._binder.binding.leaving:
                raise Unavailable("this binder is stopping")
        return pb.BindResponse(outcome=outcome or SUPERSEDED)

    async def _catch_up(self) -> None:
        """So that a caller who has just seen the commit is not told that there is none."""
        follower = self._binder.follower
        status = await follower.store.status()
        if not status.open:
            raise Unavailable("the store is not open yet")
        try:
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                await follower.until(
                    lambda: follower.replica.epoch == status.epoch and follower.replica.position >= status.position
                )
        except TimeoutError:
            raise Unavailable("this binder is behind the store") from None

    async def ListAssumptions(self, request: pb.ListAssumptionsRequest, context: Context) -> pb.ListAssumptionsResponse:
        replica, response = self._binder.follower.replica, pb.ListAssumptionsResponse()
        for uid, assumption in replica.assumptions.items():
            listed = response.assumptions.add(pod=replica.pods[uid].key, uid=uid, node=assumption.node)
            listed.since.FromMilliseconds(int(assumption.at * 1000))
        return response

    async def WatchBindings(
        self, request: pb.WatchBindingsRequest, context: Context
    ) -> AsyncIterator[pb.WatchBindingsResponse]:
        await self._binder.follower.loaded()
        with self._binder.subscribers.subscribe() as subscriber:
            if request.send_existing:
                subscriber.unsent = [pod for pod in self._binder.follower.replica.pods.values() if pod.node_name]
            while not subscriber.missed_some:
                response = pb.WatchBindingsResponse()
                for pod in subscriber.unsent[:_BINDINGS_IN_A_MESSAGE]:
                    response.bindings.add(pod=pod.key, node=pod.node_name)
                del subscriber.unsent[:_BINDINGS_IN_A_MESSAGE]
                subscriber.changed.clear()
                yield response
                if not subscriber.unsent:
                    await subscriber.changed.wait()
        await context.abort(grpc.StatusCode.ABORTED, "bindings may have been missed; call again with send_existing")


def _allow_enough_connections() -> None:
    """Each write in flight has its own. With a distant server and hanging webhooks, they exceed the usual 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        allowed = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


async def run(runtime: Runtime) -> None:
    _allow_enough_connections()
    settings = runtime.settings
    async with open_store(settings) as store, aiohttp.ClientSession() as session:
        binder = Binder(store, runtime.identity)
        async with open_cluster(runtime, lambda: binder.follower.replica.epoch) as cluster:
            binding_extenders = [extender for extender in settings.config.extenders if extender.bind_verb]
            extender = ExtenderClient(binding_extenders[0], session) if binding_extenders else None
            binder.connect(settings.config, cluster, extender)
            add_BinderServiceServicer_to_server(Servicer(binder, shadow=settings.shadow), runtime.server)
            await runtime.start()

            async def attend_then_leave() -> None:
                await runtime.until_stopped(*([] if settings.shadow else [binder.attend()]))
                await binder.leave()

            await first_to_end(attend_then_leave(), binder.follower.run(runtime.set_ready), *binder.loops())
