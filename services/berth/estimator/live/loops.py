"""Starts what the settings ask for, for as long as this replica leads."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from functools import partial

from berth.cluster.client import ApiClient
from berth.cluster.events import EventQueue
from berth.cluster.kubernetes import Kubernetes
from berth.cluster.nodes import NodeWriter
from berth.cluster.opening import open_cluster
from berth.estimator.live.drains import Drains
from berth.estimator.live.head_start import HeadStart
from berth.estimator.live.planner import Planner
from berth.estimator.live.resizer import Resizer
from berth.estimator.live.scale_down_controller import ScaleDownController
from berth.estimator.live.scale_up_controller import ScaleUpController
from berth.estimator.providers.cluster_api import ClusterApi
from berth.estimator.providers.external_grpc import ExternalGrpc
from berth.estimator.providers.provider import Provider
from berth.plugins.registry import build_engine
from berth.rpc.runtime import Runtime
from berth.rpc.settings import Settings
from berth.rpc.transport import provider_channel
from berth.store.engine_view import EngineView
from berth.store.leadership import Work, first_to_end, while_leading
from berth.store.opening import open_store
from berth.store.store import Actor


async def run_loops(runtime: Runtime) -> None:
    settings, actor = runtime.settings, Actor(runtime.identity, "estimator")
    async with contextlib.AsyncExitStack() as stack:
        store = await stack.enter_async_context(open_store(settings))
        view = EngineView(store, partial(build_engine, settings.config))
        cluster = await stack.enter_async_context(open_cluster(runtime, lambda: view.replica.epoch))
        api = cluster.api if isinstance(cluster, Kubernetes) else None
        events, planner, resizer = EventQueue(cluster), Planner(settings, api), None
        if api and settings.provider:
            provider = await stack.enter_async_context(_open_provider(settings, api))
            resizer = Resizer(
                provider,
                view.follower,
                refresh_seconds=settings.plan_seconds,
                provision_seconds=settings.provision_seconds,
            )
        loops: list[Work] = []
        scale_down = None
        if api:  # even without --scale-down, since an earlier run may have left a taint
            writer = NodeWriter(api, settings.cluster_name, runtime.identity)
            drains = Drains(settings, view, actor, cluster, writer, events, resizer)
            loops.append(drains.run)
            if settings.scale_down:
                scale_down = ScaleDownController(settings, planner, view, actor, drains, resizer)
                loops.append(scale_down.run)
        if settings.node_groups or resizer:
            on_ordered = scale_down.note_scale_up if scale_down else None
            head_start = HeadStart(planner, settings.plan_seconds) if settings.policy and settings.evict else None
            loops.append(ScaleUpController(planner, view, actor, events, resizer, on_ordered, head_start).run)
        leading = while_leading(store, actor, lambda: first_to_end(*(loop() for loop in loops)))
        await runtime.until_stopped(view.follower.run(), events.run(), leading)


@contextlib.asynccontextmanager
async def _open_provider(settings: Settings, api: ApiClient) -> AsyncIterator[Provider]:
    if settings.provider == "cluster-api":
        yield ClusterApi(api)
        return
    async with provider_channel(settings.provider_address, settings.provider_tls) as channel:
        yield ExternalGrpc(channel)
