from __future__ import annotations

from collections.abc import Hashable, Iterator

import numpy as np

from berth.engine.arrays import Mask
from berth.engine.framework.plugin import Cycle, Filter
from berth.engine.framework.verdict import Verdict
from berth.engine.state.cluster import Cluster, Tracker
from berth.engine.state.node_counts import KeyedCounts
from berth.engine.state.resident import Resident
from berth.model.decision import ClusterEvent
from berth.model.pod import Pod
from berth.model.shape import Shape

_EVERY_ADDRESS = "0.0.0.0"


class NodePorts(Filter):
    """Keeps two pods from wanting one host port."""

    wakes_on = ClusterEvent.DEPARTURES
    reads = ("shape",)
    checks_capacity = True

    def filters_shape(self, shape: Shape) -> bool:
        return bool(shape.host_ports)

    def filter(self, cycle: Cycle) -> Verdict:
        users = cycle.cluster.tracker(PortsInUse).users
        free = np.logical_and.reduce([users.unused(key) for key in _clashing(cycle.pod)])
        return Verdict.allow(free, "node(s) didn't have free ports for the requested pod ports")

    def beyond_preemption(self, cycle: Cycle, below: int) -> Mask:
        users = cycle.cluster.tracker(PortsInUse).users
        return np.asarray(
            np.logical_or.reduce([users.used_beyond_preemption(key, below) for key in _clashing(cycle.pod)])
        )


class PortsInUse(Tracker):
    """Each use counts under its protocol and port, and again with its address."""

    kinds = (Pod,)

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.users = KeyedCounts(cluster.nodes)

    def resident_moved(self, resident: Resident, sign: int) -> None:
        for port in resident.pod.shape.host_ports:
            self.users.add((port.protocol, port.port), resident, sign)
            self.users.add((port.protocol, port.port, port.address), resident, sign)


def _clashing(pod: Pod) -> Iterator[Hashable]:
    for port in pod.shape.host_ports:
        if port.address == _EVERY_ADDRESS:
            yield port.protocol, port.port
        else:
            yield port.protocol, port.port, port.address
            yield port.protocol, port.port, _EVERY_ADDRESS
