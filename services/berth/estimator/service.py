"""EstimatorService."""

from __future__ import annotations

import asyncio

import msgspec
from google.protobuf.json_format import Parse
from msgspec.structs import replace

from berth.estimator.question import ESTIMATE, SAVINGS
from berth.manifests.assembly import assemble
from berth.manifests.reader import Reader
from berth.questions.calls import QuestionCalls
from berth.questions.server_settings import ServerSettings
from berth.rpc.errors import Context
from berth.rpc.runtime import Runtime
from berth.rpc.settings import Settings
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
    if settings.shadow or not (settings.node_groups or settings.provider or settings.scale_down):
        await runtime.until_stopped()
        return
    from berth.estimator.live.loops import run_loops  # with the engine and the solver, which an idle one need not hold

    await run_loops(runtime)
