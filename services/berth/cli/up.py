"""`berth up`."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import click

from berth.cli.options import DEFAULT_ADDRESS
from berth.cli.platform_options import platform_options, setting, settings_from
from berth.cli.supervisor import supervise
from berth.cluster.credential_sources import read_before_forking
from berth.model.errors import BadInput
from berth.rpc.exposure import check_exposure
from berth.telemetry import logs


@click.command()
@setting(
    "--listen",
    "The gateway, where every gRPC service is.",
    metavar="HOST:PORT",
    default=DEFAULT_ADDRESS,
    show_default=True,
)
@setting(
    "--workers",
    "How many to run. Each follows the whole log, so one is right for a few cores.",
    type=click.IntRange(1, 64),
    default=1,
)
@setting(
    "--data-dir",
    "Standalone, without --redis: keep the objects here from run to run.",
    type=click.Path(path_type=Path, resolve_path=True),
)
@platform_options
def up(workers: int, data_dir: Path | None, **flags: Any) -> None:
    """Run every service as a child process, and restart any that dies. Without --redis, run a private Redis too.

    \b
    berth up --console 127.0.0.1:7080
    berth up --kubeconfig ~/.kube/config --shadow
    berth up --kubeconfig ~/.kube/config --node-groups groups.yaml --policy policy.yaml
    """
    settings, warnings = settings_from(flags)
    check_exposure("gateway", settings, settings.listen)
    if data_dir and (settings.redis_url or not settings.standalone):
        raise BadInput("it is for a standalone berth's private Redis", "--data-dir")
    if not settings.standalone:
        read_before_forking(settings.kubeconfig, settings.context)
    logs.configure("up", settings.log_level)
    for warning in warnings:
        logging.getLogger(__name__).warning("%s", warning)
    raise SystemExit(supervise(settings, 1 if settings.shadow else workers, data_dir))
