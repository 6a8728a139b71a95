"""The pods that a ResourceQuota or a LimitRange would keep from being made. They never reach a scheduler."""

from __future__ import annotations

from collections.abc import Iterable

from berth.controllers.api_server import ApiServer
from berth.controllers.workload import Timing, Workload
from berth.questions.world import World


def refused_by_quotas(world: World, workloads: Iterable[Workload]) -> dict[str, str]:
    """Of the pods that the workloads lack, by UID: the API server's reason."""
    inventory = world.input.inventory
    if not (inventory.quotas or inventory.limits):
        return {}
    quotas, refused = ApiServer(world.engine, inventory, world.now).quotas, {}
    for workload in workloads:
        live = workload.live
        if len(live) < workload.wanted and workload.timing is Timing.WITH_THE_CHANGE:
            for pod, template in workload.new_pods(live):
                if reason := template.objection or quotas.admit(pod, template.spec):
                    refused[pod.uid] = reason
    world.warnings += quotas.warnings()
    return refused
