"""`berth snapshot`."""

from __future__ import annotations

import sys
import time
from typing import Any

import click

from berth.cli.asking import gather, source_options
from berth.cli.text import harmless
from berth.manifests.assembly import assemble, extras_to_save
from berth.manifests.snapshot import write_snapshot


@click.command()
@source_options
def snapshot(**flags: Any) -> None:
    """Print all that matters for scheduling, without secrets, commands or environment values. `-f` reads it back.

    \b
    berth snapshot --kubeconfig ~/.kube/config > snapshot.json
    """
    reader, _, _ = gather(flags)
    extras, given = extras_to_save(reader), assemble(reader)
    objects = [*given.objects, *given.pods, *given.made]
    taken_at = reader.taken_at or time.time()
    sys.stdout.buffer.write(write_snapshot(objects, taken_at, extras, reader.server_version) + b"\n")
    for warning in dict.fromkeys(
        [*given.warnings, *(f"the rollout of {rollout.name} is not saved" for rollout in given.rollouts)]
    ):
        click.echo(f"warning: {harmless(warning)}", err=True)
