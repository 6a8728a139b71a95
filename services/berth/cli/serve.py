"""`berth serve`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from berth.cli.options import DEFAULT_ADDRESS
from berth.cli.platform_options import platform_options, setting, settings_from
from berth.model.errors import BadInput, suggestion
from berth.rpc.process import run_service
from berth.rpc.services import SERVICES


@click.command()
@click.argument("name", type=click.Choice(list(SERVICES)))
@setting("--listen", "This service's gRPC address.", metavar="HOST:PORT", default=DEFAULT_ADDRESS, show_default=True)
@setting("--peer", "Where another service is. Repeatable.", metavar="NAME=HOST:PORT", multiple=True)
@setting(
    "--peer-tls",
    "A folder with tls.crt, tls.key and ca.crt, for mutual TLS between services.",
    type=click.Path(path_type=Path),
)
@platform_options
def serve(name: str, peer: tuple[str, ...], **flags: Any) -> None:
    """Run one service, as a container does. Every flag can also be set as BERTH_NAME in the environment.

    \b
    berth serve worker --redis redis://127.0.0.1:6379 --peer queue=127.0.0.1:7071 --listen 127.0.0.1:7072
    """
    peers = dict(pair.partition("=")[::2] for pair in peer)
    for other, address in peers.items():
        if other not in SERVICES or not address:
            raise BadInput(
                f'expected a service\'s NAME=HOST:PORT, got "{other}"{suggestion(other, SERVICES)}', "--peer"
            )
    settings, warnings = settings_from(
        flags | {"peers": peers}, evaluating=name in ("worker", "estimator", "rebalancer")
    )
    if not settings.redis_url and (name != "gateway" or settings.console):
        raise BadInput("give --redis")
    raise SystemExit(run_service(name, settings, warnings=warnings if name == "worker" else ()))
