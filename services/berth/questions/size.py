"""Refuses a question whose answer would be too large, before the memory for it is taken."""

from __future__ import annotations

from typing import Any

import msgspec

from berth.manifests.assembly import assemble
from berth.manifests.reader import Reader
from berth.model.errors import BadInput
from berth.model.groups import NodeGroup
from berth.model.limits import (
    MAX_COMING_NODES,
    MAX_EXPLAINED_PAIRS,
    MAX_EXPLAINED_PAIRS_IN_A_CALL,
    MAX_MESSAGE_BYTES,
    MAX_OUTAGE_ENTRIES_IN_A_CALL,
)
from berth.model.node import Node
from berth.questions.answers import Answer

_LEAST_BYTES_OF_AN_ENTRY = 2  # in a protobuf message: its tag, and its length or value


class AnswerTooLarge(BadInput):
    """Over gRPC, RESOURCE_EXHAUSTED."""


def check_explanation(pods: int, nodes: int, *, in_a_call: bool) -> None:
    limit = MAX_EXPLAINED_PAIRS_IN_A_CALL if in_a_call else MAX_EXPLAINED_PAIRS
    if pods * max(nodes, 1) > limit:
        instead = "call Why for one pod, or use `berth explain`" if in_a_call else "use `berth why` or `berth simulate`"
        raise AnswerTooLarge(
            f"{pods:,} pending pods on {nodes:,} nodes are too many to explain: "
            f"the limit is {limit:,} pairs of a pod and a node; {instead}"
        )


def check_outages(reader: Reader, label: str, *, with_coming_nodes: bool) -> None:
    if not label:
        return
    given = assemble(reader)
    nodes = [node for node in given.objects if isinstance(node, Node)]
    outages = len({node.labels[label] for node in nodes if label in node.labels})
    pods = sum(pod.pending for pod in given.pods) + len(given.made) + len(given.rolled_out)
    entries, what = pods, f"{pods:,} pending pods"
    if with_coming_nodes:
        ordered = sum(group.target_size for group in given.objects if isinstance(group, NodeGroup))
        if (coming := min(ordered - len(nodes), MAX_COMING_NODES)) > 0:
            entries, what = pods + coming, f"{what} and {coming:,} nodes on their way"
    if outages * entries > MAX_OUTAGE_ENTRIES_IN_A_CALL:
        raise AnswerTooLarge(
            f'{outages:,} values of "{label}", each with {what}, are too many for one call: '
            f"the limit is {MAX_OUTAGE_ENTRIES_IN_A_CALL:,} in all; use `lose` for one value, or the CLI",
            "lose_each",
        )


def check_bytes(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise AnswerTooLarge(f"the answer is above the limit of {MAX_MESSAGE_BYTES >> 20} MiB for a call; use the CLI")


def check_text(answer: Answer) -> None:
    """Its texts are shared, so it can be small here and huge as a message."""
    size, unseen = 0, list[Any]([answer])
    while unseen:
        container = unseen.pop()
        if isinstance(container, msgspec.Struct):
            container = [value for value in msgspec.structs.astuple(container) if value is not None]
        size += _LEAST_BYTES_OF_AN_ENTRY * len(container)
        for value in container.values() if isinstance(container, dict) else container:
            if isinstance(value, str):
                size += len(value)
            elif isinstance(value, dict | list | msgspec.Struct):
                unseen.append(value)
        check_bytes(size)
