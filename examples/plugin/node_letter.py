from berth.plugin import MAX_SCORE, Cycle, Mask, Node, NodeScore, Pod, PreScore


class NodeLetter(PreScore, NodeScore):
    def pre_score(self, cycle: Cycle, feasible: Mask) -> None:
        cycle.state[self.name] = cycle.pod.name[-1]

    def score(self, pod: Pod, node: Node, cycle: Cycle) -> int:
        return MAX_SCORE if node.name.endswith(cycle.state[self.name]) else 0
