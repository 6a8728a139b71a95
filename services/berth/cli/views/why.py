"""`berth why`, for people."""

from __future__ import annotations

from berth.cli.screen import Screen, plural
from berth.cli.views.dispatch import view
from berth.cli.views.parts import (
    show_hints,
    show_leaders,
)
from berth.questions.answers import (
    WhyAnswer,
)


@view.register(WhyAnswer)
def _why(answer: WhyAnswer, screen: Screen) -> None:
    where = f"is on {answer.node}" if answer.node else "is pending"
    fits = answer.feasible or 0
    screen.heading(f"{answer.pod} {where}, and fits {fits} of {plural(answer.nodes, 'node')} now", good=bool(fits))
    show_hints(screen, answer)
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
    if answer.leaders and not record:
        show_leaders(screen, answer.leaders)
    blockers = [
        [near.node, blocker.reason, blocker.detail] for near in answer.nearest or () for blocker in near.blockers
    ]
    screen.table(["nearest", "blocker", "detail"], blockers)
    for remedy in answer.remedies or ():
        screen.line(f"{remedy.change} fits {plural(remedy.fits, 'node')}", "green")
    if answer.message and (fits or not funnel):  # otherwise the funnel has said it
        screen.line(answer.message)
