"""What each fair queue uses of the cluster. Needs no NumPy, since the queue service keeps this account too."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from berth.engine.state.device_shares import DeviceShares
from berth.model.errors import suggestion
from berth.model.node import Node
from berth.model.pod import PODS, Pod
from berth.model.quantity import spell
from berth.model.queues import DEFAULT_QUEUE, QUEUE_LABEL, FairQueue


class Shares:
    def __init__(self) -> None:
        self.queues: dict[str, FairQueue] = {}
        self._of_namespace: dict[str, str] = {}
        self._capacity: defaultdict[str, int] = defaultdict(int)
        self._used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._dominant: dict[str, float] = {}  # by queue, as far as it has been worked out
        self.devices = DeviceShares()

    def set_queues(self, queues: Iterable[FairQueue], placed: Iterable[Pod]) -> None:
        self.queues = {queue.name: queue for queue in sorted(queues, key=lambda queue: queue.name)}
        self._of_namespace = {namespace: queue.name for queue in self.queues.values() for namespace in queue.namespaces}
        self._used.clear()
        self.devices.clear_use()
        self._dominant.clear()
        for pod in placed if self.queues else ():
            self.charge(pod, 1)

    def replace_node(self, old: Node | None, new: Node | None) -> None:
        self._dominant.clear()
        for node, sign in ((old, -1), (new, 1)):
            for resource, amount in node.allocatable.items() if node else ():
                self._capacity[resource] += sign * amount

    def queue_of(self, pod: Pod) -> str:
        """A namespace's queue comes before the label, so that a pod cannot step out of its quota."""
        if not self.queues:
            return DEFAULT_QUEUE
        return self._of_namespace.get(pod.namespace) or pod.labels.get(QUEUE_LABEL, DEFAULT_QUEUE)

    def charge(self, pod: Pod, sign: int) -> None:
        name = self.queue_of(pod)
        used = self._used[name]
        self._dominant.pop(name, None)
        for resource, amount in (*pod.demand.requests, (PODS, 1)):
            used[resource] += sign * amount
        if pod.resource_claims:
            self.devices.charge(pod, name, sign)

    def dominant_share(self, name: str) -> float:
        """The queue's largest share of any one resource, for each unit of its weight."""
        if name not in self._dominant:
            capacity, weight = self._capacity, self.queues[name].weight if name in self.queues else 1
            shares = (used / capacity[resource] for resource, used in self._used[name].items() if capacity[resource])
            self._dominant[name] = max(shares, default=0.0) / weight
        return self._dominant[name]

    def has_quota(self, pod: Pod) -> bool:
        queue = self.queues.get(self.queue_of(pod))
        return bool(queue and queue.quota)

    def objection(self, pod: Pod, beside: Sequence[Pod] = ()) -> str:
        """Why the pod's queue holds it back, if it does. `beside` are pods that count as if they were placed."""
        name = self.queue_of(pod)
        if name not in self.queues:
            return "" if name == DEFAULT_QUEUE else f'there is no Queue "{name}"{suggestion(name, self.queues)}'
        for resource, most in self.queues[name].quota.items():
            asked, used = self._asked(pod, name, resource), self._in_use(name, resource)
            used += sum(self._asked(other, name, resource) for other in beside if self.queue_of(other) == name)
            if asked and used + asked > most:
                spelt = [spell(resource, amount) for amount in (most, used, asked)]
                return 'Queue "{}" has a quota of {} {}: {} is in use, and the pod asks for {}'.format(
                    name, spelt[0], resource, *spelt[1:]
                )
        return ""

    def _asked(self, pod: Pod, queue: str, resource: str) -> int:
        if device_class := self.devices.class_of(resource):
            extended = sum(map(pod.demand.of, self.devices.extended_resources_of(device_class)))
            return extended + self.devices.asked(pod, queue)[device_class]
        return 1 if resource == PODS else pod.demand.of(resource)

    def _in_use(self, queue: str, resource: str) -> int:
        used = self._used[queue]
        if device_class := self.devices.class_of(resource):
            extended = sum(used[name] for name in self.devices.extended_resources_of(device_class))
            return extended + self.devices.used[queue][device_class]
        return used[resource]
