"""The commands that answer a question. They change nothing."""

from __future__ import annotations

from typing import Any

import click

from berth.answers.question import Answer
from berth.cli.asking import ask, question_options, what_if_options
from berth.cli.options import Connection, parse_limits


@click.command()
@question_options
def explain(**flags: Any) -> None:
    """Judge each pending pod, alone, against every node.

    \b
    berth explain -f examples/cluster.yaml
    berth explain --kubeconfig ~/.kube/config -f new-deployment.yaml -o json
    """
    ask("explain", flags)


@click.command()
@question_options
@what_if_options
def simulate(**flags: Any) -> None:
    """Place the pending pods in queue order, each seeing those before it.

    \b
    berth simulate -f examples/cluster.yaml
    berth simulate -f snapshot.json --drain node-7 --fail-on new-unschedulable
    berth simulate -f snapshot.json --lose-each topology.kubernetes.io/zone
    """
    ask("simulate", flags)


@click.command()
@click.argument("pod")
@click.option("--node", default="", help="Say what keeps the pod off this node, or how it scores there.")
@question_options
def why(**flags: Any) -> None:
    """Say why a pod (NAMESPACE/NAME) is pending and what would help, or why it is where it is.

    \b
    berth why shop/report -f examples/cluster.yaml
    berth why shop/web-0 --server 127.0.0.1:7070
    kubectl berth why shop/web-0 --node node-7
    """
    ask("why", flags, _add_record)


def _add_record(answer: Answer, server: Connection) -> None:
    from berth.cli.remote import recorded_decision

    if answer["node"] and (record := recorded_decision(server, answer["uid"])):
        answer["recorded"] = record


@click.command()
@click.argument("pod", default="", metavar="[KIND/NAMESPACE/NAME | NAMESPACE/POD]")
@question_options
def capacity(**flags: Any) -> None:
    """Say how many more replicas of a workload or pod fit, and what stops the next.

    \b
    berth capacity deployment/shop/web -f examples/cluster.yaml
    """
    ask("capacity", flags)


@click.command()
@question_options
@what_if_options
@click.option("--scale-down", is_flag=True, help="Also list the nodes that can be drained.")
@click.option(
    "--limit", "limits", multiple=True, metavar="RESOURCE=AMOUNT", help="The most that the whole cluster may have."
)
@click.option("--prefer-priority", is_flag=True, help="Use groups of higher spec.priority first, whatever they cost.")
@click.option(
    "--solver-seconds",
    type=click.FloatRange(0),
    default=0.0,
    help="The time budget; by default it grows with the backlog.",
)
def estimate(**flags: Any) -> None:
    """Find the cheapest nodes to add so that the pending pods run.

    \b
    berth estimate -f examples/cluster.yaml
    berth estimate --kubeconfig ~/.kube/config --scale-down --limit cpu=2000
    """
    ask("estimate", flags | {"limits": parse_limits(flags["limits"])})


@click.command()
@question_options
def rebalance(**flags: Any) -> None:
    """Plan the evictions that the DeschedulerPolicy among the objects asks for, each with a better home.

    \b
    berth rebalance -f examples/cluster.yaml -f examples/policy.yaml
    """
    ask("rebalance", flags)
