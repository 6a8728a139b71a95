"""What the views of several questions show."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from berth.cli.screen import Screen, few
from berth.model.decision import without_preemption
from berth.questions.answers import (
    EstimateAnswer,
    Explanation,
    Placement,
    ScoredNode,
    SimulateAnswer,
    UnschedulablePod,
    WhyAnswer,
)

_OUTAGES_EXPLAINED = 5
_REASONS_SHOWN = 8


def show_leaders(screen: Screen, leaders: Sequence[ScoredNode]) -> None:
    rows = [[plugin, *(leader.scores.get(plugin, 0) for leader in leaders)] for plugin in leaders[0].scores]
    totals = ["total", *(leader.total for leader in leaders)]
    screen.table(["score", *(leader.node for leader in leaders)], [*rows, totals], 30)


def show_hints(screen: Screen, answer: Explanation | WhyAnswer) -> None:
    if answer.waiting:
        screen.line(f"Waiting ({answer.waiting.reason}): {answer.waiting.message}", "yellow")
    if answer.preemption:
        screen.line(f"It would run on {answer.preemption.node} by preempting {few(answer.preemption.victims)}.")
    if answer.finished_pods:
        screen.line(
            f"Finished pods that its rules would see with berth.dev/count-finished: {few(answer.finished_pods)}"
        )


def show_placements(screen: Screen, placements: Iterable[Placement]) -> None:
    by_node: dict[str, list[str]] = defaultdict(list)
    for placement in placements:
        by_node[placement.node].append(placement.pod)
    fullest = sorted(by_node, key=lambda node: (-len(by_node[node]), node))
    screen.table(["node", "pods", "such as"], [[node, len(by_node[node]), few(by_node[node])] for node in fullest])


def show_unschedulable(screen: Screen, entries: Iterable[UnschedulablePod]) -> None:
    by_message: dict[str, list[UnschedulablePod]] = defaultdict(list)
    for entry in entries:
        by_message[without_preemption(entry.message)].append(entry)
    for message, alike in list(by_message.items())[:_REASONS_SHOWN]:
        screen.line(f"{few([entry.pod for entry in alike])}: {message}", "red")
        for group, reason in list((alike[0].groups or {}).items())[:_REASONS_SHOWN]:
            screen.line(f"  {group}: {reason}")
    screen.more(len(by_message) - _REASONS_SHOWN, "reasons")


def show_outages(screen: Screen, outages: Sequence[SimulateAnswer | EstimateAnswer], *more_columns: str) -> None:
    rows = []
    for outage in sorted(outages, key=lambda outage: -len(outage.unschedulable)):
        row = [outage.lose, len(outage.placements), len(outage.unschedulable)]
        if isinstance(outage, EstimateAnswer):
            row.append(nodes_added(outage))
        rows.append(row)
    screen.table(["losing", "placed", "unschedulable", *more_columns], rows)
    troubled = [outage for outage in outages if any(entry.new for entry in outage.unschedulable)]
    for outage in troubled[:_OUTAGES_EXPLAINED]:
        screen.line(f"Losing {outage.lose}:", "bold")
        show_unschedulable(screen, (entry for entry in outage.unschedulable if entry.new))
    screen.more(len(troubled) - _OUTAGES_EXPLAINED, "outages")


def nodes_added(answer: EstimateAnswer) -> int:
    return sum(increase.add for increase in answer.scale_up)
