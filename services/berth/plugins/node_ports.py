from __future__ import annotations

from berth.engine.framework.plugin import Cycle, Filter
from berth.engine.framework.verdict import EVERYWHERE, Verdict
from berth.model.decision import ClusterEvent

_EVERY_ADDRESS = "0.0.0.0"


class NodePorts(Filter):
    """Keeps two pods from wanting one host port."""

    wakes_on = ClusterEvent.DEPARTURES
    checks_capacity = True
    skips_plain_pods = True

    def filter(self, cycle: Cycle) -> Verdict:
        if not cycle.pod.shape.host_ports:
            return EVERYWHERE
        free = cycle.nodes.all
        for port in cycle.pod.shape.host_ports:
            on_any = "port", port.protocol, port.port
            clashing = (
                [on_any] if port.address == _EVERY_ADDRESS else [(*on_any, port.address), (*on_any, _EVERY_ADDRESS)]
            )
            for mark in clashing:
                free = free & cycle.cluster.unmarked(*mark)
        return Verdict.allow(free, "node(s) didn't have free ports for the requested pod ports")
