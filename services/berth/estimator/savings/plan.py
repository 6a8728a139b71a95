"""What planning is given, and what comes of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from berth.estimator.pools import Pool
from berth.model.pod import Pod

LEAST_SAVING = 1e-6  # for an hour; less is a rounding error


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """What a plan may do."""

    max_moves: int | None = None
    headroom: float = 0.0  # the part of its CPU and of its memory that a node must have free after it has got pods
    limits: Mapping[str, int] = field(default_factory=dict)  # the most that the cluster may have of a resource
    add_nodes: bool = True  # False: consolidation alone
    keep: Mapping[str, str] = field(default_factory=dict)  # by node: why it may not be removed. It may get pods.
    closed: frozenset[str] = frozenset()  # the nodes that may get no pod


class AddedNode(NamedTuple):
    name: str  # the plan's own, until a real node joins
    pool: Pool  # what to order, and what the node will be like
    price: float  # for an hour


class Move(NamedTuple):
    pod: Pod  # as it runs now
    source: str
    target: str  # a node that exists, or one that this step or an earlier one adds


class Step(NamedTuple):
    """Add the nodes, move the pods in order, and remove the nodes, which then have only their own pods left."""

    add: list[AddedNode]
    moves: list[Move]
    remove: list[str]
    saving: float  # for an hour; above 0


class SavingsPlan(NamedTuple):
    """Prices are for an hour. A step may rest on those before it, but never on a later one."""

    price_now: float
    price_consolidated: float  # after the best plan that adds no node
    price_planned: float
    lower_bound: float
    steps: list[Step]
    kept: dict[str, str]  # by node: why it stays
