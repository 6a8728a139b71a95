"""`berth snapshot`."""

from __future__ import annotations

import sys
import time
from typing import Any

import click

from berth.cli.sources import Sources, source_options
from berth.cli.text import warn
from berth.manifests.assembly import assemble
from berth.manifests.saving import extras_to_save
from berth.manifests.snapshot import write_snapshot
from berth.model.errors import BadInput
from berth.questions.scope import Scope


@click.command()
@source_options
@click.option("-n", "--namespace", metavar="NAME", default="", help="The namespace of objects from -f that lack one.")
@click.option("-A", "--all-namespaces", is_flag=True, expose_value=False, help="A snapshot always has them all.")
@click.option("-l", "--selector", default="", hidden=True)
def snapshot(namespace: str, selector: str, **flags: Any) -> None:
    """Print all that matters for scheduling, without secrets, commands or environment values. `-f` reads it back.

    \b
    berth snapshot --kubeconfig ~/.kube/config > snapshot.json
    """
    sources = Sources.from_flags(flags)
    if selector or (namespace and not sources.files):
        problem = "a snapshot has the whole cluster, since every pod counts for fit; narrow the question instead"
        raise BadInput(problem, "--selector" if selector else "--namespace")
    Scope.of(namespace)  # which checks the name
    reader = sources.gather(namespace, settings_from="estimator").reader
    extras, given = extras_to_save(reader), assemble(reader)
    objects = [*given.objects, *given.pods, *given.made]
    taken_at = reader.taken_at or time.time()
    sys.stdout.buffer.write(write_snapshot(objects, taken_at, extras, reader.server_version) + b"\n")
    rollouts = [workload.id for workload in given.inventory.workloads if workload.rolls and workload.live]
    warn([*given.warnings, *(f"the rollout of {name} is not saved" for name in rollouts)])
