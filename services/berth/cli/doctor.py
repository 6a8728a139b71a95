"""`berth doctor`."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from pathlib import Path
from typing import Any

import click

from berth.answers.question import Answer, Question
from berth.cli.asking import answer, chosen_kubeconfig, gather, source_options
from berth.cli.options import output_option
from berth.cli.output import show
from berth.cluster.client import connect
from berth.cluster.permissions import denied
from berth.cluster.replies import ApiError
from berth.model.errors import BadInput


@click.command()
@source_options
@click.option("--lease-namespace", default="kube-system", show_default=True, help="As for `berth up`.")
@click.option("--cluster-name", default="default", show_default=True, help="As for `berth up`.")
@output_option
def doctor(output: str, lease_namespace: str, cluster_name: str, **flags: Any) -> None:
    """List what berth does not support in a cluster and a configuration, and the permissions that the kubeconfig lacks.

    \b
    berth doctor --kubeconfig ~/.kube/config --config scheduler.yaml
    berth doctor -f examples/cluster.yaml
    """
    kubeconfig, context = chosen_kubeconfig(flags), flags["context"]
    missing = asyncio.run(_missing(kubeconfig, context, lease_namespace, f"berth-{cluster_name}")) if kubeconfig else []
    try:
        reader, config, _ = gather(flags)
        found = answer("doctor", reader, config, Question())
    except BadInput as error:
        if not missing:
            raise
        found = {"findings": [], "warnings": [f"the objects were not looked at: {error}"]}
    show("doctor", found | {"findings": found["findings"] + missing}, output)


async def _missing(kubeconfig: Path, context: str, namespace: str, lease: str) -> list[Answer]:
    by_service: defaultdict[str, list[str]] = defaultdict(list)
    async with connect(kubeconfig, context) as api:
        try:
            for each in await denied(api, namespace, lease):
                by_service[each.service].append(f"{each.verb} {each.resource}")
        except ApiError as error:
            raise BadInput(str(error), api.server) from None
    return [
        {"about": "permissions", "problem": f"the {name} would be denied", "examples": x}
        for name, x in by_service.items()
    ]
