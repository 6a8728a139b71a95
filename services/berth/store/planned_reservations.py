"""The one way to make a scale-up's reservations. Each is placed by the engine first, on the node as it really is.

The estimator reserves nodes that exist, through the optimistic commit. The watcher reserves a node that is joining, in
the log entry that adds it: until then nobody can have put anything there. Volumes are not tied to that node, so others
may have taken them unseen, and these reservations hold none.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from berth.engine.engine import Engine
from berth.engine.placement.options import Options
from berth.model.config import Config
from berth.model.decision import Placed
from berth.model.node import Node
from berth.model.pod import Allocation, Pod
from berth.model.reservation import Reservation
from berth.model.storage import VOLUMES
from berth.plugins.registry import build_engine
from berth.store.replica import Replica

# Neither bears on a node that is joining. The watcher's copy of the reservations is stale, too.
_KINDS_LEFT_OUT = "Pod", "Node", "Reservation"
_KINDS_FOR_VOLUMES = "Volume", "VolumeClaim", "Attachment", "Capacity"


def planned_reservations(engine: Engine, planned: Iterable[tuple[Pod, str]], now: float) -> list[Reservation]:
    """For the pods that the node of their plan does take. The cluster is left as it was.

    Spread and affinity are not checked, since they may rest on nodes and pods that are still to come. The plan's proof
    covers them, and the scheduler checks every rule again before the pod uses its reservation.
    """
    reservations, hints = [], dict[str, str]()
    placer = engine.placer(now, Options(hints=hints, only_hints=True, preempt=False, take_reservations=False))
    with engine.cluster.what_if():
        for pod, node in planned:
            hints[pod.uid] = node
            decision = placer.place(pod.without_spread_or_affinity())
            if isinstance(decision, Placed):
                reservations.append(Reservation.of("scale-up", pod, node, now, allocations=decision.allocations))
    return reservations


def reservations_on_arrival(
    config: Config, known: Replica, nodes: Sequence[Node], uids_on: Mapping[str, Sequence[str]], now: float
) -> list[Reservation]:
    """For the watcher, which keeps no engine. This one holds only the new nodes, so that it is quick to load."""
    planned = [(known.pods[uid], node) for node, uids in uids_on.items() for uid in uids if uid in known.pods]
    need_volumes = any(pod.claims or pod.disks for pod, _ in planned)
    engine = build_engine(config)
    for kind, table in known.tables.items():
        if kind not in _KINDS_LEFT_OUT and (need_volumes or kind not in _KINDS_FOR_VOLUMES):
            engine.cluster.load(table.values())
    engine.cluster.load(nodes)
    engine.cluster.load(pod for pod in known.pods.values() if pod.node_name in uids_on)
    reservations = planned_reservations(engine, [(pod, node) for pod, node in planned if pod.pending], now)
    return [replace(reservation, allocations=_without_volumes(reservation.allocations)) for reservation in reservations]


def _without_volumes(allocations: tuple[Allocation, ...]) -> tuple[Allocation, ...]:
    return tuple(allocation for allocation in allocations if allocation.plugin != VOLUMES)
