"""EstimatorService."""

from __future__ import annotations

import asyncio
from functools import partial

import msgspec
from google.protobuf.json_format import Parse
from msgspec.structs import replace

from berth.cluster.events import EventQueue
from berth.cluster.kubernetes import Kubernetes
from berth.cluster.opening import open_cluster
from berth.estimator.question import ESTIMATE, SAVINGS
from berth.manifests.assembly import assemble
from berth.manifests.reader import Reader
from berth.questions.calls import QuestionCalls
from berth.questions.server_settings import ServerSettings
from berth.rpc.errors import Context
from berth.rpc.runtime import Runtime
from berth.rpc.settings import Settings
from berth.store.leadership import while_leading
from berth.store.opening import open_store
from berth.store.store import Actor
from berth.v1 import estimator_pb2 as pb
from berth.v1.estimator_pb2_grpc import EstimatorServiceServicer, add_EstimatorServiceServicer_to_server


class Servicer(EstimatorServiceServicer):
    def __init__(self, settings: Settings) -> None:
        self._ask, self._settings = QuestionCalls(settings).ask, settings

    async def Estimate(self, request: pb.EstimateRequest, context: Context) -> pb.EstimateResponse:
        own = await self._own_settings(with_file=not request.subject.isolated)
        return await self._ask(ESTIMATE, request, pb.EstimateResponse, context, own)

    async def Savings(self, request: pb.SavingsRequest, context: Context) -> pb.SavingsResponse:
        own = await self._own_settings(with_file=not request.subject.isolated)
        return await self._ask(SAVINGS, request, pb.SavingsResponse, context, own)

    async def GetEstimatorSettings(
        self, request: pb.GetEstimatorSettingsRequest, context: Context
    ) -> pb.GetEstimatorSettingsResponse:
        own = msgspec.json.encode({"settings": await self._own_settings()})
        return Parse(own, pb.GetEstimatorSettingsResponse())

    async def _own_settings(self, *, with_file: bool = True) -> ServerSettings:
        from_file = await asyncio.to_thread(ServerSettings.of_file, self._settings.node_groups if with_file else None)
        return replace(from_file, limits=dict(self._settings.limits))


async def run(runtime: Runtime) -> None:
    settings = runtime.settings
    if settings.node_groups:  # so that a bad file stops the start, not a later plan
        (reader := Reader()).read_path(settings.node_groups)
        assemble(reader)
    add_EstimatorServiceServicer_to_server(Servicer(settings), runtime.server)
    await runtime.start()
    await runtime.set_ready(True)
    if settings.shadow or not (settings.node_groups or settings.provider):
        await runtime.until_stopped()
        return
    # They bring the engine and the solver with them, which an idle estimator need not hold.
    from berth.estimator.controller import ScaleUpController
    from berth.plugins.registry import build_engine
    from berth.store.engine_view import EngineView

    async with open_store(settings) as store:
        view, actor = EngineView(store, partial(build_engine, settings.config)), Actor(runtime.identity, "estimator")
        async with open_cluster(runtime, lambda: view.replica.epoch) as cluster:
            api = cluster.api if isinstance(cluster, Kubernetes) else None
            controller = ScaleUpController(settings, view, actor, events := EventQueue(cluster), api)
            await runtime.until_stopped(view.follower.run(), events.run(), while_leading(store, actor, controller.run))
