"""The `berth` command. Each subcommand's module is imported only when it is used, to keep start-up short."""

from __future__ import annotations

import gc
import importlib
import os
from typing import Any

import click

from berth.cli.text import harmless
from berth.model.errors import BadInput, suggestion

# The module of this package that has each command, and its line in `berth --help`.
COMMANDS: dict[str, tuple[str, str]] = {
    "status": ("questions", "Show capacity, pending pods and trouble, on one screen."),
    "why": ("questions", "Say why a pod is pending and what would help, or why it is where it is."),
    "check": ("questions", "Say whether a change, a drain or a node upgrade would finish."),
    "node": ("questions", "Show a node's pods and devices."),
    "queues": ("questions", "Show the queues as a tree, with their use."),
    "gangs": ("questions", "List the gangs, and why each waits."),
    "explain": ("questions", "Evaluate each pending pod against every node."),
    "simulate": ("questions", "Place the pending pods, or try a drain, an outage or a rollout."),
    "capacity": ("questions", "Say how many more replicas fit."),
    "compare": ("compare", "Place the running pods afresh under two configurations."),
    "estimate": ("questions", "Find the cheapest nodes to add, or those to drain."),
    "savings": ("questions", "Plan the way to the cheapest nodes that run the same pods."),
    "rebalance": ("questions", "Plan evictions that have a better node."),
    "catalog": ("catalog", "Make InstanceTypes from a CSV file or from the AWS CLI's output."),
    "snapshot": ("snapshot", "Save what matters for scheduling, without secrets."),
    "doctor": ("doctor", "List what berth does not support here, and missing permissions."),
    "demo": ("demo", "Start the platform, schedule a sample cluster and show the result."),
    "up": ("up", "Run every service."),
    "serve": ("serve", "Run one service."),
    "apply": ("control", "Give objects to a standalone berth."),
    "delete": ("control", "Take objects from a standalone berth."),
    "pause": ("control", "Stop binds, preemption, evictions or scaling."),
    "resume": ("control", "Undo a pause."),
    "shadow": ("control", "Report how berth evaluates another scheduler's binds."),
    "completion": ("completion", "Print the completion script for a shell."),
}

EXIT_BAD_INPUT = 2

# kubectl takes these before the command too, and aliases rely on that.
_LEADING_OPTIONS = ("-n", "--namespace", "--context", "--kubeconfig", "--server")


def _command_first(words: list[str]) -> list[str]:
    """`-n shop why web-0` becomes `why -n shop web-0`."""
    at = 0
    while at < len(words) and words[at].partition("=")[0] in _LEADING_OPTIONS:
        at += 1 if "=" in words[at] else 2
    return [words[at], *words[:at], *words[at + 1 :]] if at < len(words) else words


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"berth.cli.{COMMANDS[cmd_name][0]}"), cmd_name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, _command_first(args))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing and (hint := suggestion(args[0], COMMANDS)):
            ctx.fail(harmless(f'there is no command "{args[0]}"{hint}'))
        return super().resolve_command(ctx, args)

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
    # berth does no linear algebra, and NumPy's idle threads would spin in every process.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A worker's forks never use gRPC, which would otherwise start its threads again in each.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    gc.set_threshold(50_000, 20, 100)  # every command and service makes many objects that last, and few cycles
    berth(prog_name="berth")
