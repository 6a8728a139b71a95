"""`berth gangs`, for people."""

from __future__ import annotations

from berth.cli.screen import Screen, plural
from berth.cli.views.dispatch import view
from berth.questions.gangs_answer import GangsAnswer

_ROWS = 30


@view.register(GangsAnswer)
def _gangs(answer: GangsAnswer, screen: Screen) -> None:
    waiting = sum(gang.state != "Scheduled" for gang in answer.gangs)
    screen.heading(f"{plural(len(answer.gangs), 'gang')}, {waiting} not scheduled", good=not waiting)
    rows = []
    for gang in answer.gangs:
        because = "; ".join(cause.message for cause in gang.causes)
        rows.append([gang.name, gang.state, gang.min_members, gang.bound, gang.pending, because])
    screen.table(["gang", "state", "needs", "bound", "pending", "because"], rows, _ROWS)
