"""`berth capacity`, for people."""

from __future__ import annotations

from berth.cli.screen import Screen
from berth.cli.views.dispatch import view
from berth.questions.answers import CapacityAnswer


@view.register(CapacityAnswer)
def _capacity(answer: CapacityAnswer, screen: Screen) -> None:
    screen.heading(f"{answer.replicas} more of {answer.of} fit", good=bool(answer.replicas))
    screen.table(["node", "replicas"], [[entry.node, entry.replicas] for entry in answer.nodes])
    screen.line(f"The next is stopped by: {answer.stopped_by}")
