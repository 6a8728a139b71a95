"""What may be asked, besides the objects."""

from __future__ import annotations

from typing import Any

from berth.model.quantity import Quantity
from berth.model.strict import Strict

Answer = dict[str, Any]


class Question(Strict, frozen=True):
    at: float = 0.0  # the time to answer for; 0: now
    call_extenders: bool = False
    pod: str = ""  # for why and capacity
    node: str = ""
    in_a_call: bool = False  # over gRPC, where answers must be smaller

    # What if.
    drain: tuple[str, ...] = ()
    lose: tuple[str, ...] = ()
    lose_each: str = ""

    # For estimate.
    scale_down: bool = False
    limits: dict[str, Quantity] = {}
    prefer_priority: bool = False
    solver_seconds: float = 0.0

    # For rebalance.
    served: bool = False  # the cluster is a running berth's, so a pod of another scheduler is really that one's
    other_schedulers: bool = False
