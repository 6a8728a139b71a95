from __future__ import annotations

from berth.engine.framework.plugin import ShapeFilter
from berth.engine.framework.verdict import Verdict
from berth.engine.state.nodes import Nodes
from berth.model.decision import ClusterEvent
from berth.model.node import CORDON
from berth.model.shape import Shape


class NodeUnschedulable(ShapeFilter):
    """Keeps pods off cordoned nodes, unless they tolerate the cordon."""

    wakes_on = ClusterEvent.NODES

    def filter(self, shape: Shape, nodes: Nodes) -> Verdict:
        return Verdict.everywhere() if shape.tolerates(CORDON) else nodes.remember(_cordons)


def _cordons(nodes: Nodes) -> Verdict:
    return Verdict.reject(nodes.cordoned, "node(s) were unschedulable", preemption_helps=False)
