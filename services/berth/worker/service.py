"""WorkerService."""

from __future__ import annotations

import contextlib
from functools import partial
from typing import Any

import grpc
import msgspec
from google.protobuf.json_format import ParseDict

from berth.cluster.client import ApiClient, connect
from berth.cluster.kubernetes import pod_path
from berth.extenders.extenders import Extenders
from berth.extenders.payloads import pod_json
from berth.model.errors import BadInput, NotFound
from berth.model.pod import Pod
from berth.plugins.registry import build_engine
from berth.questions.calls import QuestionCalls
from berth.questions.catalogue import (
    CAPACITY,
    CHECK,
    COMPARE,
    DOCTOR,
    EXPLAIN,
    GANGS,
    NODE,
    QUEUES,
    SIMULATE,
    STATUS,
    WHY,
)
from berth.questions.question import Question
from berth.rpc.errors import Context
from berth.rpc.runtime import Runtime
from berth.store.decisions import decision_json
from berth.store.engine_view import EngineView
from berth.store.opening import open_store
from berth.v1 import worker_pb2 as pb
from berth.v1.queue_pb2_grpc import QueueServiceStub
from berth.v1.worker_pb2_grpc import WorkerServiceServicer, add_WorkerServiceServicer_to_server
from berth.worker.answering import Answering
from berth.worker.leasing import Leasing
from berth.worker.planner import Planner
from berth.worker.shadow import Shadow

_ASKED: dict[str, Question[Any, Any]] = {entry.name: entry for entry in (EXPLAIN, WHY, STATUS, NODE, QUEUES, GANGS)}


class Servicer(WorkerServiceServicer):
    def __init__(self, calls: QuestionCalls, view: EngineView) -> None:
        self._ask, self._view = calls.ask, view

    async def Explain(self, request: pb.ExplainRequest, context: Context) -> pb.ExplainResponse:
        return await self._ask(EXPLAIN, request, pb.ExplainResponse, context)

    async def Simulate(self, request: pb.SimulateRequest, context: Context) -> pb.SimulateResponse:
        return await self._ask(SIMULATE, request, pb.SimulateResponse, context)

    async def Check(self, request: pb.CheckRequest, context: Context) -> pb.CheckResponse:
        return await self._ask(CHECK, request, pb.CheckResponse, context)

    async def Why(self, request: pb.WhyRequest, context: Context) -> pb.WhyResponse:
        response = await self._ask(WHY, request, pb.WhyResponse, context)
        is_placed = response.node and not request.subject.isolated
        if is_placed and (record := await decision_json(self._view.follower.store, response.uid)):
            ParseDict(record, response.recorded)
        return response

    async def Status(self, request: pb.StatusRequest, context: Context) -> pb.StatusResponse:
        return await self._ask(STATUS, request, pb.StatusResponse, context)

    async def Node(self, request: pb.NodeRequest, context: Context) -> pb.NodeResponse:
        return await self._ask(NODE, request, pb.NodeResponse, context)

    async def Queues(self, request: pb.QueuesRequest, context: Context) -> pb.QueuesResponse:
        return await self._ask(QUEUES, request, pb.QueuesResponse, context)

    async def Gangs(self, request: pb.GangsRequest, context: Context) -> pb.GangsResponse:
        return await self._ask(GANGS, request, pb.GangsResponse, context)

    async def Capacity(self, request: pb.CapacityRequest, context: Context) -> pb.CapacityResponse:
        return await self._ask(CAPACITY, request, pb.CapacityResponse, context)

    async def Compare(self, request: pb.CompareRequest, context: Context) -> pb.CompareResponse:
        return await self._ask(COMPARE, request, pb.CompareResponse, context)

    async def Doctor(self, request: pb.DoctorRequest, context: Context) -> pb.DoctorResponse:
        return await self._ask(DOCTOR, request, pb.DoctorResponse, context)

    async def Ask(self, request: pb.AskRequest, context: Context) -> pb.AskResponse:
        if not (name := request.WhichOneof("question")):
            raise BadInput(f"give one of {', '.join(_ASKED)}")
        return await self._ask(_ASKED[name], getattr(request, name), pb.AskResponse, context)

    async def GetTroubles(self, request: pb.GetTroublesRequest, context: Context) -> pb.GetTroublesResponse:
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "only the gateway knows of every service")

    async def GetDecision(self, request: pb.GetDecisionRequest, context: Context) -> pb.GetDecisionResponse:
        if not (record := await decision_json(self._view.follower.store, request.uid)):
            raise NotFound("berth has no record of placing a pod with this UID")
        return ParseDict({"decision": record}, pb.GetDecisionResponse())

    async def GetShadowReport(self, request: pb.GetShadowReportRequest, context: Context) -> pb.GetShadowReportResponse:
        if not isinstance(self._view, Shadow):
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "this berth does not run with --shadow")
        return ParseDict(self._view.report(), pb.GetShadowReportResponse())


async def _as_written(api: ApiClient | None, pod: Pod) -> object:
    """An extender gets the whole pod, straight from the API server, since Redis never holds it."""
    reply = await api.send("GET", pod_path(pod), seconds=5) if api else None
    return msgspec.Raw(reply.body) if reply and reply.ok else pod_json(pod)


async def run(runtime: Runtime) -> None:
    settings = runtime.settings
    async with contextlib.AsyncExitStack() as stack:
        store = await stack.enter_async_context(open_store(settings))
        view = (Shadow if settings.shadow else EngineView)(store, partial(build_engine, settings.config))
        answering = Answering(view)
        add_WorkerServiceServicer_to_server(Servicer(QuestionCalls(settings, answering.answer), view), runtime.server)
        await runtime.start()
        loops = [view.follower.run(runtime.set_ready), answering.run()]
        if not settings.shadow:
            extenders = await stack.enter_async_context(Extenders(settings.config.extenders))
            needs_api = extenders and not settings.standalone
            api = (
                await stack.enter_async_context(connect(settings.kubeconfig, settings.context, read_only=True))
                if needs_api
                else None
            )
            leasing = Leasing(
                view,
                Planner(view, runtime.identity, extenders.concerned if extenders else None),
                extenders,
                partial(_as_written, api),
            )
            loops.append(leasing.run(QueueServiceStub(runtime.channel("queue"))))
        await runtime.until_stopped(*loops)
