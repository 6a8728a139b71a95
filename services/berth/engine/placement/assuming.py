"""The last step of every placement: Reserve, Permit, and charging the pod to its node."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import astuple

from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.plugin import PluginFailed
from berth.model.decision import ClusterEvent, Placed, Waiting
from berth.model.pod import Allocation


def assume(evaluation: Evaluation, node: str, *, record_scores: bool) -> Placed | Waiting:
    """The node must be feasible. Raises PluginFailed, and then nothing has changed."""
    cycle = evaluation.cycle
    allocations: tuple[Allocation, ...] = ()
    speaker = ""
    try:
        for reserve in evaluation.view.steps.reservers:
            speaker = reserve.name
            allocations += checked(reserve.reserve(cycle, node))
        for permit in evaluation.profile.permit:
            speaker = permit.name
            if reason := permit.permit(cycle, node):
                return Waiting(cycle.pod, "NotPermitted", f"{speaker}: {reason}", ClusterEvent.TIME)
    except Exception as error:
        raise PluginFailed(speaker, error) from error
    score_record = evaluation.score_record(node) if record_scores else None
    cycle.cluster.assume(cycle.pod, node, allocations)
    return Placed(cycle.pod, node, allocations, (), (), score_record)


def checked(given: Iterable[Allocation]) -> tuple[Allocation, ...]:
    """Allocations go into the log, where one that cannot be read back would stop every service."""
    allocations = tuple(given)
    for allocation in allocations:
        if not (isinstance(allocation, Allocation) and all(isinstance(part, str) for part in astuple(allocation))):
            raise TypeError(f"{allocation!r} is not an Allocation of strings")
    return allocations
