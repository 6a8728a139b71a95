"""What the commands that answer a question share: their options, their input and their output."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from berth.cli.options import Connection, Decorator, connection_options, default_kubeconfig, stacked
from berth.cli.output import show
from berth.manifests.reader import Reader
from berth.manifests.settings_files import read_config
from berth.model.config import Config
from berth.model.errors import BadInput
from berth.questions.answers import EstimateAnswer, SimulateAnswer, WhyAnswer
from berth.questions.question import A, Question, R

EXIT_FAILED_ON = 1

source_options: Decorator = stacked(
    click.option(
        "-f",
        "--filename",
        "files",
        multiple=True,
        type=click.Path(path_type=Path, allow_dash=True),
        help="Objects: a file, a folder or -. Repeatable.",
    ),
    click.option("--kubeconfig", type=click.Path(path_type=Path), help="Read the objects of this cluster."),
    click.option("--context", default="", help="A context of --kubeconfig, or else of KUBECONFIG or ~/.kube/config."),
    connection_options(required=False),
    click.option("--config", type=click.Path(path_type=Path), help="A KubeSchedulerConfiguration."),
)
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


def _leave_to_the_exit(*objects: object) -> None:
    """The process ends after its answer, and freeing a large cluster piece by piece would only delay that."""
    cycle: list[object] = [objects]
    cycle.append(cycle)
    gc.freeze()


def gather(flags: dict[str, Any]) -> tuple[Reader, Config, Connection | None]:
    """Read what `source_options` name, and take those out of the flags."""
    gc.disable()  # nearly all that is made from here on lives until the end
    kubeconfig = chosen_kubeconfig(flags)
    del flags["kubeconfig"]
    files, context, path = flags.pop("files"), flags.pop("context"), flags.pop("config")
    server, reader, config = Connection.from_flags(flags), Reader(), read_config(path)
    if kubeconfig and server:
        raise BadInput(f"give {'--context' if context else '--kubeconfig'} or --server, not both")
    if not (files or kubeconfig or server):
        raise BadInput("give the objects with -f, --kubeconfig or --server")
    if kubeconfig:
        from berth.cli.live_cluster import read_cluster

        read_cluster(reader, kubeconfig, context=context)
    elif server:
        from berth.cli.remote import read_server

        served = read_server(reader, server)
        config = config if path else served
    for file in files:
        reader.read_path(file)
    return reader, config, server


def chosen_kubeconfig(flags: dict[str, Any]) -> Path | None:
    """With --context, or with no other source under `kubectl berth` or KUBECONFIG, the cluster is kubectl's."""
    if flags["kubeconfig"]:
        return Path(flags["kubeconfig"])
    has_source = flags["files"] or flags["server"]
    like_kubectl = Path(sys.argv[0]).name.startswith("kubectl-") or os.environ.get("KUBECONFIG")
    return default_kubeconfig() if flags["context"] or (like_kubectl and not has_source) else None


def ask(question: Question[R, A], flags: dict[str, Any]) -> None:
    output, fail_on, at = flags.pop("output"), flags.pop("fail_on", None), flags.pop("at")
    with progress("Reading") as say:
        reader, config, server = gather(flags)
        say(f"Working on {len(reader):,} objects")
        answer = question.ask(reader, config, question.request(at=_seconds(at), **flags))
        if server and isinstance(answer, WhyAnswer) and answer.node:
            from berth.cli.remote import recorded_decision

            answer.recorded = recorded_decision(server, answer.uid)
    show(answer, output)
    _leave_to_the_exit(reader, answer)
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
