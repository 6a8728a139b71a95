"""The commands that answer a question, each made from its entry. They change nothing."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from types import UnionType
from typing import Any, get_origin, get_type_hints

import click

from berth.cli.asking import allow_unknown_option, ask, fail_on_option, question_options
from berth.cli.options import Decorator, output_option_with, parse_limits, stacked
from berth.estimator.question import ESTIMATE, SAVINGS
from berth.questions.catalogue import CAPACITY, CHECK, EXPLAIN, GANGS, NODE, QUEUES, SIMULATE, STATUS, WHY
from berth.questions.question import A, Question, R
from berth.questions.requests import Argument, CheckRequest, Flag, Request, WhatIfRequest
from berth.rebalancer.question import REBALANCE


def command_for(question: Question[R, A]) -> click.Command:
    def run(**flags: Any) -> None:
        ask(question, flags)

    output_option = output_option_with("markdown") if question.has_markdown else output_option_with()
    options = [question_options, output_option, *request_options(question.request)]
    if issubclass(question.request, CheckRequest):
        options.append(allow_unknown_option)
    elif issubclass(question.request, WhatIfRequest):
        options.append(fail_on_option)
    return click.command(question.name, help=inspect.cleandoc(question.help))(stacked(*options)(run))


def request_options(request: type[Request]) -> Iterator[Decorator]:
    """One for each field that is annotated with a Flag or an Argument."""
    for field, hint in get_type_hints(request, include_extras=True).items():
        for mark in getattr(hint, "__metadata__", ()):
            if isinstance(mark, Flag):
                yield _option(field, get_origin(hint.__origin__) or hint.__origin__, mark)
            elif isinstance(mark, Argument) and mark.names_an_object:
                yield click.argument(field, metavar=mark.metavar, nargs=-1, callback=_kind_and_name)
            elif isinstance(mark, Argument):
                default: dict[str, Any] = {} if mark.required else {"default": ""}
                yield click.argument(field, metavar=mark.metavar, **default)


def _option(field: str, kind: type, flag: Flag) -> Decorator:
    by_kind: dict[type, dict[str, Any]] = {
        bool: {"is_flag": True},
        str: {"default": ""},
        int: {"type": click.IntRange(0), "default": 0},
        UnionType: {"type": click.IntRange(0)},  # int | None
        float: {"type": click.FloatRange(0), "default": 0.0},
        tuple: {"multiple": True},
        dict: {"multiple": True, "callback": _resource_amounts},
    }
    name = flag.name or f"--{field.replace('_', '-')}"
    names = [flag.short, name] if flag.short else [name]
    return click.option(*names, field, help=flag.help, metavar=flag.metavar, **by_kind[kind])


def _kind_and_name(context: click.Context, _: click.Parameter, words: tuple[str, ...]) -> str:
    if (len(words) > 2 or (len(words) == 2 and "/" in words[0])) and not context.resilient_parsing:
        raise click.UsageError("ask about one pod or workload at a time, or select several with -l", context)
    return "/".join(words)


def _resource_amounts(context: click.Context, _: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    return {} if context.resilient_parsing else parse_limits(pairs)  # completion must not fail on half a word


_ENTRIES: Sequence[Question[Any, Any]]
_ENTRIES = EXPLAIN, SIMULATE, CHECK, WHY, STATUS, NODE, GANGS, QUEUES, CAPACITY, ESTIMATE, SAVINGS, REBALANCE


def __getattr__(name: str) -> click.Command:
    """Only the command that is run is made."""
    for question in _ENTRIES:
        if question.name == name:
            return command_for(question)
    raise AttributeError(name)
