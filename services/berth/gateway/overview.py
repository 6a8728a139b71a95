"""What the console shows of the cluster, kept up to date from the log."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from typing import Any

from berth.model.controls import ACTIONS
from berth.model.node import Node
from berth.model.pod import CPU, MEMORY, PODS, Pod
from berth.model.selectors import ZONE
from berth.store.replica import Listener, Replica

_SECONDS_OF_RATE = 60
_REASONS, _PODS_FOR_A_REASON = 50, 20


class Overview(Listener):
    def __init__(self) -> None:
        self._binds: Counter[int] = Counter()  # by second
        self.reset(Replica())

    def reset(self, replica: Replica) -> None:
        self._replica = replica
        self._used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._pending: dict[str, Pod] = {}
        for pod in replica.pods.values():
            self.pod_changed(None, pod)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for pod, sign in ((old, -1), (new, 1)):
            if pod and pod.node_name and not pod.finished:
                used = self._used[pod.node_name]
                used.update({CPU: sign * pod.demand.of(CPU), MEMORY: sign * pod.demand.of(MEMORY), PODS: sign})
                if not used[PODS]:
                    del self._used[pod.node_name]
        if new and new.pending:
            self._pending[new.uid] = new
        elif old and self._pending.pop(old.uid, None) and new and new.node_name:
            second = int(time.time())
            self._binds[second] += 1
            if len(self._binds) > 2 * _SECONDS_OF_RATE:
                self._binds = Counter(
                    {key: count for key, count in self._binds.items() if key >= second - _SECONDS_OF_RATE}
                )

    def as_json(self) -> dict[str, Any]:
        replica, now = self._replica, int(time.time())
        zones: defaultdict[str, list[list[object]]] = defaultdict(list)
        for name, node in sorted(replica.of(Node).items()):
            used = self._used.get(name, Counter())
            shares = [
                round(100 * used[resource] / max(node.allocatable.get(resource, 0), 1))
                for resource in (CPU, MEMORY, PODS)
            ]
            zones[node.labels.get(ZONE, "")].append([name, *shares, node.cordoned or not node.ready])
        reasons: defaultdict[str, list[str]] = defaultdict(list)
        for uid, pod in self._pending.items():
            if uid not in replica.assumptions:
                reasons[self._reason(pod)].append(pod.key)
        commonest = sorted(reasons.items(), key=lambda entry: -len(entry[1]))[:_REASONS]
        return {
            "zones": [{"zone": zone, "nodes": nodes} for zone, nodes in sorted(zones.items())],
            "pods": sum(used[PODS] for used in self._used.values()),
            "assumed": len(replica.assumptions),
            "pending": len(self._pending) - len(replica.assumptions),
            "binds": [self._binds[second] for second in range(now - _SECONDS_OF_RATE, now)],
            "reasons": [
                {"reason": reason, "count": len(pods), "pods": pods[:_PODS_FOR_A_REASON]} for reason, pods in commonest
            ],
            "paused": [action for action in ACTIONS if replica.paused(action)],
        }

    def _reason(self, pod: Pod) -> str:
        refusal = self._replica.refusals.get(pod.uid)
        message = refusal.message if refusal else pod.condition[1] if pod.condition else ""
        return "Scheduling gates" if pod.gates else message.partition(" preemption: ")[0] or "Not tried yet"
