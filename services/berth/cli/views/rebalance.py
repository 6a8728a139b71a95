"""`berth rebalance`, for people."""

from __future__ import annotations

from berth.cli.screen import Screen, plural
from berth.cli.views.dispatch import view
from berth.questions.answers import RebalanceAnswer


@view.register(RebalanceAnswer)
def _rebalance(answer: RebalanceAnswer, screen: Screen) -> None:
    screen.heading(f"{plural(len(answer.evictions), 'eviction')}, {len(answer.kept)} kept", good=True)
    rows = [[eviction.pod, eviction.source, eviction.target, eviction.strategy] for eviction in answer.evictions]
    screen.table(["evict", "from", "to", "strategy"], rows)
    screen.table(["pending", "reserve"], [[held.pod, held.node] for held in answer.reservations or ()])
    screen.table(["kept", "why"], [[kept.pod, kept.why] for kept in answer.kept])
