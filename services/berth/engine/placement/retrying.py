"""For plans that choose a pod's node themselves: if Reserve or Permit refuses it, the next choice is tried."""

from __future__ import annotations

from collections.abc import Callable

from berth.engine.framework.evaluation import Evaluation
from berth.engine.placement.options import Among, Choose
from berth.engine.state.nodes import Nodes
from berth.model.decision import Decision, Placed

Attempt = Callable[[Among, Choose], Decision]


def until_accepted(attempt: Attempt, nodes: Nodes, among: Among, choose: Choose, most_tries: int) -> Decision:
    """The placement, or else the first refusal."""
    chosen: list[str] = []

    def choose_and_note(evaluation: Evaluation) -> str | None:
        if node := choose(evaluation):
            chosen.append(node)
        return node

    first = decision = attempt(among, choose_and_note)
    for tries in range(1, most_tries):
        if isinstance(decision, Placed) or len(chosen) < tries:  # if no node was chosen, another try would end alike
            break
        decision = attempt({**among, "node(s) were refused by a plugin": ~nodes.named(chosen)}, choose_and_note)
    return decision if isinstance(decision, Placed) else first
