"""Each pending pod, alone, against every node."""

from __future__ import annotations

import numpy as np

from berth.answers.question import Answer
from berth.answers.size import check_explanation
from berth.answers.world import World
from berth.engine.census import Query
from berth.engine.judgement import Judgement
from berth.engine.placer import Placer, preemption
from berth.engine.plugin import PluginFailed
from berth.model.decision import Advice, Preemption
from berth.model.pod import Pod
from berth.model.selectors import PodSelector


def explain(world: World) -> Answer:
    pods = [*world.pending, *(pod for each in world.input.rollouts for pod in each.new)]
    check_explanation(len(pods), len(world.cluster.nodes), in_a_call=world.question.in_a_call)
    advice, placer = world.advice(pods), world.engine.placer(world.now)
    return world.answer(pods=[_explained(world, placer, pod, advice.get(pod.uid)) for pod in pods])


def _explained(world: World, placer: Placer, pod: Pod, advice: Advice | None) -> Answer:
    waiting = placer.hindrance(pod, world.engine.profiles.of(pod))
    answer: Answer = {"pod": pod.key, "feasible": [], "scores": {}, "rejected": {}, "message": "", "preemption": None}
    answer |= {"waiting": waiting and {"reason": waiting.reason, "message": waiting.message}}
    answer |= {"finishedPods": finished_that_would_count(world, pod)}
    with world.cluster.what_if():
        placer.reservations.lift_own(pod)
        try:
            return answer | _judged(world.engine.judge(pod, world.now, advice))
        except PluginFailed as failure:
            return answer | {"message": str(failure)}


def _judged(judgement: Judgement) -> Answer:
    nodes, rejected = judgement.cycle.nodes, dict[str, Answer]()
    for plugin, rejection in judgement.funnel():
        for name in nodes.names_of(rejection.nodes):
            rejected.setdefault(name, {"plugin": plugin.name, "reasons": []})["reasons"].append(rejection.reason)
    rows = np.flatnonzero(judgement.feasible)
    scores = {plugin: column[rows].tolist() for plugin, column in judgement.scores().items()}
    feasible = nodes.names_of(judgement.feasible)
    answer: Answer = {
        "feasible": feasible,
        "scores": {name: {plugin: column[at] for plugin, column in scores.items()} for at, name in enumerate(feasible)},
        "rejected": {name: rejected[name] for name in nodes.names if name in rejected},
    }
    if not feasible:
        answer["message"], room = judgement.message(), preemption(judgement)
        if isinstance(room, Preemption):
            answer["preemption"] = {"node": room.node, "victims": [each.key for each in room.victims]}
        elif room:
            answer["message"] += f" preemption: {room}"
    return answer


def finished_that_would_count(world: World, pod: Pod) -> list[str]:
    """The finished pods that the pod's rules would have seen, had it asked for that with `berth.dev/count-finished`."""
    if pod.count_finished:
        return []
    shape = pod.shape
    selectors = [term.pods for term in (*shape.anti_affinity, *shape.pod_preferences) if term.weight <= 0]
    selectors += [PodSelector(rule.selector, (pod.namespace,)) for rule in shape.spread]
    return sorted({each.pod.key for one in selectors for each in world.cluster.finished_matching(Query((one,)), 0)})
