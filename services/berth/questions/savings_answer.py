"""What `savings` answers."""

from __future__ import annotations

from msgspec import Struct

from berth.questions.answers import PlannedMove

HOURS_IN_A_MONTH = 730


class HourlyPrices(Struct, rename="camel", kw_only=True):
    now: float
    consolidated: float  # after the best plan that adds no node
    planned: float  # after all the steps
    lower_bound: float  # no plan that leaves the held nodes as they are costs less


class NodeToAdd(Struct, rename="camel", kw_only=True):
    name: str
    instance_type: str
    zone: str
    capacity_type: str
    group: str
    price_per_hour: float


class SavingsStep(Struct, rename="camel", kw_only=True):
    """Add the nodes, move the pods in order, and remove the nodes."""

    add: list[NodeToAdd]
    moves: list[PlannedMove]
    remove: list[str]
    saving_per_hour: float


class KeptNode(Struct, rename="camel"):
    node: str
    why: str
    price_per_hour: float


class SavingsAnswer(Struct, rename="camel", kw_only=True):
    price_per_hour: HourlyPrices
    steps: list[SavingsStep]  # one may rest on those before it, but never on a later one
    kept: list[KeptNode]
    warnings: list[str]
