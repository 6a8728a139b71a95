"""Makes up for the status that a disruption budget or its pods lack in a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from berth.manifests.reader import Found
from berth.model.pod import Pod
from berth.model.wire.base import decode_loosely
from berth.model.wire.workloads import BudgetJson
from berth.model.workloads import DisruptionBudget


class _Stated(NamedTuple):
    """What the input says of a pod's status."""

    phase: bool
    conditions: bool


def needs_completing(found: Found) -> bool:
    return isinstance(found.written, BudgetJson) and not found.existing


def completed(
    budget: DisruptionBudget, written: BudgetJson, pods: Sequence[Pod], found_pods: Mapping[str, Found]
) -> DisruptionBudget:
    """`pods` are the unfinished ones that it selects. Without a status, it gets what a controller would give."""
    bound = [
        (pod, stated_status(pod, found_pods.get(pod.key))) for pod in pods if pod.node_name and not pod.terminating
    ]
    pending = sorted(pod.name for pod, stated in bound if pod.phase == "Pending" and stated.phase)
    budget = replace(budget, pending_pods=tuple(pending))
    if written.status.disruptions_allowed is not None:
        return budget
    # Healthy means Ready. Where no pod has any condition, the file leaves readiness out, so running must do.
    tells_readiness = any(stated.conditions for _, stated in bound)
    healthy = sum(
        pod.ready or not stated.phase or (pod.phase == "Running" and not tells_readiness) for pod, stated in bound
    )
    needed = budget.needs(len(pods))  # a budget that sets neither number allows nothing
    desired, allowed = (0, 0) if needed is None else (needed, max(0, healthy - needed))
    if not tells_readiness and any(pod.phase == "Running" for pod, _ in bound):
        # Those pods look unready, and would go without charge if the budget were met.
        return replace(budget, allowed=allowed, unhealthy_policy="IfHealthyBudget", stale=False)
    return replace(budget, allowed=allowed, current_healthy=healthy, desired_healthy=desired, stale=False)


def stated_status(pod: Pod, found: Found | None) -> _Stated:
    if found is None:  # a workload stands for it
        return _Stated(phase=False, conditions=False)
    if pod.ready or found.existing or not len(found.raw):
        return _Stated(phase=True, conditions=True)
    status = decode_loosely(found.raw).get("status") or {}
    has_conditions = status.get("conditions") is not None
    return _Stated(phase=bool(status.get("phase")), conditions=has_conditions)
