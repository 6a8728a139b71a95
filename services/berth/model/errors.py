"""The errors that reach a user."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class BadInput(ValueError):
    """Input that berth cannot use. Each layer that it passes through adds where it was: file, object, field."""

    reason = ""  # a word for programs, where the status code does not tell the fault from others

    def __init__(self, problem: str, *where: str) -> None:
        super().__init__(": ".join([*where, problem]))
        self.problem = problem
        self.where = where

    def within(self, *outer: str) -> BadInput:
        return BadInput(self.problem, *outer, *self.where)


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """`; did you mean "x"?` for the known word nearest to this one, or nothing if none is near."""
    by_lowercase = {word.lower(): word for word in known}
    for least in (max(cutoff, 0.9), cutoff):  # a high cutoff rules out most words cheaply, and a typo passes it
        if near := difflib.get_close_matches(word.lower(), by_lowercase, n=1, cutoff=least):
            return f'; did you mean "{by_lowercase[near[0]]}"?'
    return ""


class NotFound(BadInput):
    """The input names something that does not exist."""


class NoPolicy(BadInput):
    """There is nothing to rebalance by."""

    reason = "NoPolicy"


class Unavailable(Exception):
    """It cannot be done now, but may work later."""


def status_of(error: BadInput | Unavailable) -> str:
    """The name of the gRPC status code."""
    if isinstance(error, Unavailable):
        return "UNAVAILABLE"
    return "NOT_FOUND" if isinstance(error, NotFound) else "INVALID_ARGUMENT"
