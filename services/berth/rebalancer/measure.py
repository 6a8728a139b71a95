"""The one order over cluster states that rebalancing descends, and why rebalancing ends.

The obvious way, in which each strategy moves what it objects to, goes round in circles: what mends one rule breaks
another, and the next plan moves the pod back. So each enabled strategy puts a number on a state of the cluster, its
*penalty*, and each penalty has a *rank*. A move is made only if

    it lowers the penalty that it is made for, and raises no penalty of the same or a more important rank.

Add up the penalties of each rank, and compare states by these sums, the most important first. Every move then leads to
a strictly lower state. Pods can be arranged in only finitely many ways, so the moves run out.

That holds from plan to plan, because a penalty depends only on the policy, the nodes, and which pod is where. It must
not depend on the moves so far, on a pod's name or age, or on a threshold that a move would shift.

Four kinds of eviction may raise penalties, but each uses up something that no move brings back:

- A pod that is replaced for its age, restarts or failure. The replacement is a new pod, and is not due until it has
  itself grown old, restarted or failed.
- A pod that goes without a target node (`nodeFit: false`). It must be breaking a rule that the scheduler's filters
  enforce, so wherever and whenever the replacement lands, the cluster has fewer such breaches. Any other pod could come
  straight back, so it stays.
- A gang's member on a node that the policy is not about. No move goes to such a node.
- A pod that makes way for a pending one (MakeRoomForPending). Every replacement has a node, so fewer pods are pending
  afterwards. Only the first two kinds can leave a pod pending, and those run out.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Self

import numpy as np

from berth.engine.arrays import Floats, Mask
from berth.engine.state.cluster import Cluster
from berth.model.pod import Pod


class Rank(IntEnum):
    """The most important first."""

    HARD_RULE = 0  # NoSchedule taints, required node affinity, required anti-affinity
    TELEMETRY = 1
    HARD_SPREAD = 2
    SOFT_TAINT = 3
    NODE_PREFERENCE = 4
    BALANCE = 5  # soft spread, duplicates, utilization


class Penalty(ABC):
    """A whole number for each state of the cluster. Only its changes are ever worked out."""

    def __init__(self, strategy: str, rank: Rank, enforced_by: str = "") -> None:
        self.strategy, self.rank = strategy, rank
        self.enforced_by = enforced_by  # the filter plugin under which no bind raises this penalty, if there is one

    @abstractmethod
    def cost(self, pod: Pod) -> Floats | None:
        """For a pod that is on no node: what the penalty would rise by on each. None if it would not change."""

    def count(self, pod: Pod, node: str, pods: int) -> None:  # noqa: B027 - few penalties keep counts of their own
        """The pod has come to the node (1), or has left it (-1)."""


class PodPenalty(Penalty):
    """The sum of what each pod costs on its node, whatever the other pods do."""

    def __init__(self, strategy: str, rank: Rank, cost: Callable[[Pod], Floats | None], enforced_by: str = "") -> None:
        super().__init__(strategy, rank, enforced_by)
        self._cost = cost

    def cost(self, pod: Pod) -> Floats | None:
        return self._cost(pod)


Costs = dict[Penalty, Floats]


class Change:
    """Pods are taken off their nodes and put on others, on trial, and it adds up what that does to each penalty.

    Use in a `with`: everything is taken back at the end, in the cluster too, unless `keep` was called.
    """

    def __init__(self, cluster: Cluster, penalties: Iterable[Penalty], goal: Penalty | None) -> None:
        """`goal` is the penalty that the change is made for. Without one, any change will do."""
        self._cluster, self._goal, self._trial = cluster, goal, cluster.what_if()
        self._penalties = sorted(penalties, key=lambda penalty: (penalty.rank, penalty is not goal))
        self._rise = dict.fromkeys(self._penalties, 0.0)
        self._counted: list[tuple[Pod, str, int]] = []

    def __enter__(self) -> Self:
        self._trial.__enter__()
        return self

    def keep(self) -> None:
        self._trial.keep()
        self._counted.clear()

    def __exit__(self, *_: object) -> None:
        for pod, node, pods in self._counted:
            for penalty in self._penalties:
                penalty.count(pod, node, -pods)
        self._trial.__exit__()

    def take_off(self, pod: Pod, node: str) -> Costs:
        """Returns the pod's `costs`, as they are once it has left."""
        self._cluster.remove_pod(pod.uid)
        self._count(pod, node, -1)
        costs = self.costs(pod)
        if (row := self._cluster.nodes.rows.get(node)) is not None:
            for penalty, cost in costs.items():
                self._rise[penalty] -= cost[row]
        return costs

    def placed(self, pod: Pod, node: str, costs: Costs) -> None:
        """The pod has been assumed on the node. `costs` are from just before."""
        self._count(pod, node, 1)
        for penalty, cost in costs.items():
            self._rise[penalty] += cost[self._cluster.nodes.rows[node]]

    def costs(self, pod: Pod) -> Costs:
        """The most important penalty first."""
        return {penalty: cost for penalty in self._penalties if (cost := penalty.cost(pod)) is not None}

    def descending(self, costs: Costs) -> dict[Penalty, Mask]:
        """For the last pod to be placed: the nodes on which each penalty that has a say would allow the move."""
        if self._goal is None:
            return {}
        allowed: dict[Penalty, Mask] = {}
        for penalty in self._penalties:
            if penalty.rank > self._goal.rank:
                break
            most = -self._rise[penalty] - (1 if penalty is self._goal else 0)
            if penalty in costs:
                allowed[penalty] = costs[penalty] <= most
            elif most < 0:
                allowed[penalty] = ~self._cluster.nodes.all
        return allowed

    def _count(self, pod: Pod, node: str, pods: int) -> None:
        self._counted.append((pod, node, pods))
        for penalty in self._penalties:
            penalty.count(pod, node, pods)


def lowest(column: Floats, among: Mask) -> Mask:
    """Those of the nodes, which must be some, that have the lowest value."""
    return np.asarray(among & (column == column[among].min()))
