from __future__ import annotations

from berth.engine.framework.plugin import ShapeFilter
from berth.engine.framework.verdict import Verdict
from berth.engine.state.nodes import Nodes
from berth.model.decision import ClusterEvent
from berth.model.shape import Shape


class NodeDeclaredFeatures(ShapeFilter):
    """Keeps pods off nodes whose kubelet does not declare a feature that their spec needs."""

    wakes_on = ClusterEvent.NODES

    def filter(self, shape: Shape, nodes: Nodes) -> Verdict:
        return nodes.remember(_declaring, shape.node_features) if shape.node_features else Verdict.everywhere()


def _declaring(nodes: Nodes, features: tuple[str, ...]) -> Verdict:
    capable = nodes.where(lambda node: all(feature in node.declared_features for feature in features))
    return Verdict.allow(capable, "node(s) didn't match Pod's required features", preemption_helps=False)
