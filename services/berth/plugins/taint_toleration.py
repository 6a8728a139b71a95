from __future__ import annotations

from berth.engine.arrays import MAX_SCORE, Floats
from berth.engine.framework.plugin import ShapeFilter, ShapeScore
from berth.engine.framework.verdict import Verdict
from berth.engine.state.nodes import Nodes
from berth.model.decision import ClusterEvent
from berth.model.shape import Shape, Toleration


class TaintToleration(ShapeFilter, ShapeScore):
    """Keeps pods off nodes with taints that they do not tolerate, and prefers fewer PreferNoSchedule taints."""

    wakes_on = ClusterEvent.NODES

    def filter(self, shape: Shape, nodes: Nodes) -> Verdict:
        return Verdict.allow(nodes.tolerated_by(shape), "node(s) had untolerated taint(s)", preemption_helps=False)

    def score(self, shape: Shape, nodes: Nodes) -> Floats | int:
        return nodes.remember(_objections, shape.tolerations)

    def scale(self, scores: Floats, highest: float) -> Floats:
        return MAX_SCORE - MAX_SCORE * scores // max(highest, 1)


def _objections(nodes: Nodes, tolerations: tuple[Toleration, ...]) -> Floats | int:
    counts = nodes.untolerated(tolerations, ("PreferNoSchedule",))
    return counts if counts.any() else MAX_SCORE
