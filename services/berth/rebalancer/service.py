"""RebalancerService."""

from __future__ import annotations

import asyncio
import time
from functools import partial

import aiohttp
import msgspec
from google.protobuf.json_format import Parse
from msgspec.structs import replace

from berth.cluster.events import EventQueue
from berth.cluster.kubernetes import Kubernetes
from berth.cluster.opening import open_cluster
from berth.model.node import Node
from berth.model.telemetry import CPU_IN_USE, MEMORY_IN_USE
from berth.plugins.registry import build_engine
from berth.questions.calls import QuestionCalls
from berth.questions.server_settings import ServerSettings
from berth.rebalancer.collecting import collect
from berth.rebalancer.evicting import Evicting
from berth.rebalancer.history import History
from berth.rebalancer.policy import read_policy
from berth.rebalancer.priority_classes import PriorityClasses, from_api_server, from_watcher
from berth.rebalancer.prometheus import Prometheus
from berth.rebalancer.question import REBALANCE
from berth.rebalancer.sources import MetricsApis, MetricSource
from berth.rpc.errors import Context
from berth.rpc.runtime import Runtime
from berth.rpc.settings import Settings
from berth.store.engine_view import EngineView
from berth.store.follower import LogFollower
from berth.store.leadership import first_to_end, while_leading
from berth.store.opening import open_store
from berth.store.store import Actor
from berth.v1 import rebalancer_pb2 as pb
from berth.v1.rebalancer_pb2_grpc import RebalancerServiceServicer, add_RebalancerServiceServicer_to_server


class Servicer(RebalancerServiceServicer):
    def __init__(self, settings: Settings) -> None:
        self._ask, self._settings = QuestionCalls(settings).ask, settings
        self.follower: LogFollower | None = None  # while this replica follows the store

    async def Rebalance(self, request: pb.RebalanceRequest, context: Context) -> pb.RebalanceResponse:
        own = None if request.subject.isolated else await self._own_settings()
        return await self._ask(REBALANCE, request, pb.RebalanceResponse, context, own)

    async def GetRebalancerSettings(
        self, request: pb.GetRebalancerSettingsRequest, context: Context
    ) -> pb.GetRebalancerSettingsResponse:
        own = msgspec.json.encode({"settings": await self._own_settings()})
        return Parse(own, pb.GetRebalancerSettingsResponse())

    async def _own_settings(self) -> ServerSettings:
        settings = self._settings
        own = await asyncio.to_thread(ServerSettings.of_file, settings.policy)
        own = replace(own, other_schedulers=settings.other_schedulers)
        if not self.follower:
            return own
        history = History(self.follower.store, settings.balance_window_seconds)
        await history.load(time.time())
        return replace(
            own,
            balance_window_seconds=settings.balance_window_seconds,
            recent_evictions=dict(history.by_workload()),
            unbound=tuple(self.follower.replica.assumptions),
        )


async def run(runtime: Runtime) -> None:
    settings = runtime.settings
    if settings.policy:  # so that a bad file stops the start, not a later plan
        read_policy(settings.policy)
    servicer = Servicer(settings)
    add_RebalancerServiceServicer_to_server(servicer, runtime.server)
    await runtime.start()
    await runtime.set_ready(True)
    if settings.policy or settings.metrics_source or settings.evict:
        await _stand_by(runtime, servicer)
    else:
        await runtime.until_stopped()


async def _stand_by(runtime: Runtime, servicer: Servicer) -> None:
    settings, actor = runtime.settings, Actor(runtime.identity, "rebalancer")
    async with open_store(settings) as store, aiohttp.ClientSession() as session:
        view = EngineView(store, partial(build_engine, settings.config))
        servicer.follower = view.follower
        history = History(store, settings.balance_window_seconds)  # outlasts each term as leader
        async with open_cluster(runtime, lambda: view.replica.epoch) as cluster:
            events = EventQueue(cluster)
            source: MetricSource = Prometheus(settings.metrics_source, session, lambda: view.replica.of(Node))
            if settings.metrics_source == "kubernetes" and isinstance(cluster, Kubernetes):
                source = MetricsApis(cluster.api)
            classes = PriorityClasses(
                partial(from_api_server, cluster.api)
                if isinstance(cluster, Kubernetes)
                else partial(from_watcher, settings)
            )
            load_aware = any("LoadAware" in profile.weights for profile in view.engine.profiles.by_name.values())
            always, labelled = (CPU_IN_USE, MEMORY_IN_USE) if load_aware else (), None if settings.shadow else cluster

            async def lead() -> None:
                loops = [Evicting(settings, view, actor, cluster, events, history, classes).run()]
                if settings.metrics_source:
                    loops.append(collect(source, always, view.follower, actor, labelled, settings.plan_seconds))
                await first_to_end(*loops)

            await runtime.until_stopped(view.follower.run(), events.run(), while_leading(store, actor, lead))
