"""How many more replicas fit, and what stops the next."""

from __future__ import annotations

from collections import Counter

from msgspec.structs import replace

from berth.answers.lookup import find_sample
from berth.answers.question import Answer
from berth.answers.world import World
from berth.engine.placement.options import Options
from berth.model.decision import Placed
from berth.model.limits import MAX_COUNTED_REPLICAS


def capacity(world: World) -> Answer:
    name, sample = find_sample(world, world.question.pod)
    # Pods that wait already come first. Nobody is preempted, since that would be no spare capacity.
    options = Options(preempt=False, extender_results=world.extender_results([*world.pending, sample]))
    world.engine.plan([pod for pod in world.pending if pod.uid != sample.uid], world.now, options)
    if name in world.input.with_own_claims or any(each.ephemeral for each in sample.claims):
        world.warnings.append("each replica needs volumes of its own, which were not taken into account")
    if not all(each.ephemeral for each in sample.claims):
        world.warnings.append("the replicas are taken to share the pod's volume claims")
    copy = replace(sample.replacement(), gang=None, gates=(), claims=tuple(x for x in sample.claims if not x.ephemeral))
    extender_results = dict(options.extender_results)
    placer, homes, stopped_by = (
        world.engine.placer(world.now, Options(preempt=False, extender_results=extender_results)),
        Counter[str](),
        "",
    )
    for number in range(MAX_COUNTED_REPLICAS):
        pod = replace(copy, uid=f"replica {number}")
        if sample.uid in extender_results:
            extender_results[pod.uid] = extender_results[sample.uid]
        if not isinstance(decision := placer.place(pod), Placed):
            stopped_by = decision.message
            break
        homes[decision.node] += 1
    else:
        world.warnings.append(f"berth counts at most {MAX_COUNTED_REPLICAS:,} replicas, so more may fit")
    nodes = [{"node": node, "replicas": count} for node, count in homes.most_common()]
    return world.answer(of=name, replicas=homes.total(), stoppedBy=stopped_by or "berth counts no further", nodes=nodes)
