"""The commands that act on a running berth."""

from __future__ import annotations

from contextlib import AbstractContextManager
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import click
import msgspec

from berth.cli.options import Connection, connection_options, output_option
from berth.cli.output import show
from berth.cli.remote import as_json, calling
from berth.cli.screen import plural
from berth.cli.text import warn
from berth.client import Client
from berth.manifests.assembly import assemble
from berth.manifests.reader import Reader
from berth.manifests.references import resolve_reference, with_namespace
from berth.model.controls import ACTIONS
from berth.model.errors import BadInput
from berth.questions.answers import ShadowReport
from berth.questions.scope import Scope

_server = connection_options(required=True)
_namespace = click.option(
    "-n", "--namespace", metavar="NAME", default="", help="The namespace of names and objects that lack one."
)


def _client(flags: dict[str, Any]) -> AbstractContextManager[Client]:
    connection = Connection.from_flags(flags)
    if connection is None:
        raise click.UsageError("--server must not be empty")
    return calling(connection)


@click.command()
@click.option(
    "-f", "--filename", "files", multiple=True, required=True, type=click.Path(path_type=Path, allow_dash=True)
)
@_namespace
@_server
def apply(files: tuple[Path, ...], namespace: str, **flags: Any) -> None:
    """Give objects to a standalone berth, which then schedules the pending pods.

    \b
    berth apply -f examples/cluster.yaml
    """
    reader = Reader(Scope.of(namespace).default_namespace)
    for file in files:
        reader.read_path(file)
    assemble(reader)  # so that an error names its file
    manifests = b"[%b]" % b",".join(reader.documents)
    if namespace:
        manifests = msgspec.json.encode(with_namespace(msgspec.json.decode(manifests), namespace))
    with _client(flags) as client:
        done = client.apply(manifests.decode())
    click.echo(f"{plural(done.applied, 'object')} applied")
    warn(done.warnings)


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="KIND [NAMESPACE/]NAME... | KIND/NAME...")
@_namespace
@_server
def delete(words: tuple[str, ...], namespace: str, **flags: Any) -> None:
    """Take objects from a standalone berth. It runs no controllers, so the pods of a workload stay.

    \b
    berth delete Pod shop/web-0 shop/web-1
    berth delete deploy/web -n shop
    """
    if "/" in words[0]:
        spelt = [word.partition("/")[::2] for word in words]
    else:
        spelt = [(words[0], name) for name in words[1:]]
    if not spelt or not all(name for _, name in spelt):
        raise BadInput("expected KIND NAME..., or KIND/NAME...")
    references = [resolve_reference(kind, name, Scope.of(namespace).default_namespace) for kind, name in spelt]
    with _client(flags) as client:
        deleted = sum(
            client.delete(kind, *(key for _, key in alike)) for kind, alike in groupby(references, itemgetter(0))
        )
    click.echo(f"{deleted} of {len(references)} objects deleted")


@click.command()
@click.argument("actions", nargs=-1, type=click.Choice(ACTIONS))
@_server
def pause(actions: tuple[str, ...], **flags: Any) -> None:
    """The emergency stop. It lasts until `berth resume`, through restarts. Without arguments: say what is paused.

    \b
    berth pause evictions preemption
    """
    with _client(flags) as client:
        click.echo(f"paused: {', '.join(client.pause(*actions)) or 'nothing'}")


@click.command()
@click.argument("actions", nargs=-1, required=True, type=click.Choice(ACTIONS))
@_server
def resume(actions: tuple[str, ...], **flags: Any) -> None:
    """Undo a pause.

    \b
    berth resume evictions preemption
    """
    with _client(flags) as client:
        click.echo(f"paused: {', '.join(client.resume(*actions)) or 'nothing'}")


@click.group()
def shadow() -> None:
    """Ask a berth that runs with --shadow."""


@shadow.command()
@_server
@output_option
def report(output: str, **flags: Any) -> None:
    """Show where berth would have refused another scheduler's bind, or chosen a better node.

    \b
    berth shadow report -o json
    """
    with _client(flags) as client:
        show(msgspec.convert(as_json(client.shadow_report()) | {"warnings": []}, ShadowReport), output)
