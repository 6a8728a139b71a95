"""`berth doctor`."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from typing import Any

import click

from berth.cli.asking import prepare
from berth.cli.options import output_option, stacked
from berth.cli.output import show
from berth.cli.questions import request_options
from berth.cli.sources import Cluster, Sources, source_options
from berth.cluster.client import connect
from berth.cluster.permissions import denied
from berth.cluster.replies import ApiError
from berth.model.errors import BadInput
from berth.questions.answers import DoctorAnswer, Finding
from berth.questions.catalogue import DOCTOR
from berth.questions.requests import Request


@click.command(help=DOCTOR.help)
@source_options
@click.option("--lease-namespace", default="kube-system", show_default=True, help="As for `berth up`.")
@click.option("--cluster-name", default="default", show_default=True, help="As for `berth up`.")
@output_option
@stacked(*request_options(DOCTOR.request))
def doctor(output: str, lease_namespace: str, cluster_name: str, **flags: Any) -> None:
    """Not made from its entry alone, since only the command can check a kubeconfig's permissions."""
    sources = Sources.from_flags(flags)
    missing = asyncio.run(_missing(sources.cluster, lease_namespace, cluster_name)) if sources.cluster else []
    try:
        answer = DOCTOR.ask(*prepare(DOCTOR, sources, Request(**flags)))
    except BadInput as error:
        if not missing:
            raise
        answer = DoctorAnswer([], [f"the objects were not looked at: {error}"])
    answer.findings += missing
    show(answer, output)


async def _missing(cluster: Cluster, lease_namespace: str, cluster_name: str) -> list[Finding]:
    by_service: defaultdict[str, list[str]] = defaultdict(list)
    async with connect(cluster.kubeconfig, cluster.context) as api:
        try:
            for permission in await denied(api, lease_namespace, cluster_name):
                by_service[permission.service].append(f"{permission.verb} {permission.resource}")
        except ApiError as error:
            raise BadInput(str(error), api.server) from None
    return [Finding("permissions", f"the {name} would be denied", verbs) for name, verbs in by_service.items()]
