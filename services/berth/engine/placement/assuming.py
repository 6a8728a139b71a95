"""The last step of every placement: Reserve, Permit, and charging the pod to its node."""

from __future__ import annotations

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
            allocations += tuple(reserve.reserve(cycle, node))
        for permit in evaluation.profile.permit:
            speaker = permit.name
            if reason := permit.permit(cycle, node):
                return Waiting(cycle.pod, "NotPermitted", f"{speaker}: {reason}", ClusterEvent.TIME)
    except Exception as error:
        raise PluginFailed(speaker, error) from error
    score_record = evaluation.score_record(node) if record_scores else None
    cycle.cluster.assume(cycle.pod, node, allocations)
    return Placed(cycle.pod, node, allocations, (), (), score_record)
