"""What the process that answers a call asks of the other services. One that fails becomes a warning."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from typing import Any

import grpc
import msgspec
from google.protobuf.json_format import MessageToDict

from berth.model.errors import Unavailable
from berth.model.limits import SETTINGS_SECONDS
from berth.questions.server_settings import ServerSettings, SettingsOwner
from berth.rpc.settings import Settings
from berth.rpc.transport import peer_channel
from berth.v1.cluster_pb2 import GetWorkloadsRequest
from berth.v1.cluster_pb2_grpc import ClusterServiceStub
from berth.v1.estimator_pb2 import GetEstimatorSettingsRequest
from berth.v1.estimator_pb2_grpc import EstimatorServiceStub
from berth.v1.rebalancer_pb2 import GetRebalancerSettingsRequest
from berth.v1.rebalancer_pb2_grpc import RebalancerServiceStub


async def workloads_of_watcher(settings: Settings) -> list[str]:
    """Raises Unavailable."""
    async with _calling(settings, "watcher") as channel:
        return [part.document async for part in ClusterServiceStub(channel).GetWorkloads(GetWorkloadsRequest())]


async def settings_of(settings: Settings, owner: SettingsOwner) -> ServerSettings:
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
    async with peer_channel(settings.peers[peer], settings.peer_tls) as channel:
        try:
            yield channel
        except grpc.aio.AioRpcError as error:
            if error.code() is grpc.StatusCode.UNIMPLEMENTED:
                raise Unavailable(f"the {peer} is of an older version") from None
            raise Unavailable(f"the {peer} gave no answer: {error.details()}") from None
