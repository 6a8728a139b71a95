"""How many more replicas fit, and what stops the next."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from berth.controllers.disturbance import Disturbance
from berth.controllers.scaling_up import try_replicas
from berth.controllers.template import Template
from berth.engine.placement.options import Options
from berth.manifests.assembly import sample_key
from berth.model.decision import Decision
from berth.model.limits import MAX_COUNTED_REPLICAS
from berth.model.pod import Pod
from berth.questions.answers import CapacityAnswer, NodeReplicas
from berth.questions.lookup import find_sample
from berth.questions.requests import CapacityRequest
from berth.questions.what_if import rehearse
from berth.questions.world import World


def capacity(world: World, request: CapacityRequest) -> CapacityAnswer:
    """Pods that wait already come first. Nobody is preempted, since that would be no spare capacity."""
    name, sample = find_sample(world, request.pod, request)
    template = _template_of(world, name)

    def schedule(pods: list[Pod]) -> list[Decision]:
        return world.engine.plan(pods, world.now, Options(preempt=False, extender_results=world.extender_results(pods)))

    others = [pod for pod in world.input.pods if pod.pending and pod.uid != sample.uid]
    api = rehearse(world, Disturbance(), schedule, pending=others).api
    extender_results = world.extender_results([sample])
    placer = world.engine.placer(world.now, Options(preempt=False, extender_results=extender_results))

    def place(pod: Pod) -> Decision:
        if sample.uid in extender_results:
            extender_results[pod.uid] = extender_results[sample.uid]
        return placer.place(replace(pod, gang=None, gates=()) if pod.gang or pod.gates else pod)

    replicas = ((pod, template) for pod in _replicas(world, sample, template))
    replicas_on, stopped_by = try_replicas(api, replicas, place)
    if not stopped_by:
        stopped_by = "berth counts no further"
        world.warnings.append(f"berth counts at most {MAX_COUNTED_REPLICAS:,} replicas, so more may fit")
    world.warnings += api.quotas.warnings()
    nodes = [NodeReplicas(node, count) for node, count in replicas_on.most_common()]
    return CapacityAnswer(name, replicas_on.total(), stopped_by, nodes, world.all_warnings())


def _template_of(world: World, name: str) -> Template | None:
    """None for a pod."""
    for workload in world.input.inventory.workloads:
        if sample_key(workload) == name and workload.templates:
            if len(workload.templates) > 1:
                world.warnings.append(f"{workload.id} has several templates: these are pods of the last")
            return workload.templates[-1]
    return None


def _replicas(world: World, sample: Pod, template: Template | None) -> Iterator[Pod]:
    shared = tuple(claim for claim in sample.claims if not claim.ephemeral)
    if shared:
        world.warnings.append("the replicas are taken to share the pod's volume claims")
    if template:
        return (template.pod(f"{sample.name}-more-{number}") for number in range(MAX_COUNTED_REPLICAS))
    if shared != sample.claims:
        world.warnings.append("each replica needs volumes of its own, which were not taken into account")
    copy = replace(sample.replacement(), claims=shared)
    return (replace(copy, uid=f"replica {number}") for number in range(MAX_COUNTED_REPLICAS))
