"""The order in which a ReplicaSet deletes its pods."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from berth.controllers.controller import Controller
from berth.model.pod import Pod

_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_RANKINGS = 100  # ranking again after each deletion would be quadratic for a large workload


class ScaleDownOrder:
    """Pods without a node go first, then those that are not ready, those of the lowest deletion cost, those on the
    nodes that have the most of the workload's pods, and the youngest.
    """

    def __init__(self, controller: Controller, pods: Iterable[Pod]) -> None:
        self._controller = controller
        self.pods = {pod.uid: pod for pod in pods}
        self._ranked: list[Pod] = []  # the next to go is last

    def __len__(self) -> int:
        return len(self.pods)

    def unavailable(self) -> list[Pod]:
        return [pod for uid, pod in self._controller.unavailable.items() if uid in self.pods]

    def delete(self, count: int, *, only_unavailable: bool = False) -> None:
        if count <= 0:
            return
        api = self._controller.api
        chosen = sorted(self.unavailable(), key=lambda pod: bool(api.node_of(pod)))[:count]
        for pod in chosen:
            self._delete(pod)
        count = 0 if only_unavailable else min(count - len(chosen), len(self.pods))
        self._ranked = [pod for pod in self._ranked if pod.uid in self.pods]
        if count > len(self._ranked):
            self._ranked = self._rank()[-max(count, len(self._controller.pods) // _RANKINGS) :]
        for _ in range(count):
            self._delete(self._ranked.pop())

    def _delete(self, pod: Pod) -> None:
        del self.pods[pod.uid]
        self._controller.delete(pod)

    def _rank(self) -> list[Pod]:
        node_of = self._controller.api.node_of
        pods_on = Counter(map(node_of, self._controller.pods.values()))
        return sorted(self.pods.values(), key=lambda pod: (-_deletion_cost(pod), pods_on[node_of(pod)], pod.created))


def _deletion_cost(pod: Pod) -> int:
    try:
        return int(pod.annotations.get(_DELETION_COST, 0))
    except ValueError:
        return 0
