"""What the process that answers a call asks of the other services. One that fails becomes a warning."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator

import grpc
import msgspec
from google.protobuf.json_format import MessageToDict

from berth.model.errors import Unavailable
from berth.questions.server_settings import ServerSettings, SettingsOwner
from berth.rpc.settings import Settings
from berth.rpc.transport import peer_channel
from berth.v1.cluster_pb2 import GetWorkloadsRequest
from berth.v1.cluster_pb2_grpc import ClusterServiceStub
from berth.v1.estimator_pb2 import GetEstimatorSettingsRequest
from berth.v1.estimator_pb2_grpc import EstimatorServiceStub
from berth.v1.rebalancer_pb2 import GetRebalancerSettingsRequest
from berth.v1.rebalancer_pb2_grpc import RebalancerServiceStub

_CONNECT_SECONDS = 5


async def workloads_of_watcher(settings: Settings) -> list[str]:
    """Raises Unavailable."""
    async with _calling(settings, "watcher") as channel:
        return [part.document async for part in ClusterServiceStub(channel).GetWorkloads(GetWorkloadsRequest())]


async def settings_of(settings: Settings, owner: SettingsOwner) -> ServerSettings:
    try:
        async with _calling(settings, owner) as channel:
            if owner == "estimator":
                told = (
                    await EstimatorServiceStub(channel).GetEstimatorSettings(GetEstimatorSettingsRequest())
                ).settings
            else:
                stub = RebalancerServiceStub(channel)
                told = (await stub.GetRebalancerSettings(GetRebalancerSettingsRequest())).settings
    except Unavailable as error:
        return ServerSettings.unknown(owner, str(error))
    return msgspec.convert(MessageToDict(told), ServerSettings)


@contextlib.asynccontextmanager
async def _calling(settings: Settings, peer: str) -> AsyncIterator[grpc.aio.Channel]:
    if peer not in settings.peers:
        raise Unavailable(f"the service that answers has no --peer {peer}=HOST:PORT")
    async with peer_channel(settings.peers[peer], settings.peer_tls) as channel:
        try:
            await asyncio.wait_for(channel.channel_ready(), _CONNECT_SECONDS)
            yield channel
        except TimeoutError:
            raise Unavailable(f"the {peer} does not answer") from None
        except grpc.aio.AioRpcError as error:
            is_older = error.code() is grpc.StatusCode.UNIMPLEMENTED
            raise Unavailable(f"the {peer} is of an older version" if is_older else error.details()) from None
