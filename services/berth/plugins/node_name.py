from __future__ import annotations

from berth.engine.framework.plugin import Cycle, Filter
from berth.engine.framework.verdict import EVERYWHERE, Verdict
from berth.model.decision import ClusterEvent


class NodeName(Filter):
    """Keeps a pod that names a node to that node."""

    wakes_on = ClusterEvent.NODES
    reads = only_for = ("node_name",)

    def filter(self, cycle: Cycle) -> Verdict:
        if not cycle.pod.node_name:
            return EVERYWHERE
        named = cycle.nodes.named([cycle.pod.node_name])
        return Verdict.allow(named, "node(s) didn't match the requested node name", preemption_helps=False)
