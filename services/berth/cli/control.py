"""The commands that act on a running berth."""

from __future__ import annotations

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import click
import msgspec

from berth.cli.options import Connection, connection_options, output_option
from berth.cli.output import show
from berth.cli.remote import as_json, calling
from berth.cli.text import harmless
from berth.client import Client
from berth.manifests.assembly import assemble
from berth.manifests.reader import Reader
from berth.model.controls import ACTIONS
from berth.questions.answers import ShadowReport

_server = connection_options(required=True)


def _client(flags: dict[str, Any]) -> AbstractContextManager[Client]:
    connection = Connection.from_flags(flags)
    if connection is None:
        raise click.UsageError("--server must not be empty")
    return calling(connection)


@click.command()
@click.option(
    "-f", "--filename", "files", multiple=True, required=True, type=click.Path(path_type=Path, allow_dash=True)
)
@_server
def apply(files: tuple[Path, ...], **flags: Any) -> None:
    """Give objects to a standalone berth, which then schedules the pending pods.

    \b
    berth apply -f examples/cluster.yaml
    """
    reader = Reader()
    for file in files:
        reader.read_path(file)
    assemble(reader)  # so that an error names its file
    with _client(flags) as client:
        done = client.apply((b"[%b]" % b",".join(reader.documents)).decode())
    click.echo(f"{done.applied} objects applied")
    for warning in done.warnings:
        click.echo(f"warning: {harmless(warning)}", err=True)


@click.command()
@click.argument("kind")
@click.argument("keys", nargs=-1, required=True, metavar="[NAMESPACE/]NAME...")
@_server
def delete(kind: str, keys: tuple[str, ...], **flags: Any) -> None:
    """Take objects from a standalone berth.

    \b
    berth delete Pod shop/web-0 shop/web-1
    """
    with _client(flags) as client:
        click.echo(f"{client.delete(kind, *keys)} of {len(keys)} objects deleted")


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
