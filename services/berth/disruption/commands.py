"""What an execution is shown, what it asks for, and what it is told came of that."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from berth.cluster.replies import RequestOutcome
from berth.disruption.step import Group, Move
from berth.model.draining import Mark
from berth.model.node import Node
from berth.model.pod import Pod


class GroupState(NamedTuple):
    """Of a node group."""

    started: Collection[str] = ()  # the members that are ready for pods
    failure: str = ""  # why it does not grow


@dataclass(frozen=True, kw_only=True)
class Observed:
    """The cluster as the store has it, which may be a little behind."""

    epoch: str
    nodes: Mapping[str, Node]
    pods: Mapping[str, Pod]  # by UID
    assumed_on: Mapping[str, str] = field(default_factory=dict)  # by UID: the node of a pod that is being bound
    paused: Collection[str] = ()
    groups: Mapping[str, GroupState] = field(default_factory=dict)


@dataclass(frozen=True)
class Order:
    group: str
    count: int


@dataclass(frozen=True)
class ChangeMark:
    node: str
    old: Mark | None
    new: Mark | None


@dataclass(frozen=True)
class Reserve:
    """Check the moves against the cluster as it is now, and reserve the targets of those that may go at once."""

    groups: Sequence[Group]


@dataclass(frozen=True)
class Evict:
    move: Move
    dry_run: bool = False


@dataclass(frozen=True)
class Release:
    """End the reservations that were made for the sake of these pods, which stay."""

    pods: Sequence[Pod]


@dataclass(frozen=True)
class Remove:
    """Ask the provider to remove the node. To ask twice does no harm."""

    node: str


@dataclass(frozen=True)
class Withdraw:
    """Take back what a `Remove` has begun. It is refused if that is too late: the node is going."""

    node: str


NodeCommand = Order | ChangeMark | Remove | Withdraw
Command = NodeCommand | Reserve | Evict | Release


class Result(NamedTuple):
    """DEFERRED also stands for a budget that allows nothing just now."""

    outcome: RequestOutcome = RequestOutcome.DONE
    why: str = ""
    wave: Sequence[Group] = ()  # of a `Reserve`: the groups that it was made for

    @property
    def ok(self) -> bool:
        return self.outcome is RequestOutcome.DONE
