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

from berth.cli.remote import from_message
from berth.cli.screen import Screen
from berth.cli.views import view
from berth.client import Client
from berth.manifests.snapshot import read_snapshot
from berth.model.errors import BadInput
from berth.model.pod import Pod
from berth.questions.answers import EstimateAnswer, Placement, SimulateAnswer, UnschedulablePod, WhyAnswer

_PATIENCE_SECONDS = 60


@click.command()
@click.option("--stay", is_flag=True, help="Keep it running afterwards, with the console.")
def demo(stay: bool) -> None:
    """Start the whole platform standalone, schedule a sample cluster through it, and show the result."""
    gateway, console, screen = _free_address(), _free_address(), Screen()
    with _platform(gateway, console) as platform, Client(gateway) as client:
        _once_up(client, platform)
        client.apply((files("berth.cli") / "demo.yaml").read_text())
        outcome = _outcome(client)
        view(outcome, screen)
        for entry in outcome.unschedulable[:1]:
            click.echo(f"\n$ berth why {entry.pod}")
            view(from_message(client.why(entry.pod), WhyAnswer), screen)
        click.echo("\n$ berth estimate")
        estimate = from_message(client.estimate(), EstimateAnswer)
        estimate.scale_down = None  # it was not asked for, which a message cannot tell from an empty list
        view(estimate, screen)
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


def _outcome(client: Client) -> SimulateAnswer:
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
                UnschedulablePod(pod=pod.key, reason=pod.condition[0], message=pod.condition[1])
                for pod in pods
                if pod.condition and not pod.node_name
            ]
            placements = [Placement(pod.key, pod.node_name) for pod in pods if pod.node_name]
            return SimulateAnswer(placements=placements, unschedulable=waiting, preempted=[])
        time.sleep(0.1)
    raise BadInput("the pods were not scheduled in time")
