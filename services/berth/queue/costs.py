"""Keeps costly and hopeless pods to their share of the workers.

Queue order alone would let them have all of it: they come first if they have priority or age, and are back as soon
as they are refused or postponed. So workers say what each pod cost beyond an ordinary placement. Once such costs have
taken a quarter of a second, the next quarter goes to the pods whose owners have cost least of late. While nothing is
costly, or nothing else waits, queue order is all there is.

It is not known which pods are costly until they have been tried. So a cost is charged to the pod's namespace, its
workload and its priority alike: one of those is what the rest of a flood most often has in common.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection, Hashable

from berth.model.pod import Pod

TURN_SECONDS = 0.25
_HALF_LIFE_SECONDS = 30.0
_NEGLIGIBLE_SECONDS = 0.001
_ALIKE_SECONDS = 0.02  # owners whose costs differ by less share a batch


class Costs:
    def __init__(self) -> None:
        self._seconds: dict[Hashable, float] = {}  # by owner
        self._halves_at = 0.0
        self._delay = 0.0  # what queue order has cost since the last fair turn
        self._fair_until = 0.0  # 0 while it is queue order's turn

    def charge(self, pod: Pod, seconds: float, now: float) -> None:
        if now >= self._halves_at:
            factor = 0.5 ** (1 + (now - self._halves_at) // _HALF_LIFE_SECONDS)
            self._halves_at = now + _HALF_LIFE_SECONDS
            halved = {owner: cost * factor for owner, cost in self._seconds.items()}
            self._seconds = {owner: cost for owner, cost in halved.items() if cost > _NEGLIGIBLE_SECONDS}
        for owner in _owners(pod):
            self._seconds[owner] = self._seconds.get(owner, 0.0) + seconds
        if not self._fair_until:
            self._delay += seconds

    def nobody_waits(self) -> None:
        self._delay = self._fair_until = 0.0

    def is_fair_turn(self, now: float) -> bool:
        if self._delay >= TURN_SECONDS:
            self._delay, self._fair_until = 0.0, now + TURN_SECONDS
        elif now >= self._fair_until:
            self._fair_until = 0.0
        return bool(self._fair_until)

    def cheapest(self, pods: Collection[Pod], most: int) -> list[Pod]:
        """Only of the cheapest owners, since a worker takes a batch in queue order. The oldest have the other turn."""
        costs = [sum(self._seconds.get(owner, 0.0) for owner in _owners(pod)) for pod in pods]
        bar = min(costs, default=0.0) + _ALIKE_SECONDS
        cheap = (pod for pod, cost in zip(pods, costs, strict=True) if cost <= bar)
        return heapq.nlargest(most, cheap, key=lambda pod: (pod.priority, pod.created))


def _owners(pod: Pod) -> tuple[Hashable, ...]:
    workload = pod.gang.name if pod.gang else pod.owner or (pod.shape, pod.demand)
    return pod.namespace, (pod.namespace, workload), pod.priority
