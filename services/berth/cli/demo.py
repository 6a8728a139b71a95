"""`berth demo`."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from importlib.resources import files

import click
import grpc

from berth.cli.remote import as_json
from berth.cli.screen import Screen
from berth.cli.views import VIEWS
from berth.client import Client
from berth.manifests.snapshot import read_snapshot
from berth.model.errors import BadInput
from berth.model.pod import Pod

_PATIENCE_SECONDS = 60


@click.command()
@click.option("--stay", is_flag=True, help="Keep it running afterwards, with the console.")
def demo(stay: bool) -> None:
    """Start the whole platform standalone, schedule a sample cluster through it, and show the result."""
    gateway, console, screen = _free_address(), _free_address(), Screen()
    with _platform(gateway, console) as platform, Client(gateway) as client:
        _once_up(client, platform)
        client.apply((files("berth.cli") / "demo.yaml").read_text())
        placements, waiting = _outcome(client)
        VIEWS["simulate"](screen, {"placements": placements, "unschedulable": waiting, "preempted": []})
        for each in waiting[:1]:
            click.echo(f"\n$ berth why {each['pod']}")
            VIEWS["why"](screen, as_json(client.why(each["pod"])))
        click.echo("\n$ berth estimate")
        VIEWS["estimate"](
            screen, {key: value for key, value in as_json(client.estimate()).items() if key != "scaleDown"}
        )
        if stay:
            click.echo(f"\nThe console is at http://{console}, and the gateway at {gateway}. Ctrl-C stops them.")
            with contextlib.suppress(KeyboardInterrupt):
                platform.wait()


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextlib.contextmanager
def _platform(gateway: str, console: str) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "berth", "up", "--listen", gateway, "--console", console, "--log-level", "error"]
    # BERTH_KUBECONFIG or BERTH_REDIS must not point a demo at something real.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("BERTH_")}
    with subprocess.Popen(command, env=environment) as platform:
        try:
            yield platform
        finally:
            platform.terminate()


def _once_up(client: Client, platform: subprocess.Popen[bytes]) -> None:
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while platform.poll() is None and time.monotonic() < give_up:
        with contextlib.suppress(grpc.RpcError):
            client.pause()
            return
        time.sleep(0.1)
    raise BadInput("the platform did not start")


def _outcome(client: Client) -> tuple[list[dict[str, str]], list[dict[str, str]]]:
    """Once every pod is bound or has been told why not."""
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < give_up:
        pods = [
            pod
            for part in client.snapshot()
            for pod in read_snapshot(part.document.encode()).contents()
            if isinstance(pod, Pod)
        ]
        if all(pod.node_name or pod.condition for pod in pods) and not client.assumptions().assumptions:
            waiting = [
                {"pod": pod.key, "message": pod.condition[1]} for pod in pods if pod.condition and not pod.node_name
            ]
            return [{"pod": pod.key, "node": pod.node_name} for pod in pods if pod.node_name], waiting
        time.sleep(0.1)
    raise BadInput("the pods were not scheduled in time")
