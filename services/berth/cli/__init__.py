"""The `berth` command. Each subcommand's module is imported only when it is used, to keep start-up short."""

from __future__ import annotations

import importlib
from typing import Any

import click

from berth.cli.text import harmless
from berth.model.errors import BadInput

# Each name's click command, as "module:attribute", and its line in `berth --help`.
COMMANDS: dict[str, tuple[str, str]] = {
    "explain": ("berth.cli.explain:explain", "Judge each pending pod against every node."),
    "simulate": ("berth.cli.simulate:simulate", "Place the pending pods, or try a drain, an outage or a rollout."),
}

EXIT_BAD_INPUT = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, attribute = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(importlib.import_module(module), attribute)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BadInput as error:
            click.echo(f"berth: {harmless(str(error))}", err=True)
            ctx.exit(EXIT_BAD_INPUT)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="berth")
def berth() -> None:
    """A Kubernetes scheduler, autoscaler estimator and rebalancer on one engine."""


def main() -> None:
    berth(prog_name="berth")
