"""What `queues` answers."""

from __future__ import annotations

from msgspec import Struct


class QueueSummary(Struct, rename="camel", kw_only=True):
    """Amounts are quantities by resource, and include the queues below it."""

    name: str
    parent: str  # empty at the top
    depth: int
    source: str  # berth or volcano; empty for a queue that pods name and no object defines
    weight: float
    guaranteed: dict[str, str]
    quota: dict[str, str]
    used: dict[str, str]
    borrowed: dict[str, str]  # beyond the guarantee, of the resources that any queue is guaranteed
    waiting: dict[str, str]
    running_pods: int
    waiting_pods: int
    error: str


class QueuesAnswer(Struct, rename="camel"):
    queues: list[QueueSummary]  # each parent is followed by its children
    warnings: list[str]
