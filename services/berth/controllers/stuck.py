"""The pods that are stuck when nothing moves any more, each with its reason."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from berth.controllers.api_server import ApiServer
from berth.controllers.controller import Controller
from berth.controllers.nodes import Drain
from berth.controllers.workload import Workload
from berth.model.pod import Pod

# Why a pod is stuck, besides the engine's reasons.
FAILED_CREATE = "FailedCreate"
ROLLOUT_STUCK = "RolloutStuck"
STUCK_TERMINATING = "StuckTerminating"
EVICTION_BLOCKED = "EvictionBlocked"


class Stuck(NamedTuple):
    pod: Pod
    reason: str
    message: str
    workload: Workload | None
    node: str = ""  # that it cannot leave

    @property
    def blocks_drain(self) -> bool:
        return self.reason == EVICTION_BLOCKED


def not_running(api: ApiServer) -> Iterator[Stuck]:
    for refusal in api.unschedulable.values():
        yield Stuck(refusal.pod, refusal.reason, refusal.message, api.workload_of(refusal.pod))
    for placed, obstacle in api.starting.values():
        yield Stuck(placed.pod, *obstacle, api.workload_of(placed.pod))
    for pod, _, why in api.refused.values():
        yield Stuck(pod, FAILED_CREATE, why, api.workload_of(pod))


def unmade(api: ApiServer) -> Iterator[Stuck]:
    for controller, workload in api.workloads.items():
        if not (pods := controller.unmade() or _holding_up(api, controller, workload)):
            continue
        name = f"{workload.kind} {workload.namespace}/{workload.name}"
        progress = controller.progress()
        why = f"the rollout of {name} is stuck, with {progress}" if progress else f"{name} makes pods in order"
        if awaited := next(iter(controller.unavailable.values()), None):
            why += f": it waits for {awaited.key} to be ready"
        yield from (Stuck(pod, ROLLOUT_STUCK, why, workload) for pod in pods)


def _holding_up(api: ApiServer, controller: Controller, workload: Workload) -> list[Pod]:
    """The pods that have a node and are not ready, if for their sake old or surplus pods stay."""
    if not (workload.changed and controller.has_pods_to_delete()):
        return []
    return [pod for pod in controller.unavailable.values() if api.node_of(pod)]


def not_evicted(api: ApiServer, drain: Drain) -> Iterator[Stuck]:
    for pod, node in drain.blocked():
        yield Stuck(pod, EVICTION_BLOCKED, api.eviction_objection(pod), api.workload_of(pod), node)


def never_ending(api: ApiServer, drained: Collection[str]) -> Iterator[Stuck]:
    """The rehearsal went on without them, but a drain and some controllers would not."""
    for pod, node in api.never_ending.values():
        workload = api.workload_of(pod)
        why = f"its node {node} is not ready, so it stays Terminating"
        if node in drained:
            yield Stuck(pod, EVICTION_BLOCKED, why, workload, node)
        elif workload and workload.waits_for_deleted_pods() and node in api.cluster.nodes.rows:
            yield Stuck(pod, STUCK_TERMINATING, why, workload)
