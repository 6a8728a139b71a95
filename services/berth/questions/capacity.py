"""How many more replicas fit, and what stops the next."""

from __future__ import annotations

from collections import Counter

from msgspec.structs import replace

from berth.engine.placement.options import Options
from berth.model.decision import Placed
from berth.model.limits import MAX_COUNTED_REPLICAS
from berth.questions.answers import CapacityAnswer, NodeReplicas
from berth.questions.lookup import find_sample
from berth.questions.requests import CapacityRequest
from berth.questions.world import World


def capacity(world: World, request: CapacityRequest) -> CapacityAnswer:
    name, sample = find_sample(world, request.pod, request)
    # Pods that wait already come first. Nobody is preempted, since that would be no spare capacity.
    options = Options(preempt=False, extender_results=world.extender_results([*world.pending, sample]))
    world.engine.plan([pod for pod in world.pending if pod.uid != sample.uid], world.now, options)
    if name in world.input.with_own_claims or any(claim.ephemeral for claim in sample.claims):
        world.warnings.append("each replica needs volumes of its own, which were not taken into account")
    if not all(claim.ephemeral for claim in sample.claims):
        world.warnings.append("the replicas are taken to share the pod's volume claims")
    copy = replace(
        sample.replacement(), gang=None, gates=(), claims=tuple(claim for claim in sample.claims if not claim.ephemeral)
    )
    extender_results = dict(options.extender_results)
    placer = world.engine.placer(world.now, Options(preempt=False, extender_results=extender_results))
    replicas_on: Counter[str] = Counter()
    stopped_by = "berth counts no further"
    for number in range(MAX_COUNTED_REPLICAS):
        pod = replace(copy, uid=f"replica {number}")
        if sample.uid in extender_results:
            extender_results[pod.uid] = extender_results[sample.uid]
        if not isinstance(decision := placer.place(pod), Placed):
            stopped_by = decision.message
            break
        replicas_on[decision.node] += 1
    else:
        world.warnings.append(f"berth counts at most {MAX_COUNTED_REPLICAS:,} replicas, so more may fit")
    nodes = [NodeReplicas(node, count) for node, count in replicas_on.most_common()]
    return CapacityAnswer(name, replicas_on.total(), stopped_by, nodes, world.all_warnings())
