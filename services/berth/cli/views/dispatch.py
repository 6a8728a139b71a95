"""The two kinds of view. Each question's module registers its own, by the type of the answer."""

from __future__ import annotations

from functools import singledispatch

from berth.cli.screen import Screen
from berth.questions.answers import Answer

SHOW_THEIR_OWN_WARNINGS: set[type] = set()  # answers whose views must keep to a size


@singledispatch
def view(answer: Answer, screen: Screen) -> None:
    """Show the answer on a terminal, without its warnings."""
    raise NotImplementedError(f"{type(answer).__name__} has no view")


@singledispatch
def markdown(answer: Answer) -> str:
    """The whole answer, warnings included. Only a question whose entry says `has_markdown` needs one."""
    raise NotImplementedError(f"{type(answer).__name__} has no Markdown view")
