"""Answers, for people: one module for each question. Long lists are cut, since `-o json` has everything."""

from __future__ import annotations

import importlib
import pkgutil

from berth.cli.screen import Screen
from berth.cli.views.dispatch import SHOW_THEIR_OWN_WARNINGS, markdown, view
from berth.questions.answers import Answer

__all__ = ["markdown", "render", "view"]

_WARNINGS_SHOWN = 20

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")  # which registers its views


def render(answer: Answer) -> None:
    screen, warnings = Screen(), answer.warnings or []
    view(answer, screen)
    if type(answer) in SHOW_THEIR_OWN_WARNINGS:
        return
    for warning in warnings[:_WARNINGS_SHOWN]:
        screen.line(f"warning: {warning}", "yellow")
    screen.more(len(warnings) - _WARNINGS_SHOWN, "warnings")
