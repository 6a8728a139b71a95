"""`berth shadow report`, for people."""

from __future__ import annotations

from berth.cli.screen import Screen, plural
from berth.cli.views.dispatch import view
from berth.questions.answers import ShadowReport


@view.register(ShadowReport)
def _shadow(report: ShadowReport, screen: Screen) -> None:
    refused = report.disagreements
    screen.heading(
        f"{plural(report.judged, 'bind')} evaluated, {report.infeasible} that berth would refuse", good=not refused
    )
    screen.table(["pod", "node", "berth says"], [[bind.pod, bind.node, bind.reason] for bind in refused])
    screen.line(f"{report.agreed} went to a node with berth's top score. The mean gap is {report.mean_gap:.1f} points.")
    screen.table(
        ["pod", "node", "berth's choice", "gap"], [[bind.pod, bind.node, bind.best, bind.gap] for bind in report.gaps]
    )
