"""Options that several commands have."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import click

from berth.model.errors import BadInput
from berth.model.files import read_file
from berth.model.quantity import amounts

Decorator = Callable[[Callable[..., None]], Callable[..., None]]
DEFAULT_ADDRESS = "127.0.0.1:7070"


def stacked(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, decorator: decorator(inner), reversed(decorators), command)


def output_option_with(*more_formats: str) -> Decorator:
    formats = click.Choice(["text", "json", "yaml", *more_formats])
    return click.option("-o", "--output", type=formats, default="text", help="The format.")


output_option = output_option_with()


def connection_options(*, required: bool) -> Decorator:
    default: dict[str, Any] = (
        {"default": DEFAULT_ADDRESS, "envvar": "BERTH_SERVER", "show_default": True} if required else {}
    )
    return stacked(
        click.option("--server", metavar="HOST:PORT", help="A running berth's gateway.", **default),
        click.option(
            "--token-file", type=click.Path(path_type=Path), envvar="BERTH_TOKEN_FILE", help="A token for --server."
        ),
        click.option(
            "--ca-file",
            type=click.Path(path_type=Path),
            envvar="BERTH_CA_FILE",
            help="Reach --server over TLS, trusting this.",
        ),
    )


class Connection(NamedTuple):
    server: str
    token: str
    authority: bytes | None

    @classmethod
    def from_flags(cls, flags: dict[str, Any]) -> Connection | None:
        server, token, authority = (flags.pop(name) for name in ("server", "token_file", "ca_file"))
        if not server:
            source_of = click.get_current_context().get_parameter_source
            for name in ("token_file", "ca_file"):  # in the environment, they may be meant for other commands
                if source_of(name) is click.core.ParameterSource.COMMANDLINE:
                    raise BadInput("it goes with --server", f"--{name.replace('_', '-')}")
            return None
        return cls(server, _read_token(token) if token else "", read_file(authority) if authority else None)


def _read_token(path: Path) -> str:
    token = read_file(path).decode(errors="replace").strip()
    if not (token.isascii() and token.isprintable()):  # gRPC would not send it
        raise BadInput("expected one token, on one line", "--token-file", str(path))
    return token


def default_kubeconfig() -> Path:
    """Where kubectl looks without --kubeconfig. It may be a list of files."""
    return Path(os.environ.get("KUBECONFIG") or Path.home() / ".kube/config")


def parse_limits(pairs: tuple[str, ...]) -> dict[str, str]:
    if wrong := [pair for pair in pairs if "=" not in pair]:
        raise BadInput(f'expected RESOURCE=AMOUNT, got "{wrong[0]}"', "--limit")
    limits = dict(pair.split("=", 1) for pair in pairs)
    amounts(limits)
    return limits
