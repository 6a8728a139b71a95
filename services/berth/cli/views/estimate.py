"""`berth estimate`, for people."""

from __future__ import annotations

from collections import Counter

from berth.cli.screen import Screen, few, plural
from berth.cli.views.dispatch import view
from berth.cli.views.parts import nodes_added, show_outages, show_unschedulable
from berth.questions.answers import EstimateAnswer, WithMoves


@view.register(EstimateAnswer)
def _estimate(answer: EstimateAnswer, screen: Screen) -> None:
    nodes, left = plural(nodes_added(answer), "node"), answer.unschedulable
    price = f" for {answer.price_per_hour:g} an hour" if answer.price_per_hour else ""
    price += f" (no plan is below {answer.lower_bound:g})" if answer.lower_bound else ""
    screen.heading(
        f"Add {nodes}{price}: {plural(len(answer.placements), 'pod')} would run, {len(left)} would not", good=not left
    )
    added = Counter({increase.group: increase.add for increase in answer.scale_up})
    new = Counter(node.group for node in answer.new_nodes)
    screen.table(["group", "add", "on their way"], [[group, added[group], new[group] - added[group]] for group in new])
    if answer.with_moves:
        screen.line(_instead(answer.with_moves), "green")
    show_unschedulable(screen, left)
    if answer.scale_down is not None:
        screen.heading(f"{plural(len(answer.scale_down), 'node')} can be drained", good=True)
        rows = [[drain.node, few([f"{move.pod} to {move.to}" for move in drain.moves])] for drain in answer.scale_down]
        screen.table(["drain", "moves"], rows)
    show_outages(screen, answer.outages or [], "nodes to add")


def _instead(other: WithMoves) -> str:
    added = sum(increase.add for increase in other.scale_up)
    price = f" for {other.price_per_hour:g} an hour" if other.price_per_hour else ""
    purchase = f"add only {plural(added, 'node')}{price}" if added else "add no node"
    moves = few([f"{move.pod} to {move.target}" for move in other.moves])
    return f"Or move {plural(len(other.moves), 'pod')} and {purchase}: {moves}"
