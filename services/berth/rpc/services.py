"""The table of berth's services. Each lives in `berth.NAME.service`, which has `async def run(runtime)`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from berth.rpc.settings import Settings


class Service(NamedTuple):
    # The gRPC services of berth.v1 that the gateway sends here.
    answers: tuple[str, ...]
    # Whether it has standing work. `berth up` starts the others when they are first called.
    busy: Callable[[Settings], bool] = lambda _: True


SERVICES = {
    "watcher": Service(("ClusterService",)),
    "worker": Service(("WorkerService",)),
    "queue": Service(("QueueService",)),
    "binder": Service(("BinderService",)),
    "estimator": Service(("EstimatorService",), lambda settings: settings.node_groups is not None),
    "rebalancer": Service(("RebalancerService",), lambda settings: settings.policy is not None),
    "gateway": Service(()),
}


def module_of(name: str) -> str:
    return f"berth.{name}.service"
