"""`berth simulate`, for people."""

from __future__ import annotations

from berth.cli.screen import Screen, plural
from berth.cli.views.dispatch import view
from berth.cli.views.parts import show_outages, show_placements, show_unschedulable
from berth.questions.answers import SimulateAnswer


@view.register(SimulateAnswer)
def _simulate(answer: SimulateAnswer, screen: Screen) -> None:
    placed, left = answer.placements, answer.unschedulable
    screen.heading(f"{plural(len(placed), 'pod')} placed, {len(left)} unschedulable", good=not left)
    show_placements(screen, placed)
    show_unschedulable(screen, left)
    screen.table(["preempted", "by"], [[victim.pod, victim.by] for victim in answer.preempted])
    show_outages(screen, answer.outages or [])
