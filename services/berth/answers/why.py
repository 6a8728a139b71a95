"""Why one pod is where it is, or is nowhere."""

from __future__ import annotations

import numpy as np

from berth.answers.explain import finished_that_would_count
from berth.answers.lookup import find_pod
from berth.answers.question import Answer
from berth.answers.remedies import remedies
from berth.answers.world import World
from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.plugin import PluginFailed
from berth.model.decision import Placed, Waiting
from berth.model.errors import NotFound, suggestion
from berth.model.pod import Pod
from berth.model.quantity import spell
from berth.model.record import SUMMARY_ANNOTATION, leaders_json

_NEAREST = 5


def why(world: World) -> Answer:
    pod, node, nodes = find_pod(world, world.question.pod), world.question.node, world.cluster.nodes
    if node and node not in nodes.rows:
        raise NotFound(f'there is no node "{node}"{suggestion(node, nodes.names)}')
    answer: Answer = {"pod": pod.key, "uid": pod.uid, "scheduler": pod.scheduler_name, "node": pod.node_name}
    answer |= {"nodes": len(nodes), "summary": pod.annotations.get(SUMMARY_ANNOTATION, "")}
    answer |= {
        "condition": pod.condition[1] if pod.condition else "",
        "finishedPods": finished_that_would_count(world, pod),
    }
    answer |= _outcome(world, pod) if pod.pending else {}
    with world.cluster.what_if():
        world.cluster.remove_pod(pod.uid)
        if pod.pending:
            world.engine.placer(world.now).reservations.lift_own(pod)
        try:
            answer |= _evaluated(world, pod.replacement(), node or pod.node_name, node)
        except PluginFailed as failure:
            answer["message"] = str(failure)
    return world.answer(**answer)


def _outcome(world: World, pod: Pod) -> Answer:
    """What the scheduler would do with the pod now, and what it waits for."""
    answer: Answer = {}
    if own := world.cluster.reservations.get(pod.uid):
        answer["waiting"] = {
            "reason": "Reserved",
            "message": f"room is reserved for it on {own.node}, for a {own.purpose}",
        }
    mates = [
        x for x in world.pending if x.gang and pod.gang and (x.namespace, x.gang.name) == (pod.namespace, pod.gang.name)
    ]
    with world.cluster.what_if():
        decisions = world.engine.plan(mates or [pod], world.now, world.options(mates or [pod]))
    decision = next(each for each in decisions if each.pod.uid == pod.uid)
    if isinstance(decision, Waiting):
        answer["waiting"] = {"reason": decision.reason, "message": decision.message}
    elif not isinstance(decision, Placed):
        answer["message"] = decision.message
    elif decision.victims:
        answer["preemption"] = {"node": decision.node, "victims": [each.key for each in decision.victims]}
    return answer


def _evaluated(world: World, pod: Pod, shown: str, only: str) -> Answer:
    extender_results = world.extender_results([pod]).get(pod.uid)
    evaluation, nodes = world.engine.evaluate(pod, world.now, extender_results), world.cluster.nodes
    left, funnel = nodes.all, []
    for plugin, rejection in evaluation.funnel():
        left = left & ~rejection.nodes
        counts = {"rejected": int(rejection.nodes.sum()), "left": int(left.sum())}
        funnel.append({"plugin": plugin.name, "reason": rejection.reason, **counts})
    answer: Answer = {
        "funnel": funnel,
        "feasible": int(evaluation.feasible.sum()),
        "leaders": [],
        "nearest": [],
        "remedies": [],
    }
    if best := evaluation.best():
        answer["leaders"] = leaders_json(evaluation.score_record(shown if evaluation.allows(shown) else best))
    if not best or (shown and not evaluation.allows(shown)):
        answer["nearest"] = _nearest(evaluation, shown if shown in nodes.rows else "")
        answer["remedies"] = remedies(world, evaluation, only, extender_results)
    return answer


def _nearest(evaluation: Evaluation, only: str) -> list[Answer]:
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
        untolerated = (
            [x.key for x in node.taints if x.effect != "PreferNoSchedule" and not cycle.pod.shape.tolerates(x)]
            if node
            else []
        )
        return ", ".join(untolerated) if "taint" in reason else ""

    rows = [cycle.nodes.rows[only]] if only else np.argsort(distance, kind="stable")[:_NEAREST].tolist()
    return [
        {
            "node": cycle.nodes.names[row],
            "blockers": [
                {"plugin": p.name, "reason": x.reason, "detail": detail(x.reason, row)}
                for p, x in blockers
                if x.nodes[row]
            ],
        }
        for row in rows
    ]
