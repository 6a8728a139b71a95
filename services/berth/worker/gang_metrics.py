"""What became of the gangs in a committed plan."""

from __future__ import annotations

from collections.abc import Sequence

from prometheus_client import Counter, Histogram

from berth.model.decision import Decision, Placed, Unschedulable
from berth.model.pod import GangKey
from berth.telemetry.metrics import doubling, labelled

ATTEMPTS = Counter("berth_gang_attempts", "Attempts to place a gang's pending members.", ["result"])
WAIT = Histogram(
    "berth_gang_wait_seconds", "From the creation of its oldest pod to a gang's placement.", buckets=doubling(1, 17)
)
BACKFILLED = Counter("berth_backfilled_pods", "Pods that were placed on nodes reserved for a waiting gang.")


def observe_gangs(decisions: Sequence[Decision], now: float) -> None:
    by_gang: dict[GangKey | None, list[Decision]] = {}
    for decision in decisions:
        if decision.pod.gang:
            by_gang.setdefault(decision.pod.gang_key, []).append(decision)
        if isinstance(decision, Placed) and decision.backfills:
            BACKFILLED.inc()
    for members in by_gang.values():
        if placed := [decision.pod for decision in members if isinstance(decision, Placed)]:
            labelled(ATTEMPTS, "scheduled").inc()
            WAIT.observe(max(now - min(pod.created or now for pod in placed), 0))
        else:
            lacks_nodes = any(isinstance(decision, Unschedulable) for decision in members)
            labelled(ATTEMPTS, "unschedulable" if lacks_nodes else "waiting").inc()
