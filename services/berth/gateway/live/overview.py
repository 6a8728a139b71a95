"""The nodes and the pending pods, kept up to date from the log."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from typing import Any

from msgspec import Struct

from berth.gateway.live.gpus import PublishedGpus
from berth.model.controls import ACTIONS
from berth.model.decision import without_preemption
from berth.model.devices import ResourceSlice
from berth.model.groups import NodeGroup, pool_by_labels
from berth.model.machines import of_this_cluster
from berth.model.node import Node
from berth.model.objects import Object
from berth.model.pod import CPU, MEMORY, PODS, Pod
from berth.model.resource_claims import ResourceClaim
from berth.model.well_known import zone_of
from berth.questions.gpus import is_gpu
from berth.questions.node_health import why_unavailable
from berth.store.replica import Listener, Replica

KINDS = Node, NodeGroup, ResourceSlice, ResourceClaim

_SECONDS_OF_RATE = 60


class NodeRow(Struct, kw_only=True):
    """Each resource is what is requested, then what is allocatable. CPU is in cores, and memory in bytes."""

    name: str
    zone: str
    pool: str  # its NodeGroup; or else by its labels
    states: list[str]  # why it takes no pods, the gravest first
    cpu: tuple[float, float]
    memory: tuple[int, int]
    pods: tuple[int, int]
    gpus: tuple[int, int]


class PendingReason(Struct):
    reason: str
    count: int
    pods: list[str]  # the first of them


class PendingList(Struct):
    count: int  # also of the reasons that are left out
    reasons: list[PendingReason]


class Overview(Listener):
    def __init__(self) -> None:
        self._binds: Counter[int] = Counter()  # by second
        self.reset(Replica())

    def reset(self, replica: Replica) -> None:
        self.replica = replica
        self._counting_since = time.monotonic()
        self._groups: list[NodeGroup] = []
        self._pools: dict[str, str] = {}  # by node, once worked out from those groups
        self._used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._pending: dict[str, Pod] = {}
        self._gpus = PublishedGpus(replica.of(ResourceSlice).values())
        for pod in replica.pods.values():
            self.pod_changed(None, pod)

    def object_changed(self, old: Object | None, new: Object | None) -> None:
        if isinstance(old, ResourceSlice | None) and isinstance(new, ResourceSlice | None):
            self._gpus.slice_changed(old, new)
        elif isinstance(old, Node):
            self._pools.pop(old.name, None)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for pod, sign in ((old, -1), (new, 1)):
            if pod and pod.node_name and not pod.finished:
                used = self._used[pod.node_name]
                used.update({resource: sign * amount for resource, amount in pod.demand.requests} | {PODS: sign})
                if not used[PODS]:
                    del self._used[pod.node_name]
        if new and new.pending:
            self._pending[new.uid] = new
        elif old and self._pending.pop(old.uid, None) and new and new.node_name:
            self._count_a_bind()

    def _count_a_bind(self) -> None:
        now = int(time.time())
        self._binds[now] += 1
        if len(self._binds) > 2 * _SECONDS_OF_RATE:
            self._binds = Counter({second: self._binds[second] for second in range(now - _SECONDS_OF_RATE, now + 1)})

    def figures(self) -> dict[str, Any]:
        replica, now = self.replica, int(time.time())
        return {
            "nodes": len(replica.of(Node)),
            "pods": sum(used[PODS] for used in self._used.values()),
            "assumed": len(replica.assumptions),
            "pending": len(self._pending) - len(replica.assumptions),
            "binds": [self._binds[second] for second in range(now - _SECONDS_OF_RATE, now)],
            "countedSeconds": min(_SECONDS_OF_RATE, int(time.monotonic() - self._counting_since)),
            "paused": [action for action in ACTIONS if replica.paused(action)],
        }

    def nodes(self) -> list[NodeRow]:
        groups = of_this_cluster(self.replica.of(NodeGroup), self.replica.of(Node).values())
        if groups != self._groups:
            self._groups, self._pools = groups, {}
        published, held = self._gpus.by_node(self.replica.of(ResourceClaim).values())
        return [self._row(node, published[name], held[name]) for name, node in sorted(self.replica.of(Node).items())]

    def _row(self, node: Node, published_gpus: int, held_gpus: int) -> NodeRow:
        used, allocatable = self._used.get(node.name) or Counter(), node.allocatable
        plugin_gpus = [resource for resource in allocatable if is_gpu(resource)]
        # A node that has a device plugin and slices offers the same GPUs in both ways.
        gpus = max(published_gpus, sum(allocatable[resource] for resource in plugin_gpus))
        states = why_unavailable(node), "cordoned" if node.cordoned else ""
        return NodeRow(
            name=node.name,
            zone=zone_of(node),
            pool=self._pool_of(node),
            states=list(dict.fromkeys(filter(None, states))),
            cpu=(used[CPU] / 1000, allocatable.get(CPU, 0) / 1000),
            memory=(used[MEMORY], allocatable.get(MEMORY, 0)),
            pods=(used[PODS], allocatable.get(PODS, 0)),
            gpus=(held_gpus + sum(used[resource] for resource in plugin_gpus), gpus),
        )

    def _pool_of(self, node: Node) -> str:
        if node.name not in self._pools:
            groups = (group.name for group in self._groups if group.owns(node))
            self._pools[node.name] = next(groups, pool_by_labels(node))
        return self._pools[node.name]

    def pending(self, *, most_reasons: int, most_pods: int, search: str = "") -> PendingList:
        """The commonest reasons first. Each word of `search` must be in a pod's name or in its reason."""
        by_reason: defaultdict[str, list[str]] = defaultdict(list)
        words = search.lower().split()
        for uid, pod in self._pending.items():
            reason = self._reason(pod)
            if uid not in self.replica.assumptions and all(word in f"{pod.key} {reason}".lower() for word in words):
                by_reason[reason].append(pod.key)
        commonest = sorted(by_reason.items(), key=lambda entry: (-len(entry[1]), entry[0]))[:most_reasons]
        reasons = [PendingReason(reason, len(pods), sorted(pods)[:most_pods]) for reason, pods in commonest]
        return PendingList(sum(map(len, by_reason.values())), reasons)

    def _reason(self, pod: Pod) -> str:
        refusal = self.replica.refusals.get(pod.uid)
        message = refusal.message if refusal else pod.condition[1] if pod.condition else ""
        return "Scheduling gates" if pod.gates else without_preemption(message) or "Not tried yet"
