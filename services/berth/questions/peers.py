"""What the answer to a call needs of the other services. One that fails becomes a warning."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import grpc
import msgspec
from google.protobuf.json_format import MessageToDict

from berth.manifests.reader import Reader
from berth.model.errors import Unavailable
from berth.model.limits import SETTINGS_SECONDS
from berth.questions.calls import Job
from berth.questions.requests import Request
from berth.questions.server_settings import ServerSettings, SettingsOwner, add_served, note_unknown_workloads
from berth.rpc.errors import is_broken_off
from berth.rpc.settings import Settings
from berth.rpc.transport import impatient_channel
from berth.v1.cluster_pb2 import GetWorkloadsRequest
from berth.v1.cluster_pb2_grpc import ClusterServiceStub
from berth.v1.estimator_pb2 import GetEstimatorSettingsRequest
from berth.v1.estimator_pb2_grpc import EstimatorServiceStub
from berth.v1.rebalancer_pb2 import GetRebalancerSettingsRequest
from berth.v1.rebalancer_pb2_grpc import RebalancerServiceStub


class FromPeers(NamedTuple):
    workloads_in: str | None  # a namespace; empty for all, and None if no workloads are needed
    workloads: list[str] | Unavailable  # documents
    server_settings: ServerSettings | None

    def add_to(self, reader: Reader) -> None:
        if isinstance(self.workloads, Unavailable):
            note_unknown_workloads(reader, str(self.workloads))
        else:
            add_served(reader, self.workloads)
        if self.server_settings:
            self.server_settings.add_to(reader)


async def from_peers(job: Job, request: Request) -> FromPeers:
    question, workloads_in = job.question, None
    if job.brings_objects:
        workloads_in = ""
    elif question.needs_workloads(request):
        workloads_in = question.workloads_in(request)
    workloads, server_settings = await asyncio.gather(_workloads(job.settings, workloads_in), _server_settings(job))
    return FromPeers(workloads_in, workloads, server_settings)


async def workloads_of_watcher(settings: Settings, namespace: str = "") -> list[str]:
    """Raises Unavailable."""
    async with _calling(settings, "watcher") as channel:
        parts = ClusterServiceStub(channel).GetWorkloads(GetWorkloadsRequest(namespace=namespace))
        return [part.document async for part in parts]


async def _workloads(settings: Settings, namespace: str | None) -> list[str] | Unavailable:
    if namespace is None:
        return []
    try:
        return await workloads_of_watcher(settings, namespace)
    except Unavailable as error:
        return error


async def _server_settings(job: Job) -> ServerSettings | None:
    if not job.question.settings_from:
        return None
    return job.server_settings or await _settings_of(job.settings, job.question.settings_from)


async def _settings_of(settings: Settings, owner: SettingsOwner) -> ServerSettings:
    try:
        async with _calling(settings, owner) as channel:
            response: Any
            if owner == "estimator":
                response = await EstimatorServiceStub(channel).GetEstimatorSettings(
                    GetEstimatorSettingsRequest(), timeout=SETTINGS_SECONDS
                )
            else:
                response = await RebalancerServiceStub(channel).GetRebalancerSettings(
                    GetRebalancerSettingsRequest(), timeout=SETTINGS_SECONDS
                )
    except Unavailable as error:
        return ServerSettings.unknown(owner, str(error))
    return msgspec.convert(MessageToDict(response.settings), ServerSettings)


@contextlib.asynccontextmanager
async def _calling(settings: Settings, peer: str) -> AsyncIterator[grpc.aio.Channel]:
    if peer not in settings.peers:
        raise Unavailable(f"the service that answers has no --peer {peer}=HOST:PORT")
    async with impatient_channel(settings.peers[peer], settings.peer_tls) as channel:
        try:
            yield channel
        except grpc.aio.AioRpcError as error:
            if error.code() is grpc.StatusCode.UNIMPLEMENTED:
                raise Unavailable(f"the {peer} is of an older version") from None
            if is_broken_off(error):
                raise Unavailable(f"the {peer} does not answer") from None
            raise Unavailable(f"the {peer} gave no answer: {error.details()}") from None
