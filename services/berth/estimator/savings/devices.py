"""The devices of ResourceSlices as amounts: each DeviceClass is one more resource of the layout.

Only classes of plain devices are counted. Shares, partitions and devices that several nodes reach do not add up so.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from berth.engine.arrays import Floats
from berth.engine.state.cluster import Cluster
from berth.model.pod import Pod
from berth.model.resource_claims import ExactRequest
from berth.plugins.devices.demand import DeviceDemand
from berth.plugins.devices.matching import matcher_of


class DeviceCounts:
    def __init__(self, cluster: Cluster, pods: Iterable[Pod], offered: Collection[str]) -> None:
        """`offered` has the resources that some node has as allocatable, which the layout counts already."""
        self._cluster, self._offered = cluster, offered
        self._asked: dict[str, Counter[str]] = {}  # by UID and class
        asking = (pod for pod in pods if pod.resource_claims or cluster.extended_resources.classes)
        self.classes = sorted(filter(self._is_plain, {name for pod in asking for name in self._asked_by(pod)}))

    def of(self, pods: Sequence[Pod]) -> list[int]:
        """By class."""
        return [sum(self._asked_by(pod)[name] for pod in pods) for name in self.classes]

    def free(self, nodes: Sequence[str]) -> Floats:
        """Node x class."""
        if not (self.classes and nodes):
            return np.zeros((len(nodes), len(self.classes)))
        matcher, rows = matcher_of(self._cluster), [self._cluster.nodes.rows[name] for name in nodes]
        published = [matcher.inventory.by_node(matcher.candidates(ExactRequest(name)).matches) for name in self.classes]
        used = np.array([self.of(self._cluster.pods_on(name)) for name in nodes], float)
        return np.asarray(np.array(published).T[rows] - used)

    def _asked_by(self, pod: Pod) -> Counter[str]:
        """What it is sure to need for itself: so not a claim that it only names, or a request that has a choice."""
        if pod.uid not in self._asked:
            own = replace(pod, resource_claims=tuple(entry for entry in pod.resource_claims if entry.template))
            demand = DeviceDemand.of(own, self._cluster)
            requests = [request for claim in demand.claims for request in claim.spec.requests]
            requests += [request for request in demand.extended if request.name not in self._offered]
            asked = self._asked[pod.uid] = Counter[str]()
            for (_, exact), *others in (request.alternatives for request in requests):
                if not (others or exact.admin_access):
                    asked[exact.device_class] += exact.count or 1
        return self._asked[pod.uid]

    def _is_plain(self, device_class: str) -> bool:
        matcher = matcher_of(self._cluster)
        slots = np.flatnonzero(matcher.candidates(ExactRequest(device_class)).matches).tolist()
        devices = (matcher.inventory.devices[slot] for slot in slots)
        return all(found.nodes.node_name and not (found.consumes or found.device.allows_multiple) for found in devices)
