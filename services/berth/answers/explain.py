"""Each pending pod, alone, against every node."""

from __future__ import annotations

import numpy as np

from berth.answers.question import Answer
from berth.answers.size import check_explanation
from berth.answers.world import World
from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.plugin import PluginFailed
from berth.engine.placement.placer import Placer
from berth.engine.placement.preemption import find_preemption
from berth.engine.state.pod_counts import PodQuery
from berth.model.decision import ExtenderResults, Preemption
from berth.model.pod import Pod
from berth.model.selectors import PodSelector


def explain(world: World) -> Answer:
    pods = [*world.pending, *(pod for each in world.input.rollouts for pod in each.new)]
    check_explanation(len(pods), len(world.cluster.nodes), in_a_call=world.question.in_a_call)
    extender_results, placer = world.extender_results(pods), world.engine.placer(world.now)
    return world.answer(pods=[_explained(world, placer, pod, extender_results.get(pod.uid)) for pod in pods])


def _explained(world: World, placer: Placer, pod: Pod, extender_results: ExtenderResults | None) -> Answer:
    waiting = placer.blocking_reason(pod, world.engine.profiles.of(pod))
    answer: Answer = {"pod": pod.key, "feasible": [], "scores": {}, "rejected": {}, "message": "", "preemption": None}
    answer |= {"waiting": waiting and {"reason": waiting.reason, "message": waiting.message}}
    answer |= {"finishedPods": finished_that_would_count(world, pod)}
    with world.cluster.what_if():
        placer.reservations.lift_own(pod)
        try:
            return answer | _evaluated(world.engine.evaluate(pod, world.now, extender_results))
        except PluginFailed as failure:
            return answer | {"message": str(failure)}


def _evaluated(evaluation: Evaluation) -> Answer:
    nodes, rejected = evaluation.cycle.nodes, dict[str, Answer]()
    for plugin, rejection in evaluation.funnel():
        for name in nodes.names_of(rejection.nodes):
            rejected.setdefault(name, {"plugin": plugin.name, "reasons": []})["reasons"].append(rejection.reason)
    rows = np.flatnonzero(evaluation.feasible)
    scores = {plugin: column[rows].tolist() for plugin, column in evaluation.scores().items()}
    feasible = nodes.names_of(evaluation.feasible)
    answer: Answer = {
        "feasible": feasible,
        "scores": {name: {plugin: column[at] for plugin, column in scores.items()} for at, name in enumerate(feasible)},
        "rejected": {name: rejected[name] for name in nodes.names if name in rejected},
    }
    if not feasible:
        answer["message"], found = evaluation.message(), find_preemption(evaluation)
        if isinstance(found, Preemption):
            answer["preemption"] = {"node": found.node, "victims": [victim.key for victim in found.victims]}
        elif found.why:
            answer["message"] += f" preemption: {found.why}"
    return answer


def finished_that_would_count(world: World, pod: Pod) -> list[str]:
    """The finished pods that the pod's rules would have seen, had it asked for that with `berth.dev/count-finished`."""
    if pod.count_finished:
        return []
    shape = pod.shape
    selectors = [term.pods for term in (*shape.anti_affinity, *shape.pod_preferences) if term.weight <= 0]
    selectors += [PodSelector(rule.selector, (pod.namespace,)) for rule in shape.spread]
    return sorted({each.pod.key for one in selectors for each in world.cluster.finished_matching(PodQuery((one,)), 0)})
