from __future__ import annotations

from berth.engine.framework.plugin import ShapeFilter
from berth.engine.framework.verdict import Verdict
from berth.engine.state.nodes import Nodes
from berth.model.decision import ClusterEvent
from berth.model.selectors import parse_selector
from berth.model.shape import Shape
from berth.model.strict import Strict


class PoolArgs(Strict, frozen=True):
    selector: str


class NodePool(ShapeFilter):
    """`--node-selector`. The other nodes stay in view, since their pods count for rules about zones."""

    Args = PoolArgs
    wakes_on = ClusterEvent.NODES

    def __init__(self, args: PoolArgs) -> None:
        super().__init__(args)
        self._selector = parse_selector(args.selector)

    def filter(self, shape: Shape, nodes: Nodes) -> Verdict:
        return Verdict.allow(
            nodes.selected(self._selector), "node(s) were outside berth's pool", preemption_helps=False
        )
