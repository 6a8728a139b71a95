"""A sample plugin. It uses only `berth.plugin`, as one in a package of your own would."""

from __future__ import annotations

from berth.plugin import MAX_SCORE, Cycle, Mask, Node, NodeScore, Pod, PreScore


class NodeNumber(PreScore, NodeScore):
    """Likes the nodes whose name ends in the same digit as the pod's."""

    def pre_score(self, cycle: Cycle, feasible: Mask) -> None:
        last = cycle.pod.name[-1:]
        cycle.state[self.name] = last if last.isdigit() else None

    def score(self, pod: Pod, node: Node, cycle: Cycle) -> int:
        return MAX_SCORE if node.name[-1:] == cycle.state[self.name] else 0
