"""From a service's settings to its cluster."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Callable

from berth.cluster.client import connect
from berth.cluster.kubernetes import Kubernetes
from berth.cluster.port import ClusterPort
from berth.cluster.standalone import Standalone
from berth.rpc.runtime import Runtime


@contextlib.asynccontextmanager
async def open_cluster(runtime: Runtime, epoch: Callable[[], str]) -> AsyncIterator[ClusterPort]:
    if runtime.settings.standalone:
        yield Standalone(runtime.channel("watcher"), epoch)
        return
    async with connect(runtime.settings.kubeconfig, runtime.settings.context, read_only=runtime.settings.shadow) as api:
        yield Kubernetes(api, runtime.identity)
