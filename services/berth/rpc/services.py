"""berth's services, in the order in which they are stopped. Each has `berth.NAME.service.run(runtime)`."""

from __future__ import annotations

# The gRPC service of berth.v1 that each one answers.
SERVICES = {
    "gateway": "",
    "rebalancer": "RebalancerService",
    "estimator": "EstimatorService",
    "queue": "QueueService",
    "worker": "WorkerService",
    "binder": "BinderService",
    "watcher": "ClusterService",
}
SCHEDULING = "watcher", "queue", "worker", "binder"  # no pod is bound without one of each


def module_of(name: str) -> str:
    return f"berth.{name}.service"
