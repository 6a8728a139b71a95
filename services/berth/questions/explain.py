"""Each pending pod, alone, against every node."""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.plugin import PluginFailed
from berth.engine.placement.placer import Placer
from berth.engine.placement.preemption import find_preemption
from berth.engine.state.pod_counts import PodQuery
from berth.model.decision import ExtenderResults, Preemption
from berth.model.pod import Pod
from berth.model.selectors import PodSelector
from berth.questions import answers
from berth.questions.answers import ExplainAnswer, Explanation, Rejection
from berth.questions.requests import ExplainRequest
from berth.questions.size import check_explanation
from berth.questions.world import World


def explain(world: World, request: ExplainRequest) -> ExplainAnswer:
    pods = [*world.pending, *world.input.rolled_out]
    pods = list(filter(world.scope.includes, pods))
    check_explanation(len(pods), len(world.cluster.nodes), in_a_call=request.in_a_call)
    extender_results, placer = world.extender_results(pods), world.engine.placer(world.now)
    explanations = [_explained(world, placer, pod, extender_results.get(pod.uid)) for pod in pods]
    return ExplainAnswer(explanations, world.all_warnings())


def _explained(world: World, placer: Placer, pod: Pod, extender_results: ExtenderResults | None) -> Explanation:
    waiting = placer.blocking_reason(pod, world.engine.profiles.of(pod))
    unevaluated = Explanation(
        pod=pod.key,
        feasible=[],
        scores={},
        rejected={},
        message="",
        preemption=None,
        waiting=answers.Waiting(waiting.reason, waiting.message) if waiting else None,
        finished_pods=finished_that_would_count(world, pod),
    )
    with world.cluster.what_if():
        placer.reservations.lift_own(pod)
        try:
            return _with_evaluation(unevaluated, world.engine.evaluate(pod, world.now, extender_results))
        except PluginFailed as failure:
            nodes = world.cluster.nodes.names if failure.is_the_pods_fault else ()
            rejected = dict.fromkeys(nodes, Rejection(failure.plugin, [str(failure.__cause__)]))
            return replace(unevaluated, message=str(failure), rejected=rejected)


def _with_evaluation(unevaluated: Explanation, evaluation: Evaluation) -> Explanation:
    nodes, rejected = evaluation.cycle.nodes, dict[str, Rejection]()
    for plugin, rejection in evaluation.funnel():
        for name in nodes.names_of(rejection.nodes):
            rejected.setdefault(name, Rejection(plugin.name, [])).reasons.append(rejection.reason)
    rows = np.flatnonzero(evaluation.feasible)
    scores = {plugin: column[rows].tolist() for plugin, column in evaluation.scores().items()}
    feasible = nodes.names_of(evaluation.feasible)
    explanation = replace(
        unevaluated,
        feasible=feasible,
        scores={name: {plugin: column[at] for plugin, column in scores.items()} for at, name in enumerate(feasible)},
        rejected={name: rejected[name] for name in nodes.names if name in rejected},
    )
    if not feasible:
        explanation.message = evaluation.message()
        found = find_preemption(evaluation)
        if isinstance(found, Preemption):
            explanation.preemption = answers.Preemption(found.node, [victim.key for victim in found.victims])
        elif found.why:
            explanation.message += f" preemption: {found.why}"
    return explanation


def finished_that_would_count(world: World, pod: Pod) -> list[str]:
    """The finished pods that the pod's rules would have seen, had it asked for that with `berth.dev/count-finished`."""
    if pod.count_finished:
        return []
    shape = pod.shape
    selectors = [term.pods for term in (*shape.anti_affinity, *shape.pod_preferences) if term.weight <= 0]
    selectors += [PodSelector(rule.selector, (pod.namespace,)) for rule in shape.spread]
    finished = (world.cluster.finished_matching(PodQuery((selector,)), 0) for selector in selectors)
    pods = (resident.pod for matching in finished for resident in matching)
    # A worker's engine also remembers those that have been deleted.
    return sorted({pod.key for pod in pods if (there := world.pods.get(pod.key)) and there.uid == pod.uid})
