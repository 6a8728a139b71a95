"""Pods whose topology spread constraints have more skew than they allow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import Floats, Ids, Mask
from berth.engine.state.cluster import Cluster
from berth.engine.state.indexes import SelectorIndex
from berth.engine.state.nodes import Nodes
from berth.engine.state.topology import Topology
from berth.model.pod import Pod
from berth.moves.policy_schema import Scoped
from berth.plugins.spread_constraints import Constraint, own_constraints
from berth.rebalancer.measure import Penalty, Rank, lowest
from berth.rebalancer.strategies.base import Strategy, StrategyContext, Violation, least_important_first

_TARGETS_IN_VIEW = 16  # while choosing a victim; its target is then chosen among all nodes


class SpreadArgs(Scoped, frozen=True):
    constraints: tuple[Literal["DoNotSchedule", "ScheduleAnyway"], ...] = ("DoNotSchedule",)
    topology_balance_node_fit: bool = True  # berth always asks the engine; the evictor's nodeFit can say otherwise


class RemovePodsViolatingTopologySpreadConstraint(Strategy):
    Args = SpreadArgs
    balances = True

    def __init__(self, args: SpreadArgs, context: StrategyContext) -> None:
        super().__init__(args, context)
        self._hard = _ExcessSkew(self.name, Rank.HARD_SPREAD, self.cluster)
        self._soft = _ExcessSkew(self.name, Rank.BALANCE, self.cluster)
        self.penalties = [self._hard, self._soft]
        self._members: defaultdict[Constraint, list[tuple[Pod, str]]] = defaultdict(list)  # where the plan found them
        spread_pods = (resident for resident in self.initial_pods() if resident.pod.shape.spread)
        known: dict[Hashable, list[Constraint]] = {}  # replicas have the same constraints
        for pod, node in self.in_node_order(spread_pods):
            key = pod.shape, pod.namespace, *pod.labels.items()
            if key not in known:
                known[key] = self._constraints_of(pod)
            for constraint in known[key]:
                self._members[constraint].append((pod, node))
        for constraint in self._members:
            self._penalty_of(constraint).add(constraint)

    def violations(self) -> Iterator[Violation]:
        for constraint in sorted(self._members, key=lambda constraint: not constraint.rule.hard):
            yield from self._level(constraint)

    def _constraints_of(self, pod: Pod) -> list[Constraint]:
        """Those that the policy is about, and that count the pod itself."""
        rules, wanted = own_constraints(self.nodes, pod), self.args.constraints
        both = [*(rules.hard if "DoNotSchedule" in wanted else ()), *(rules.soft if "ScheduleAnyway" in wanted else ())]
        return [constraint for constraint in both if constraint.rule.selector.matches(pod.labels)]

    def _penalty_of(self, constraint: Constraint) -> _ExcessSkew:
        return self._hard if constraint.rule.hard else self._soft

    def _level(self, constraint: Constraint) -> Iterator[Violation]:
        """Objects to one pod after another, until the skew is allowed."""
        counts, max_skew = self.cluster.count(constraint.pods, constraint.eligible), constraint.rule.max_skew
        if counts.most() - counts.fewest() <= max_skew:
            return
        members = least_important_first(self._members[constraint])
        rows = np.array([self.nodes.rows[node] for _, node in members])
        untried = np.ones(len(members), np.bool_)
        also_counted_by = self._constraints_counting(members)
        while True:
            by_node, fewest = counts.by_node(), counts.fewest()
            candidates = untried & (by_node[rows] - fewest > max_skew) & constraint.eligible.labelled[rows]
            if not candidates.any():
                return
            emptiest = (by_node == fewest) & constraint.eligible.labelled
            chosen = self._victim(candidates, rows, emptiest, also_counted_by)
            untried[chosen] = False
            here = by_node[rows[chosen]]
            # From below the top, only a move to the very bottom makes the skew any less.
            most = here - 2 if here == counts.most() else fewest
            better = (by_node <= most) & constraint.eligible.labelled
            pod, node = members[chosen]
            yield Violation(pod, node, self._penalty_of(constraint), better, -by_node)

    def _constraints_counting(self, members: list[tuple[Pod, str]]) -> dict[Constraint, Mask]:
        """Each constraint that counts any of the pods, and which of them."""
        counted: defaultdict[Constraint, Mask] = defaultdict(lambda: np.zeros(len(members), np.bool_))
        for index, (pod, _) in enumerate(members):
            for constraint in (*self._hard.counting(pod), *self._soft.counting(pod)):
                counted[constraint][index] = True
        return counted

    def _victim(self, candidates: Mask, rows: Ids, emptiest: Mask, constraints: dict[Constraint, Mask]) -> int:
        """The pod whose move to one of the emptiest nodes would do most for all its constraints, the hard ones first.

        So the pod that leaves a full zone is one from that zone's fullest node, and need not be followed by another.
        """
        counts = {rule: self.cluster.count(rule.pods, rule.eligible).by_node() for rule in constraints}
        crowding = np.sum(list(counts.values()), axis=0)
        targets = np.flatnonzero(emptiest)
        targets = targets[np.argsort(crowding[targets], kind="stable")[:_TARGETS_IN_VIEW]]
        hard_rise, soft_rise = np.zeros((2, len(rows), len(targets)))
        for constraint, counted in constraints.items():
            rise = hard_rise if constraint.rule.hard else soft_rise
            rise += _rise_by_move(self.cluster, constraint, rows, targets) * counted[:, None]
        moves = np.repeat(candidates[:, None], len(targets), axis=1)
        moves = lowest(soft_rise, lowest(hard_rise, moves))
        return int(lowest(-crowding[rows], np.asarray(moves.any(axis=1))).argmax())


class _ExcessSkew(Penalty):
    """For each constraint and each pair of its domains: how far their counts differ by more than maxSkew.

    The skew alone would not do. With two full domains and two empty ones, no single move lowers it.
    """

    def __init__(self, strategy: str, rank: Rank, cluster: Cluster) -> None:
        super().__init__(strategy, rank)
        self._cluster = cluster
        self._constraints: SelectorIndex[Constraint] = SelectorIndex(cluster.namespace_labels)

    def add(self, constraint: Constraint) -> None:
        self._constraints.add(constraint.pods.selectors[0], constraint)

    def counting(self, pod: Pod) -> list[Constraint]:
        """The constraints that count the pod, other workloads' too."""
        return self._constraints.matching(pod)

    def cost(self, pod: Pod) -> Floats | None:
        costs = [_marginal_skew(self._cluster, constraint, already_there=0) for constraint in self.counting(pod)]
        return np.asarray(sum(costs)) if costs else None


def _rise_by_move(cluster: Cluster, constraint: Constraint, sources: Ids, targets: NDArray[np.intp]) -> Floats:
    """Source by target: what moving a pod between these rows would add to the constraint's excess skew."""
    domains, max_skew = constraint.eligible.ids, constraint.rule.max_skew
    counts = cluster.count(constraint.pods, constraint.eligible).by_node()
    leaving = _marginal_skew(cluster, constraint, already_there=1)[sources, None]
    arriving = _marginal_skew(cluster, constraint, already_there=0)[targets]
    # `arriving` takes the source's domain to have the pod still. That matters where the gap is just at the limit.
    gap = counts[sources, None] - counts[targets]
    both_count = (domains[sources, None] != 0) & (domains[targets] != 0)
    correction = both_count & ((gap == max_skew + 1) | (gap == 1 - max_skew))
    return np.asarray((arriving - leaving + correction) * (domains[sources, None] != domains[targets]))


def _marginal_skew(cluster: Cluster, constraint: Constraint, already_there: int) -> Floats:
    """What one pod on each node adds to the constraint's excess skew: a further one (0), or one that is there (1)."""
    topology, max_skew = constraint.eligible, constraint.rule.max_skew
    by_node = cluster.count(constraint.pods, topology).by_node().astype(np.intp)
    by_domain = by_node[cluster.nodes.remember(_one_node_of_each_domain, topology)]
    # Domains with equal counts get equal answers, so work by count.
    with_at_most = np.cumsum(np.bincount(by_domain, minlength=1))
    highest = len(with_at_most) - 1
    without_pod = np.arange(highest + 1) - already_there
    # The pod widens the gap to each domain that is maxSkew or more below, and narrows it to each that is further above.
    widened = np.where(without_pod >= max_skew, with_at_most[(without_pod - max_skew).clip(0)], 0)
    narrowed = len(by_domain) - with_at_most[(without_pod + max_skew).clip(0, highest)]
    return np.asarray((widened - narrowed)[by_node] * topology.labelled, np.float64)


def _one_node_of_each_domain(nodes: Nodes, topology: Topology) -> Ids:
    domains, rows = np.unique(topology.ids, return_index=True)
    return np.asarray(rows[domains != 0], np.int32)
