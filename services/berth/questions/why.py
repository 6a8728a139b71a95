"""Why a pod is where it is, or is nowhere. For a workload, the same of the pod that most needs explaining."""

from __future__ import annotations

import msgspec

from berth.engine.framework.plugin import PluginFailed
from berth.engine.placement.options import Options
from berth.model.decision import Placed, Waiting
from berth.model.errors import BadInput, NotFound, suggestion
from berth.model.pod import Pod
from berth.model.record import SUMMARY_ANNOTATION, leaders_json
from berth.plugins.devices.reasons import CANNOT_ALLOCATE
from berth.questions import answers, queue_causes
from berth.questions.answers import Cause, FunnelStep, ScoredNode, WhyAnswer
from berth.questions.causes import SCHEDULABLE, UNSCHEDULABLE, Causes
from berth.questions.devices import device_requests
from berth.questions.explain import finished_that_would_count
from berth.questions.lookup import find
from berth.questions.nearest import nearest
from berth.questions.node_health import is_condition_taint, live_nodes, why_dead
from berth.questions.pending import group_pending
from berth.questions.remedies import Remedies
from berth.questions.remedy_changes import tolerating
from berth.questions.requests import WhyRequest
from berth.questions.why_workload import summarise
from berth.questions.workloads import WorkloadName, Workloads
from berth.questions.world import World

# The answer's `waiting` is the first cause that is none of these. Its other fields tell of them.
_NOT_WAITS = UNSCHEDULABLE, SCHEDULABLE, "NeedsPreemption", *queue_causes.REASONS


def why(world: World, request: WhyRequest) -> WhyAnswer:
    node, nodes, workloads = request.node, world.cluster.nodes, Workloads(world)
    if node and not request.pod:
        raise BadInput("--node needs a pod or a workload to ask about")
    found = find(world, workloads, request.pod, request) if request.pod else None
    if node and node not in nodes.rows:
        raise NotFound(f'there is no node "{node}"{suggestion(node, nodes.names)}')
    if found is None:
        answer = _of_all_pending(world, workloads, request)
    elif isinstance(found, Pod):
        answer = _of_pod(world, found, node, Causes(world, served=request.served, asked_about=[found]))
    else:
        answer = _of_workload(world, workloads, found, request)
    answer.warnings = world.all_warnings()
    return answer


def _without_a_pod(world: World) -> WhyAnswer:
    nodes = len(world.cluster.nodes)
    return WhyAnswer(
        pod="", uid="", scheduler="", node="", nodes=nodes, summary="", condition="", finished_pods=[], warnings=[]
    )


def _of_all_pending(world: World, workloads: Workloads, request: WhyRequest) -> WhyAnswer:
    pods = list(filter(request.scope.includes, world.pending))
    answer = _without_a_pod(world)
    answer.pending = group_pending(pods, Causes(world, served=request.served, asked_about=pods), workloads)
    return answer


def _of_workload(world: World, workloads: Workloads, workload: WorkloadName, request: WhyRequest) -> WhyAnswer:
    pods = workloads.pods_of(workload)
    pending = [pod for pod in pods if pod.pending and not pod.terminating]
    causes = Causes(world, served=request.served, asked_about=pending)
    groups = group_pending(pending, causes, workloads)
    if groups:
        chosen = next((pod for pod in pending if pod.key == groups[0].pods[0]), None)
    else:
        chosen = _most_troubled(pods, causes) or (pods[0] if pods and request.node else None)
    answer = _of_pod(world, chosen, request.node, causes) if chosen else _without_a_pod(world)
    answer.workload, answer.pending = summarise(world, workload, pods, workloads), groups
    return answer


def _most_troubled(pods: list[Pod], causes: Causes) -> Pod | None:
    """A pod that has a node and does not run well; or, if no pod is left, the latest to have failed."""
    unfinished = [pod for pod in pods if not pod.finished]
    if troubled := [pod for pod in unfinished if any(causes.of(pod))]:
        return min(troubled, key=lambda pod: pod.terminating)
    latest = None if unfinished else max(pods, key=lambda pod: (pod.created, pod.phase != "Failed"), default=None)
    return latest if latest and latest.phase == "Failed" else None


def _of_pod(world: World, pod: Pod, node: str, causes: Causes) -> WhyAnswer:
    answer = WhyAnswer(
        pod=pod.key,
        uid=pod.uid,
        scheduler=pod.scheduler_name,
        node=pod.node_name,
        nodes=len(world.cluster.nodes),
        summary=pod.annotations.get(SUMMARY_ANNOTATION, ""),
        condition=pod.condition[1] if pod.condition else "",
        finished_pods=finished_that_would_count(world, pod),
        phase="Terminating" if pod.terminating and not pod.finished else pod.phase,
        causes=list(causes.of(pod)),
        warnings=[],
    )
    if pod.pending and not pod.terminating:
        _add_decision(answer, world, pod, causes)
    if pod.pending and not answer.waiting:
        waits = (cause for cause in answer.causes or () if cause.reason not in _NOT_WAITS)
        answer.waiting = next((answers.Waiting(cause.reason, cause.message) for cause in waits), None)
    with world.cluster.what_if():
        world.cluster.remove_pod(pod.uid)
        if pod.pending:
            world.engine.placer(world.now).reservations.lift_own(pod)
        try:
            return _with_evaluation(answer, world, pod, node, causes)
        except PluginFailed as failure:
            answer.message = str(failure)
    return answer


def _add_decision(answer: WhyAnswer, world: World, pod: Pod, causes: Causes) -> None:
    """What the scheduler would do with the pod, if it were next in the queue."""
    options = Options(extender_results=causes.forecast.extender_results, victims_leave=True)
    with world.cluster.what_if():
        decisions = world.engine.plan(causes.forecast.decided_with(pod), world.now, options)
    decision = next(decision for decision in decisions if decision.pod.uid == pod.uid)
    if isinstance(decision, Waiting):
        answer.waiting = answers.Waiting(decision.reason, decision.message)
    elif not isinstance(decision, Placed):
        answer.message = decision.message
    elif decision.victims:
        answer.preemption = answers.Preemption(decision.node, [victim.key for victim in decision.victims])


def _with_evaluation(unevaluated: WhyAnswer, world: World, pod: Pod, only: str, causes: Causes) -> WhyAnswer:
    """The node `only`, or else the pod's own, leads the scores or has its blockers listed."""
    anew, shown, nodes = pod.replacement(), only or pod.node_name, world.cluster.nodes
    if pod.pending:  # its claims have been made already
        anew = msgspec.structs.replace(anew, resource_claims=pod.resource_claims)
    extender_results = causes.forecast.extender_results if pod.pending else world.extender_results([anew])
    evaluation = world.engine.evaluate(anew, world.now, extender_results.get(pod.uid))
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
        answer.nearest = nearest(evaluation, shown if shown in nodes.rows else "")
        if any(rejection.reason == CANNOT_ALLOCATE for _, rejection in evaluation.blockers()):
            answer.device_requests = device_requests(anew, world.cluster)
    if not pod.active:
        return answer  # no change would make this pod run
    if pod.pending and not best and (cause := _waits_for_a_dead_node(world, anew, causes)):
        answer.causes = [*(answer.causes or ()), cause]
    gang = causes.forecast.decided_with(pod) if pod.pending else []
    remedies = Remedies(world, anew, gang, only, extender_results)
    answer.remedies = remedies.find()
    is_reserved = any(cause.reason == "Reserved" for cause in answer.causes or ())
    if pod.pending and not is_reserved and (answer.message or answer.preemption or only or len(gang) > 1):
        answer.remedies += remedies.moves(gang, served=causes.served)
    return answer


def _waits_for_a_dead_node(world: World, pod: Pod, causes: Causes) -> Cause | None:
    """As when its volume is there, or its node selector allows no other."""
    nodes = world.cluster.nodes
    tolerant = tolerating(filter(is_condition_taint, nodes.taints)).apply(pod)
    starting = nodes.named(node.name for pool in causes.forecast.pools for node in pool.starting)
    names = nodes.names_of(world.engine.evaluate(tolerant, world.now).feasible & ~live_nodes(nodes) & ~starting)
    if not names or not (node := nodes.get(names[0])):
        return None
    others = f", and {len(names) - 1} more such node(s)" if len(names) > 1 else ""
    return Cause("DeadNode", f"it would fit {node.name}, which is {why_dead(node)}{others}")
