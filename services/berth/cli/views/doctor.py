"""`berth doctor`, for people."""

from __future__ import annotations

from berth.cli.screen import Screen, few, plural
from berth.cli.views.dispatch import view
from berth.questions.answers import DoctorAnswer


@view.register(DoctorAnswer)
def _doctor(answer: DoctorAnswer, screen: Screen) -> None:
    findings = answer.findings
    screen.heading(plural(len(findings), "finding") if findings else "Nothing stands in berth's way", good=not findings)
    rows = [[finding.about, finding.problem, few(finding.examples)] for finding in findings]
    screen.table(["about", "finding", "such as"], rows, 40)
