"""ClusterService."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator
from functools import partial

import grpc
import msgspec

from berth.cluster.client import connect
from berth.cluster.replies import ApiError
from berth.cluster.standalone import decode_requests
from berth.manifests.snapshot import write_snapshot
from berth.model.controls import ACTIONS, Controls
from berth.model.errors import BadInput, Unavailable, suggestion
from berth.questions.scope import Scope
from berth.rpc.errors import Context
from berth.rpc.objects import documents_of
from berth.rpc.runtime import Runtime
from berth.rpc.settings import Settings
from berth.store.leadership import while_leading
from berth.store.link import StoreDown
from berth.store.opening import open_store
from berth.store.replica import Replica
from berth.store.store import Actor, Store
from berth.v1 import cluster_pb2 as pb
from berth.v1.cluster_pb2_grpc import ClusterServiceServicer, add_ClusterServiceServicer_to_server
from berth.watcher.kubernetes import KubernetesWatcher
from berth.watcher.mirror import Mirror
from berth.watcher.registry import Registry
from berth.watcher.workloads import AppliedWorkloads, ListedWorkloads

log = logging.getLogger(__name__)

_OBJECTS_IN_A_PART = 500
_PATIENCE_SECONDS = 5


class Servicer(ClusterServiceServicer):
    def __init__(
        self,
        keeper: KubernetesWatcher | Registry,
        workloads: ListedWorkloads | AppliedWorkloads,
        store: Store,
        settings: Settings,
    ) -> None:
        self._keeper, self._workloads, self._store, self._settings = keeper, workloads, store, settings

    async def _mirror(self) -> Mirror:
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while self._keeper.mirror is None:
            if time.monotonic() > give_up:
                raise Unavailable("this watcher is on standby, or is still reading the cluster")
            await asyncio.sleep(0.02)
        return self._keeper.mirror

    async def _registry(self, context: Context) -> Registry:
        if not isinstance(self._keeper, Registry):
            await context.abort(
                grpc.StatusCode.FAILED_PRECONDITION, "this berth serves a Kubernetes cluster: use kubectl"
            )
        return self._keeper

    async def GetSnapshot(
        self, request: pb.GetSnapshotRequest, context: Context
    ) -> AsyncIterator[pb.GetSnapshotResponse]:
        replica, taken_at = await Replica.load(self._store), time.time()
        objects, config = (
            list(replica.contents()),
            msgspec.json.encode(self._settings.config.without_secrets()).decode(),
        )
        version = self._keeper.server_version if isinstance(self._keeper, KubernetesWatcher) else ""
        for start in range(0, len(objects) or 1, _OBJECTS_IN_A_PART):
            document = write_snapshot(objects[start : start + _OBJECTS_IN_A_PART], taken_at, (), version).decode()
            part = pb.GetSnapshotResponse(document=document, config="" if start else config)
            part.snapshot.taken_at.FromMilliseconds(int(taken_at * 1000))
            part.snapshot.age_seconds, part.snapshot.position = time.time() - taken_at, replica.position
            yield part

    async def GetWorkloads(
        self, request: pb.GetWorkloadsRequest, context: Context
    ) -> AsyncIterator[pb.GetWorkloadsResponse]:
        Scope.of(request.namespace)  # refuses what cannot be a namespace
        async for document in self._workloads.documents(request.namespace):
            yield pb.GetWorkloadsResponse(document=document.decode())

    async def Apply(self, request: pb.ApplyRequest, context: Context) -> pb.ApplyResponse:
        registry = await self._registry(context)
        applied, warnings = await registry.apply(await self._mirror(), documents_of(request.objects))
        return pb.ApplyResponse(applied=applied, warnings=warnings)

    async def Delete(self, request: pb.DeleteRequest, context: Context) -> pb.DeleteResponse:
        registry = await self._registry(context)
        return pb.DeleteResponse(
            deleted=await registry.delete(await self._mirror(), [(obj.kind, obj.key) for obj in request.objects])
        )

    async def Pause(self, request: pb.PauseRequest, context: Context) -> pb.PauseResponse:
        for name in (*request.pause, *request.resume):
            if name not in ACTIONS:
                raise BadInput(f'"{name}" is not one of {", ".join(ACTIONS)}{suggestion(name, ACTIONS)}')
        mirror = await self._mirror()
        before = {name for controls in mirror.known.of(Controls).values() for name in controls.paused}
        paused = tuple(sorted(before.union(request.pause).difference(request.resume)))
        try:
            if request.pause or request.resume:
                await self._keeper.pause(mirror, paused)
        except ApiError as error:
            raise Unavailable(f"done, but it will not outlast a restart of the watcher: {error}") from None
        return pb.PauseResponse(paused=paused)

    async def Write(self, request: pb.WriteRequest, context: Context) -> pb.WriteResponse:
        registry, mirror = await self._registry(context), await self._mirror()
        if request.epoch != mirror.known.epoch:
            raise Unavailable("the epoch has ended")
        return pb.WriteResponse(
            responses=msgspec.msgpack.encode(await registry.write(mirror, decode_requests(request.requests)))
        )


async def run(runtime: Runtime) -> None:
    settings, actor = runtime.settings, Actor(runtime.identity, "watcher")
    async with contextlib.AsyncExitStack() as stack:
        store = await stack.enter_async_context(open_store(settings))
        keeper: KubernetesWatcher | Registry
        workloads: ListedWorkloads | AppliedWorkloads
        if settings.standalone:
            keeper = Registry(store, actor, settings.config)
            workloads = keeper.workloads
        else:
            api = await stack.enter_async_context(
                connect(settings.kubeconfig, settings.context, read_only=settings.shadow)
            )
            keeper, workloads = KubernetesWatcher(api, store, actor, settings), ListedWorkloads(api)
        add_ClusterServiceServicer_to_server(Servicer(keeper, workloads, store, settings), runtime.server)
        await runtime.start()
        await runtime.set_ready(True)
        mode = "standalone" if settings.standalone else "shadow" if settings.shadow else "Kubernetes"
        await runtime.until_stopped(while_leading(store, actor, keeper.run, partial(store.claim, mode)))
        if settings.private_redis and not settings.shadow and isinstance(keeper, KubernetesWatcher):
            with contextlib.suppress(StoreDown, ApiError, TimeoutError):
                await asyncio.wait_for(keeper.end_cleanly(), 2)
