"""Why one pod is where it is, or is nowhere."""

from __future__ import annotations

import msgspec
import numpy as np

from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.plugin import PluginFailed
from berth.model.decision import Placed, Waiting
from berth.model.errors import NotFound, suggestion
from berth.model.pod import Pod
from berth.model.quantity import spell
from berth.model.record import SUMMARY_ANNOTATION, leaders_json
from berth.questions import answers
from berth.questions.answers import Blocker, FunnelStep, NearNode, ScoredNode, WhyAnswer
from berth.questions.explain import finished_that_would_count
from berth.questions.lookup import find_pod
from berth.questions.remedies import remedies
from berth.questions.requests import WhyRequest
from berth.questions.world import World

_NEAREST = 5


def why(world: World, request: WhyRequest) -> WhyAnswer:
    pod, node, nodes = find_pod(world, request.pod), request.node, world.cluster.nodes
    if node and node not in nodes.rows:
        raise NotFound(f'there is no node "{node}"{suggestion(node, nodes.names)}')
    answer = WhyAnswer(
        pod=pod.key,
        uid=pod.uid,
        scheduler=pod.scheduler_name,
        node=pod.node_name,
        nodes=len(nodes),
        summary=pod.annotations.get(SUMMARY_ANNOTATION, ""),
        condition=pod.condition[1] if pod.condition else "",
        finished_pods=finished_that_would_count(world, pod),
        warnings=[],
    )
    if pod.pending:
        _add_decision(answer, world, pod)
    with world.cluster.what_if():
        world.cluster.remove_pod(pod.uid)
        if pod.pending:
            world.engine.placer(world.now).reservations.lift_own(pod)
        try:
            answer = _with_evaluation(answer, world, pod.replacement(), node or pod.node_name, node)
        except PluginFailed as failure:
            answer.message = str(failure)
    answer.warnings = world.all_warnings()
    return answer


def _add_decision(answer: WhyAnswer, world: World, pod: Pod) -> None:
    """What the scheduler would do with the pod now, and what it waits for."""
    if own := world.cluster.reservations.get(pod.uid):
        answer.waiting = answers.Waiting("Reserved", f"{own.node} is reserved for it, for a {own.purpose}")
    together = _pending_gang_members(world, pod) or [pod]
    with world.cluster.what_if():
        decisions = world.engine.plan(together, world.now, world.options(together))
    decision = next(decision for decision in decisions if decision.pod.uid == pod.uid)
    if isinstance(decision, Waiting):
        answer.waiting = answers.Waiting(decision.reason, decision.message)
    elif not isinstance(decision, Placed):
        answer.message = decision.message
    elif decision.victims:
        answer.preemption = answers.Preemption(decision.node, [victim.key for victim in decision.victims])


def _pending_gang_members(world: World, pod: Pod) -> list[Pod]:
    if not pod.gang:
        return []
    gang = pod.namespace, pod.gang.name
    return [other for other in world.pending if other.gang and (other.namespace, other.gang.name) == gang]


def _with_evaluation(unevaluated: WhyAnswer, world: World, pod: Pod, shown: str, only: str) -> WhyAnswer:
    """The node `shown` leads the scores, or has its blockers listed. With `only`, remedies are for that node alone."""
    extender_results = world.extender_results([pod]).get(pod.uid)
    evaluation, nodes = world.engine.evaluate(pod, world.now, extender_results), world.cluster.nodes
    left, funnel = nodes.all, []
    for plugin, rejection in evaluation.funnel():
        left = left & ~rejection.nodes
        funnel.append(FunnelStep(plugin.name, rejection.reason, int(rejection.nodes.sum()), int(left.sum())))
    feasible = int(evaluation.feasible.sum())
    answer = msgspec.structs.replace(unevaluated, funnel=funnel, feasible=feasible, leaders=[], nearest=[], remedies=[])
    if best := evaluation.best():
        score_record = evaluation.score_record(shown if evaluation.allows(shown) else best)
        answer.leaders = [ScoredNode(**leader) for leader in leaders_json(score_record)]
    if not best or (shown and not evaluation.allows(shown)):
        answer.nearest = _nearest(evaluation, shown if shown in nodes.rows else "")
        answer.remedies = remedies(world, evaluation, only, extender_results)
    return answer


def _nearest(evaluation: Evaluation, only: str) -> list[NearNode]:
    """The nodes with the fewest blockers, and of those the ones that lack the least."""
    cycle, blockers = evaluation.cycle, evaluation.blockers()
    distance = sum((rejection.nodes for _, rejection in blockers), np.zeros(len(cycle.nodes)))
    spare = {name: np.subtract(*cycle.cluster.usage.of(name)) for name, _ in cycle.pod.demand.requests}
    for name, asked in cycle.pod.demand.requests:
        distance += np.clip(1 - spare[name] / float(asked), 0, 1) / (len(spare) + 1)

    def detail(reason: str, row: int) -> str:
        if (name := reason.removeprefix("Insufficient ")) in spare:
            free = spell(name, max(0, int(spare[name][row])))
            return f"asks for {spell(name, cycle.pod.demand.of(name))}, and {free} is free"
        node = cycle.nodes.get(cycle.nodes.names[row])
        if not node or "taint" not in reason:
            return ""
        hard = [taint for taint in node.taints if taint.effect != "PreferNoSchedule"]
        return ", ".join(taint.key for taint in hard if not cycle.pod.shape.tolerates(taint))

    def blockers_on(row: int) -> list[Blocker]:
        return [
            Blocker(plugin.name, rejection.reason, detail(rejection.reason, row))
            for plugin, rejection in blockers
            if rejection.nodes[row]
        ]

    rows = [cycle.nodes.rows[only]] if only else np.argsort(distance, kind="stable")[:_NEAREST].tolist()
    return [NearNode(cycle.nodes.names[row], blockers_on(row)) for row in rows]
