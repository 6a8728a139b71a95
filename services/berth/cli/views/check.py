"""`berth check`, for a terminal and for a pull request."""

from __future__ import annotations

import re
from collections.abc import Sequence

from berth.cli.screen import Screen, few, plural
from berth.cli.text import harmless
from berth.cli.views.dispatch import SHOW_THEIR_OWN_WARNINGS, markdown, view
from berth.questions.answers import CheckAnswer, GateFinding

_SHOWN = 20  # of each list. With the next limit, a comment stays within GitHub's 65,536 characters.
_LONGEST_TEXT = 600

SHOW_THEIR_OWN_WARNINGS.add(CheckAnswer)


def _headline(answer: CheckAnswer) -> str:
    if answer.verdict == "fail":
        return f"fail: {plural(len(answer.findings), 'finding')}"
    if answer.verdict == "unknown":
        return "unknown: nothing fails, but berth did not understand all of it"
    return "pass: every rollout and drain would finish, and every pod would run"


def _subject(finding: GateFinding) -> str:
    return f"{finding.object}, losing {finding.lose}" if finding.lose else finding.object


def _other_warnings(answer: CheckAnswer) -> list[str]:
    not_understood = set(answer.not_understood)
    return [warning for warning in answer.warnings if warning not in not_understood]


@view.register(CheckAnswer)
def _on_a_terminal(answer: CheckAnswer, screen: Screen) -> None:
    screen.line(_headline(answer), {"pass": "bold green", "fail": "bold red"}.get(answer.verdict, "bold yellow"))
    screen.table(["workload", "change", "pods"], [[row.object, row.change, row.pods] for row in answer.workloads])
    for finding in answer.findings[:_SHOWN]:
        screen.line(f"{_subject(finding)} ({finding.kind})", "red")
        screen.line(f"  {finding.message}")
        screen.line(f"  pods: {few(finding.pods, 5)}" if len(finding.pods) > 1 else "", "dim")
    screen.more(len(answer.findings) - _SHOWN, "findings")
    for label, texts in (("not understood", answer.not_understood), ("warning", _other_warnings(answer))):
        for text in texts[:_SHOWN]:
            screen.line(f"{label}: {text}", "yellow")
        screen.more(len(texts) - _SHOWN, "of those")


@markdown.register(CheckAnswer)
def _in_markdown(answer: CheckAnswer) -> str:
    findings = [
        f"{_code(_subject(finding))} ({finding.kind})  \n  {_code(finding.message)}" for finding in answer.findings
    ]
    workloads = [f"{_code(row.object)}: {row.change}, {plural(row.pods, 'pod')}" for row in answer.workloads]
    sections = (
        _section("Findings", findings),
        _section("Not understood", [*map(_code, answer.not_understood)]),
        _section("Workloads that change", workloads),
        _section("Warnings", [*map(_code, _other_warnings(answer))]),
    )
    return "\n\n".join([f"### berth check: {_headline(answer)}", *filter(None, sections)]) + "\n"


def _section(title: str, items: Sequence[str]) -> str:
    more = [f"and {len(items) - _SHOWN} more; `-o json` has all"] if len(items) > _SHOWN else []
    return "\n".join([f"**{title}**", "", *(f"- {item}" for item in (*items[:_SHOWN], *more))]) if items else ""


def _code(text: str) -> str:
    """Only inside a code span does a name such as `@team` or `#12` stay text: escaping it would not be enough."""
    text = " ".join(harmless(text).split())
    text = f"{text[:_LONGEST_TEXT]}..." if len(text) > _LONGEST_TEXT else text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
