"""What the commands that answer a question share: their options, their input and their output."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import replace

from berth.cli.options import Decorator, stacked
from berth.cli.output import show
from berth.cli.sources import Sources, source_options
from berth.model.errors import BadInput
from berth.questions.answers import CheckAnswer, EstimateAnswer, SimulateAnswer, StatusAnswer, WhyAnswer
from berth.questions.question import A, Question, R

if TYPE_CHECKING:
    from berth.manifests.reader import Reader
    from berth.model.config import Config

EXIT_FAILED_ON = 1

question_options: Decorator = stacked(
    source_options,
    click.option("--call-extenders", is_flag=True, help="Ask the configuration's extenders."),
    click.option(
        "--at",
        type=click.DateTime(["%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%d"]),
        metavar="TIME",
        help="Answer as of this time, not now.",
    ),
)
fail_on_option: Decorator = click.option(
    "--fail-on", type=click.Choice(["unschedulable", "new-unschedulable"]), help="Exit with 1 if there are such pods."
)
allow_unknown_option: Decorator = click.option(
    "--allow-unknown", is_flag=True, help="Exit with 0 for the verdict unknown."
)


def _leave_to_the_exit(*objects: object) -> None:
    """The process ends after its answer, and freeing a large cluster piece by piece would only delay that."""
    cycle: list[object] = [objects]
    cycle.append(cycle)
    gc.freeze()


def prepare(question: Question[R, A], sources: Sources, request: R) -> tuple[Reader, Config, R]:
    """Read the sources, and complete the request with what they know."""
    _ = request.scope  # so that a bad -n or -l is refused before a large cluster is read
    reader, config, context_namespace, server_settings = sources.gather(
        request.namespace, needs_workloads=question.needs_workloads(request), settings_from=question.settings_from
    )
    if request.call_extenders and config.extenders and sources.server and not sources.config:
        raise BadInput("a server keeps its extenders' addresses to itself: give them with --config", "--call-extenders")
    if server_settings and question.with_settings:
        request = question.with_settings(request, server_settings)
    return reader, config, replace(request, context_namespace=context_namespace, served=bool(sources.server))


def _from_the_server(question: Question[R, A], sources: Sources, request: R) -> A | None:
    """Its workers have the cluster in memory, but know nothing of what a command can bring."""
    brings_its_own = sources.files or sources.config or request.at or request.call_extenders
    if not (sources.server and question.can_be_warm) or brings_its_own:
        return None
    from berth.cli.remote import ask_server

    return ask_server(question, request, sources.server)


def _worked_out_here(question: Question[R, A], sources: Sources, request: R, say: Callable[[str], None]) -> A:
    reader, config, request = prepare(question, sources, request)
    say(f"Working on {len(reader):,} objects")
    world = question.world_for(reader, config, request)
    answer = question.answerer(world, request)
    _leave_to_the_exit(world)
    return answer


def ask(question: Question[R, A], flags: dict[str, Any]) -> None:
    output, fail_on, at = flags.pop("output"), flags.pop("fail_on", None), flags.pop("at")
    passing_verdicts = ("pass", "unknown") if flags.pop("allow_unknown", False) else ("pass",)
    sources = Sources.from_flags(flags)
    with progress("Reading") as say:
        request = question.request(at=_seconds(at), **flags)
        answer = _from_the_server(question, sources, request) or _worked_out_here(question, sources, request, say)
        if sources.server and isinstance(answer, WhyAnswer) and answer.node:
            from berth.cli.remote import add_recorded_decision

            add_recorded_decision(sources.server, answer)
        if sources.server and isinstance(answer, StatusAnswer):
            from berth.cli.remote import reported_troubles

            answer.degraded[:0] = reported_troubles(sources.server)
    show(answer, output)
    _leave_to_the_exit(answer)
    if isinstance(answer, CheckAnswer) and answer.verdict not in passing_verdicts:
        raise SystemExit(EXIT_FAILED_ON)
    if fail_on and isinstance(answer, SimulateAnswer | EstimateAnswer):
        from berth.questions.what_if import all_unschedulable

        if any(fail_on == "unschedulable" or pod.new for pod in all_unschedulable(answer)):
            raise SystemExit(EXIT_FAILED_ON)


def _seconds(moment: datetime | None) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() if moment else 0.0


@contextlib.contextmanager
def progress(first: str) -> Iterator[Callable[[str], None]]:
    """A spinner, on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console

    with Console(stderr=True).status(first) as status:
        yield status.update
