"""BinderService."""

from __future__ import annotations

from collections.abc import AsyncIterator

import aiohttp
import grpc

from berth.binder.binder import Binder
from berth.cluster.opening import open_cluster
from berth.extenders.client import ExtenderClient
from berth.model.errors import NotFound
from berth.rpc.errors import Context
from berth.rpc.runtime import Runtime
from berth.store.leadership import first_to_end
from berth.store.opening import open_store
from berth.v1 import binder_pb2 as pb
from berth.v1.binder_pb2_grpc import BinderServiceServicer, add_BinderServiceServicer_to_server

_BINDINGS_IN_A_MESSAGE = 5000


class Servicer(BinderServiceServicer):
    def __init__(self, binder: Binder) -> None:
        self._binder = binder

    async def Bind(self, request: pb.BindRequest, context: Context) -> pb.BindResponse:
        if not (outcome := await self._binder.binding.settle(request.uid)):
            raise NotFound("no pod with this UID is assumed, or binds are paused")
        return pb.BindResponse(outcome=outcome)

    async def ListAssumptions(self, request: pb.ListAssumptionsRequest, context: Context) -> pb.ListAssumptionsResponse:
        replica, response = self._binder.follower.replica, pb.ListAssumptionsResponse()
        for uid, each in replica.assumptions.items():
            response.assumptions.add(pod=replica.pods[uid].key, uid=uid, node=each.node).since.FromMilliseconds(
                int(each.at * 1000)
            )
        return response

    async def WatchBindings(
        self, request: pb.WatchBindingsRequest, context: Context
    ) -> AsyncIterator[pb.WatchBindingsResponse]:
        await self._binder.follower.loaded()
        with self._binder.watchers.watching() as watcher:
            if request.send_existing:
                watcher.unsent = [pod for pod in self._binder.follower.replica.pods.values() if pod.node_name]
            while not watcher.missed_some:
                response = pb.WatchBindingsResponse()
                for pod in watcher.unsent[:_BINDINGS_IN_A_MESSAGE]:
                    response.bindings.add(pod=pod.key, node=pod.node_name)
                del watcher.unsent[:_BINDINGS_IN_A_MESSAGE]
                watcher.changed.clear()
                yield response
                if not watcher.unsent:
                    await watcher.changed.wait()
        await context.abort(grpc.StatusCode.ABORTED, "bindings may have been missed; call again with send_existing")


async def run(runtime: Runtime) -> None:
    settings = runtime.settings
    async with open_store(settings) as store, aiohttp.ClientSession() as session:
        binder = Binder(store, runtime.identity)
        async with open_cluster(runtime, lambda: binder.follower.replica.epoch) as cluster:
            extender = next(
                (ExtenderClient(each, session) for each in settings.config.extenders if each.bind_verb), None
            )
            binder.connect(settings.config, cluster, extender)
            add_BinderServiceServicer_to_server(Servicer(binder), runtime.server)
            await runtime.start()

            async def attend_then_leave() -> None:
                await runtime.until_stopped(*([] if settings.shadow else [binder.attend()]))
                await binder.leave()

            await first_to_end(attend_then_leave(), binder.follower.run(runtime.set_ready), *binder.loops())
