from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from berth.engine.arrays import Floats
from berth.engine.framework.plugin import Cycle, Filter
from berth.engine.framework.verdict import EVERYWHERE, Verdict
from berth.engine.state.cluster import Cluster
from berth.engine.state.usage import StaleRows
from berth.model.decision import ClusterEvent
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.storage import MIGRATED, AttachLimits, Attachment, StorageClass, Volume, VolumeClaim
from berth.model.strict import Strict
from berth.plugins.claims import claims_of

_Disk = tuple[str, str]  # driver and handle


class NodeVolumeLimits(Filter):
    """Keeps each node within the number of volumes that its CSI drivers can attach."""

    wakes_on = ClusterEvent.DEPARTURES | ClusterEvent.OBJECTS
    skips_plain_pods = True

    def __init__(self, args: Strict) -> None:
        super().__init__(args)
        self._follower = StaleRows()
        self._on_row: dict[int, set[_Disk]] = {}
        self._rows_of: defaultdict[_Disk, set[int]] = defaultdict(set)
        self._attached: dict[str, Floats] = {}

    def filter(self, cycle: Cycle) -> Verdict:
        pod, cluster = cycle.pod, cycle.cluster
        if not (pod.claims or pod.disks):
            return EVERYWHERE
        limits = cluster.derived(_limits, AttachLimits, Node)
        wanted = {disk for disk in _disks(pod, cluster) if disk[0] in limits}
        if not wanted:
            return EVERYWHERE
        self._catch_up(cluster)
        added: defaultdict[str, Floats] = defaultdict(lambda: np.zeros(len(cycle.nodes)))
        for disk in wanted:
            added[disk[0]] += 1
            added[disk[0]][list(self._rows_of.get(disk, ()))] -= 1
        over = [(more > 0) & (self._attached.get(driver, 0) + more > limits[driver]) for driver, more in added.items()]
        return Verdict.reject(np.logical_or.reduce(over), "node(s) exceed max volume count")

    def _catch_up(self, cluster: Cluster) -> None:
        attachments = cluster.derived(_attachments, Attachment, Volume, VolumeClaim, StorageClass)
        rows = self._follower.stale_rows(cluster.usage, attachments)
        if rows is None:
            self._on_row, self._rows_of, self._attached = {}, defaultdict(set), {}
        for row in range(len(cluster.nodes)) if rows is None else rows:
            name, before = cluster.nodes.names[row], self._on_row.get(row, set())
            users = (each.pod for each in cluster.residents_on(name) if each.pod.claims or each.pod.disks)
            now = self._on_row[row] = {*attachments.get(name, ()), *(d for pod in users for d in _disks(pod, cluster))}
            for disk in before ^ now:
                self._rows_of[disk] ^= {row}
                if disk[0] not in self._attached:
                    self._attached[disk[0]] = np.zeros(len(cluster.nodes))
                self._attached[disk[0]][row] += 1 if disk in now else -1


def _disks(pod: Pod, cluster: Cluster) -> Iterator[_Disk]:
    for claim in claims_of(pod, cluster):
        if volume := cluster.objects(Volume).get(claim.volume):
            yield volume.driver, volume.handle
        elif storage_class := cluster.objects(StorageClass).get(claim.storage_class):
            yield storage_class.provisioner, f"to be made for {claim.key}"
    yield from ((MIGRATED[disk.source], disk.identity) for disk in pod.disks if disk.source in MIGRATED)


def _limits(cluster: Cluster) -> dict[str, Floats]:
    limits: defaultdict[str, Floats] = defaultdict(lambda: np.full(len(cluster.nodes), np.inf))
    for name, row in cluster.nodes.rows.items():
        if known := cluster.objects(AttachLimits).get(name):
            for driver, most in known.limits.items():
                limits[driver][row] = most
    return dict(limits)


def _attachments(cluster: Cluster) -> dict[str, list[_Disk]]:
    """What is attached to each node, even if its pod has gone."""
    by_node: dict[str, list[_Disk]] = {}
    for each in cluster.objects(Attachment).values():
        if volume := cluster.objects(Volume).get(each.volume):
            by_node.setdefault(each.node, []).append((volume.driver, volume.handle))
    return by_node
