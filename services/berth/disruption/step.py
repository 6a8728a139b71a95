"""What is to be carried out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from berth.model.pod import Pod


class Move(NamedTuple):
    pod: Pod
    source: str
    target: str  # empty if no node is to be reserved for its replacement


Group = Sequence[Move]  # they go together or not at all, as a gang does


@dataclass(frozen=True, kw_only=True)
class Step:
    """Add nodes, move pods, and remove nodes. The rebalancer's steps only move."""

    strategy: str  # who wants it, for events, spans and metrics
    add: Mapping[str, str] = field(default_factory=dict)  # by the name that the moves have for a new node: its group
    groups: Sequence[Group] = ()
    remove: Sequence[str] = ()

    @property
    def moves(self) -> list[Move]:
        return [move for group in self.groups for move in group]


@dataclass(frozen=True, kw_only=True)
class Timeouts:
    """In seconds."""

    provision: float = 900.0  # for the new nodes to be ready
    drain: float = 600.0  # for each wave of evictions: for its budgets, and then for its replacements
    settle: float = 5.0  # between the taint and the removal, for binds that other schedulers have under way
    removal: float = 600.0  # for the provider to remove a node
    handover: float = 1800.0  # without a provider: for another autoscaler to remove an empty node
    retry: float = 2.0  # before a request is made again


def workload_of(pod: Pod) -> str:
    """Such as `Deployment default/web`."""
    kind, name = pod.workload
    return f"{kind} {pod.namespace}/{name}"
