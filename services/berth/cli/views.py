"""Answers, for people. Long lists are cut, since `-o json` has everything."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import singledispatch

from msgspec.structs import replace

from berth.cli.screen import Screen, few, plural
from berth.questions.answers import (
    Answer,
    CapacityAnswer,
    DoctorAnswer,
    EstimateAnswer,
    ExplainAnswer,
    Explanation,
    Placement,
    RebalanceAnswer,
    ScoredNode,
    ShadowReport,
    SimulateAnswer,
    UnschedulablePod,
    WhyAnswer,
)

_PODS_EXPLAINED = 10
_WARNINGS_SHOWN = 20


def render(answer: Answer) -> None:
    screen, warnings = Screen(), answer.warnings or []
    view(answer, screen)
    for warning in warnings[:_WARNINGS_SHOWN]:
        screen.line(f"warning: {warning}", "yellow")
    screen.more(len(warnings) - _WARNINGS_SHOWN, "warnings")


@singledispatch
def view(answer: Answer, screen: Screen) -> None:
    """Each type of answer registers its own."""
    raise NotImplementedError(f"{type(answer).__name__} has no view")


def _leaders(screen: Screen, leaders: Sequence[ScoredNode]) -> None:
    rows = [[plugin, *(leader.scores.get(plugin, 0) for leader in leaders)] for plugin in leaders[0].scores]
    totals = ["total", *(leader.total for leader in leaders)]
    screen.table(["score", *(leader.node for leader in leaders)], [*rows, totals], 30)


def _hints(screen: Screen, answer: Explanation | WhyAnswer) -> None:
    if answer.waiting:
        screen.line(f"Waiting ({answer.waiting.reason}): {answer.waiting.message}", "yellow")
    if answer.preemption:
        screen.line(f"It would run on {answer.preemption.node} by preempting {few(answer.preemption.victims)}.")
    if answer.finished_pods:
        screen.line(
            f"Finished pods that its rules would see with berth.dev/count-finished: {few(answer.finished_pods)}"
        )


@view.register(ExplainAnswer)
def _explain(answer: ExplainAnswer, screen: Screen) -> None:
    alike: dict[str, list[Explanation]] = defaultdict(list)
    for explanation in answer.pods:
        alike[repr(replace(explanation, pod=""))].append(explanation)
    if not alike:
        screen.line("No pod is pending.")
    for explanation, *others in list(alike.values())[:_PODS_EXPLAINED]:
        _explanation(screen, explanation, len(others))
    screen.more(len(alike) - _PODS_EXPLAINED, "kinds of pod")


def _explanation(screen: Screen, explanation: Explanation, others: int) -> None:
    name = explanation.pod + (f" and {others} like it" if others else "")
    fits = len(explanation.feasible)
    screen.heading(f"{name}: fits {fits} of {plural(fits + len(explanation.rejected), 'node')}", good=bool(fits))
    if explanation.scores:
        scored = [ScoredNode(node, sum(scores.values()), scores) for node, scores in explanation.scores.items()]
        _leaders(screen, sorted(scored, key=lambda node: -node.total)[:3])
    by_reason: dict[tuple[str, str], list[str]] = defaultdict(list)
    for node, rejection in explanation.rejected.items():
        by_reason[rejection.plugin, ", ".join(rejection.reasons)].append(node)
    rows = [[len(nodes), plugin, reason, few(nodes, 2)] for (plugin, reason), nodes in by_reason.items()]
    screen.table(["nodes", "rejected by", "reason", "such as"], rows)
    if not explanation.rejected:
        screen.line(explanation.message)
    _hints(screen, explanation)


def _placements(screen: Screen, placements: Iterable[Placement]) -> None:
    by_node: dict[str, list[str]] = defaultdict(list)
    for placement in placements:
        by_node[placement.node].append(placement.pod)
    fullest = sorted(by_node, key=lambda node: (-len(by_node[node]), node))
    screen.table(["node", "pods", "such as"], [[node, len(by_node[node]), few(by_node[node])] for node in fullest])


def _unschedulable(screen: Screen, entries: Iterable[UnschedulablePod]) -> None:
    by_message: dict[str, list[UnschedulablePod]] = defaultdict(list)
    for entry in entries:
        by_message[entry.message.partition(" preemption: ")[0]].append(entry)
    for message, alike in list(by_message.items())[:8]:
        screen.line(f"{few([entry.pod for entry in alike])}: {message}", "red")
        for group, reason in list((alike[0].groups or {}).items())[:8]:
            screen.line(f"  {group}: {reason}")
    screen.more(len(by_message) - 8, "reasons")


def _outages(screen: Screen, outages: Sequence[SimulateAnswer | EstimateAnswer], *more_columns: str) -> None:
    rows = []
    for outage in sorted(outages, key=lambda outage: -len(outage.unschedulable)):
        row = [outage.lose, len(outage.placements), len(outage.unschedulable)]
        if isinstance(outage, EstimateAnswer):
            row.append(_nodes_added(outage))
        rows.append(row)
    screen.table(["losing", "placed", "unschedulable", *more_columns], rows)


def _nodes_added(answer: EstimateAnswer) -> int:
    return sum(increase.add for increase in answer.scale_up)


@view.register(SimulateAnswer)
def _simulate(answer: SimulateAnswer, screen: Screen) -> None:
    placed, left = answer.placements, answer.unschedulable
    screen.heading(f"{plural(len(placed), 'pod')} placed, {len(left)} unschedulable", good=not left)
    _placements(screen, placed)
    _unschedulable(screen, left)
    screen.table(["preempted", "by"], [[victim.pod, victim.by] for victim in answer.preempted])
    _outages(screen, answer.outages or [])


@view.register(WhyAnswer)
def _why(answer: WhyAnswer, screen: Screen) -> None:
    where = f"is on {answer.node}" if answer.node else "is pending"
    fits = answer.feasible or 0
    screen.heading(f"{answer.pod} {where}, and fits {fits} of {plural(answer.nodes, 'node')} now", good=bool(fits))
    _hints(screen, answer)
    if record := answer.recorded:
        screen.line(f"Decided at {record.time}, when {record.feasible} of {record.nodes} nodes were feasible:")
        _leaders(screen, record.leaders)
        if record.trace_id:
            screen.line(f"trace {record.trace_id}")
        for note in record.notes:
            screen.line(note, "yellow")
    elif answer.summary:
        screen.line(f"When it was bound: {answer.summary}")
    funnel = [[step.plugin, step.reason, step.rejected, step.left] for step in answer.funnel or ()]
    screen.table(["filter", "reason", "rejects", "left"], funnel)
    if answer.leaders and not record:
        _leaders(screen, answer.leaders)
    blockers = [
        [near.node, blocker.reason, blocker.detail] for near in answer.nearest or () for blocker in near.blockers
    ]
    screen.table(["nearest", "blocker", "detail"], blockers)
    for remedy in answer.remedies or ():
        screen.line(f"{remedy.change} fits {plural(remedy.fits, 'node')}", "green")
    if answer.message and (fits or not funnel):  # otherwise the funnel has said it
        screen.line(answer.message)


@view.register(CapacityAnswer)
def _capacity(answer: CapacityAnswer, screen: Screen) -> None:
    screen.heading(f"{answer.replicas} more of {answer.of} fit", good=bool(answer.replicas))
    screen.table(["node", "replicas"], [[entry.node, entry.replicas] for entry in answer.nodes])
    screen.line(f"The next is stopped by: {answer.stopped_by}")


@view.register(EstimateAnswer)
def _estimate(answer: EstimateAnswer, screen: Screen) -> None:
    nodes, left = plural(_nodes_added(answer), "node"), answer.unschedulable
    price = f" for {answer.price_per_hour:g} an hour" if answer.price_per_hour else ""
    price += f" (no plan is below {answer.lower_bound:g})" if answer.lower_bound else ""
    screen.heading(
        f"Add {nodes}{price}: {plural(len(answer.placements), 'pod')} would run, {len(left)} would not", good=not left
    )
    added = Counter({increase.group: increase.add for increase in answer.scale_up})
    new = Counter(node.group for node in answer.new_nodes)
    screen.table(["group", "add", "on their way"], [[group, added[group], new[group] - added[group]] for group in new])
    _unschedulable(screen, left)
    if answer.scale_down is not None:
        screen.heading(f"{plural(len(answer.scale_down), 'node')} can be drained", good=True)
        rows = [[drain.node, few([f"{move.pod} to {move.to}" for move in drain.moves])] for drain in answer.scale_down]
        screen.table(["drain", "moves"], rows)
    _outages(screen, answer.outages or [], "nodes to add")


@view.register(RebalanceAnswer)
def _rebalance(answer: RebalanceAnswer, screen: Screen) -> None:
    screen.heading(f"{plural(len(answer.evictions), 'eviction')}, {len(answer.kept)} kept", good=True)
    rows = [[eviction.pod, eviction.source, eviction.target, eviction.strategy] for eviction in answer.evictions]
    screen.table(["evict", "from", "to", "strategy"], rows)
    screen.table(["kept", "why"], [[kept.pod, kept.why] for kept in answer.kept])


@view.register(DoctorAnswer)
def _doctor(answer: DoctorAnswer, screen: Screen) -> None:
    findings = answer.findings
    screen.heading(plural(len(findings), "finding") if findings else "Nothing stands in berth's way", good=not findings)
    rows = [[finding.about, finding.problem, few(finding.examples)] for finding in findings]
    screen.table(["about", "finding", "such as"], rows, 40)


@view.register(ShadowReport)
def _shadow(report: ShadowReport, screen: Screen) -> None:
    refused = report.disagreements
    screen.heading(
        f"{plural(report.judged, 'bind')} evaluated, {report.infeasible} that berth would refuse", good=not refused
    )
    screen.table(["pod", "node", "berth says"], [[bind.pod, bind.node, bind.reason] for bind in refused])
    screen.line(f"{report.agreed} went to a node with berth's top score. The mean gap is {report.mean_gap:.1f} points.")
    screen.table(
        ["pod", "node", "berth's choice", "gap"], [[bind.pod, bind.node, bind.best, bind.gap] for bind in report.gaps]
    )
