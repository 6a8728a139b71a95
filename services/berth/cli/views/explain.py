"""`berth explain`, for people."""

from __future__ import annotations

from collections import defaultdict

from msgspec.structs import replace

from berth.cli.screen import Screen, few, plural
from berth.cli.views.dispatch import view
from berth.cli.views.parts import show_hints, show_leaders
from berth.questions.answers import ExplainAnswer, Explanation, ScoredNode

_PODS_EXPLAINED = 10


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
        show_leaders(screen, sorted(scored, key=lambda node: -node.total)[:3])
    by_reason: dict[tuple[str, str], list[str]] = defaultdict(list)
    for node, rejection in explanation.rejected.items():
        by_reason[rejection.plugin, ", ".join(rejection.reasons)].append(node)
    rows = [[len(nodes), plugin, reason, few(nodes, 2)] for (plugin, reason), nodes in by_reason.items()]
    screen.table(["nodes", "rejected by", "reason", "such as"], rows)
    if not explanation.rejected:
        screen.line(explanation.message)
    show_hints(screen, explanation)
