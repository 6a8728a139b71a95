"""What has gone wrong with each pending pod's binds, over all its assumptions, and how hard to keep trying."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from berth.binder.backoff import backoff_seconds
from berth.binder.settling import Patience
from berth.model.decision import ClusterEvent
from berth.model.pod import Pod

_RETRIED_IN_A_NAMESPACE = 500  # further pods whose binds keep failing wait for the queue's longest timer
_LOGGED_IN_A_NAMESPACE = 10  # WriteHealth tells of the namespace as a whole


@dataclass(slots=True)
class History:
    namespace: str
    rank: int  # how many others of its namespace had setbacks before it
    failures: int = 0
    told: bool = False  # by an event

    @property
    def is_worth_logging(self) -> bool:
        return self.failures == 1 and self.rank < _LOGGED_IN_A_NAMESPACE


class Setbacks:
    def __init__(self) -> None:
        self._histories: dict[str, History] = {}  # by UID
        self._pods_in: Counter[str] = Counter()  # by namespace

    def of(self, pod: Pod) -> History:
        """From now on the pod counts as one that has had setbacks."""
        if pod.uid not in self._histories:
            self._histories[pod.uid] = History(pod.namespace, self._pods_in[pod.namespace])
            self._pods_in[pod.namespace] += 1
        return self._histories[pod.uid]

    def backoff_seconds(self, history: History) -> float:
        return backoff_seconds(history.failures, self._pods_in[history.namespace])

    def patience(self, uid: str) -> Patience:
        history = self._histories.get(uid)
        if history is None or not history.failures:
            return Patience()
        parked = history.failures > 1 and history.rank >= _RETRIED_IN_A_NAMESPACE
        return Patience(tries_with_unknown_outcome=1, wake=ClusterEvent(0) if parked else ClusterEvent.TIME)

    def keep_only_pending(self, pods: Mapping[str, Pod]) -> None:
        """Those that remain move up in rank."""
        self._histories = {
            uid: history for uid, history in self._histories.items() if uid in pods and pods[uid].pending
        }
        self._pods_in.clear()
        for history in self._histories.values():
            history.rank = self._pods_in[history.namespace]
            self._pods_in[history.namespace] += 1
