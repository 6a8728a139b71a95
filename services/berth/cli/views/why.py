"""`berth why`, for people."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from berth.cli.screen import Screen, plural
from berth.cli.views.dispatch import view
from berth.cli.views.parts import show_hints, show_leaders
from berth.cli.views.pending import by_reason, count_pods, show_pending
from berth.questions.answers import Cause, PendingPods, WhyAnswer, WorkloadSummary

_ROWS_OF_ALL, _ROWS_OF_A_WORKLOAD = 30, 6
_NOTHING_WRONG = "Schedulable"
_ENDINGS = {"Failed": "has Failed", "Succeeded": "has Succeeded", "Terminating": "is terminating"}


@view.register(WhyAnswer)
def _why(answer: WhyAnswer, screen: Screen) -> None:
    pending = answer.pending or []
    if answer.workload:
        _show_workload(screen, answer.workload, pending)
    elif not answer.pod:
        _show_all_pending(screen, pending)
    if answer.pod:
        _show_pod(screen, answer)


def _show_all_pending(screen: Screen, pending: Sequence[PendingPods]) -> None:
    if not pending:
        screen.heading("No pod is pending", good=True)
        return
    all_fit = all(group.reason == _NOTHING_WRONG for group in pending)
    screen.heading(f"{plural(count_pods(pending), 'pod')} pending: {by_reason(pending)}", good=all_fit)
    show_pending(screen, pending, _ROWS_OF_ALL)
    screen.line("`berth why OWNER` says what would help." if not all_fit else "", "dim")


def _show_workload(screen: Screen, workload: WorkloadSummary, pending: Sequence[PendingPods]) -> None:
    states = "running", "starting", "pending", "terminating", "succeeded", "failed"
    counts = ", ".join(f"{count} {state}" for state in states if (count := getattr(workload, state)))
    all_fit = all(group.reason == _NOTHING_WRONG for group in pending)
    heading = f"{workload.name}: {counts}" if counts else f"{workload.name} has no pods"
    screen.heading(heading, good=all_fit and not (workload.causes or workload.starting))
    _show_causes(screen, workload.causes)
    if len(pending) > 1:
        rows = [[len(group.pods), group.reason, group.pods[0]] for group in pending]
        screen.table(["pending", "reason", "such as"], rows, _ROWS_OF_A_WORKLOAD)


def _show_causes(screen: Screen, causes: Sequence[Cause]) -> None:
    for cause in causes:
        screen.line(f"{cause.reason}: {cause.message}", "" if cause.reason == _NOTHING_WRONG else "yellow")


def _show_pod(screen: Screen, answer: WhyAnswer) -> None:
    causes, fits = answer.causes or [], answer.feasible or 0
    if ending := _ENDINGS.get(answer.phase or ""):
        where = f" on {answer.node}" if answer.node else ""
        screen.heading(f"{answer.pod} {ending}{where}", good=answer.phase == "Succeeded")
        _show_causes(screen, causes)
        return
    where = f"is on {answer.node}" if answer.node else "is pending"
    is_well = bool(fits) and all(cause.reason == _NOTHING_WRONG for cause in causes)
    screen.heading(f"{answer.pod} {where}, and fits {fits} of {plural(answer.nodes, 'node')} now", good=is_well)
    # The funnel, the message and the hints say these in more detail.
    said_below = ("Unschedulable", "NeedsPreemption") if answer.preemption else ("Unschedulable",)
    _show_causes(screen, [cause for cause in causes if cause.reason not in said_below])
    show_hints(screen, replace(answer, waiting=None) if causes else answer)
    _show_evaluation(screen, answer)
    is_a_cause = any(cause.message == answer.message and cause.reason != "Unschedulable" for cause in causes)
    if answer.message and (fits or not answer.funnel) and not is_a_cause:  # otherwise the funnel has said it
        screen.line(answer.message)


def _show_evaluation(screen: Screen, answer: WhyAnswer) -> None:
    if record := answer.recorded:
        screen.line(f"Decided at {record.time}, when {record.feasible} of {record.nodes} nodes were feasible:")
        show_leaders(screen, record.leaders)
        if record.trace_id:
            screen.line(f"trace {record.trace_id}")
        for note in record.notes:
            screen.line(note, "yellow")
    elif answer.summary:
        screen.line(f"When it was bound: {answer.summary}")
    funnel = [[step.plugin, step.reason, step.rejected, step.left] for step in answer.funnel or ()]
    screen.table(["filter", "reason", "rejects", "left"], funnel)
    requests = [
        [asked.request, f"{asked.count or 'all'} of {asked.device_class}", asked.matching, asked.free, asked.nodes]
        for asked in answer.device_requests or ()
    ]
    screen.table(["device request", "asks for", "matching", "free", "nodes with enough"], requests)
    # Scores would only distract from a cause that holds the pod back wherever it fits.
    if answer.leaders and not record and not answer.waiting:
        show_leaders(screen, answer.leaders)
    blockers = [
        [near.node, blocker.reason, blocker.detail] for near in answer.nearest or () for blocker in near.blockers
    ]
    screen.table(["nearest", "blocker", "detail"], blockers)
    for remedy in answer.remedies or ():
        screen.line(f"{remedy.change} fits {plural(remedy.fits, 'node')}", "green")
