from __future__ import annotations

from collections.abc import Hashable, Iterator

from berth.engine.arrays import Mask
from berth.engine.framework.plugin import Cycle, Filter
from berth.engine.framework.verdict import EVERYWHERE, Rejection, Verdict, first_only
from berth.engine.state.cluster import Cluster, Tracker
from berth.engine.state.node_counts import KeyedCounts, NodeCounts
from berth.engine.state.resident import Resident
from berth.model.decision import ClusterEvent
from berth.model.pod import Pod
from berth.plugins.claims import claims_of
from berth.plugins.storage_outages import ReadsStorage

_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
)
_SHARED_FOR_READING = ("gcePersistentDisk", "iscsi", "rbd")


class VolumeRestrictions(ReadsStorage, Filter):
    """Keeps pods from sharing a disk or a claim that cannot be shared."""

    wakes_on = ClusterEvent.DEPARTURES | ClusterEvent.OBJECTS
    reads = "namespace", "claims", "uid_as_claim_owner", "disks"
    only_for = "claims", "disks"

    def filter(self, cycle: Cycle) -> Verdict:
        if not (cycle.pod.claims or cycle.pod.disks):
            return EVERYWHERE
        free = cycle.nodes.all
        for key in _clashing_disks(cycle.pod):
            free = free & cycle.cluster.tracker(VolumesInUse).users.unused(key)
        rejections = [Rejection(~free, "node(s) had no available disk")]
        if any(_rivals_for_claims(cycle)):
            rejections.append(Rejection(cycle.nodes.all, _IN_USE))
        return Verdict.of(*first_only(rejections))

    def beyond_preemption(self, cycle: Cycle, below: int) -> Mask:
        hopeless = ~cycle.nodes.all
        for key in _clashing_disks(cycle.pod):
            hopeless = hopeless | cycle.cluster.tracker(VolumesInUse).users.used_beyond_preemption(key, below)
        for rivals in _rivals_for_claims(cycle):
            hopeless = hopeless | (rivals.preemptible(below, cycle.nodes) < sum(rivals.by_node.values()))
        return hopeless


class VolumesInUse(Tracker):
    kinds = (Pod,)

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.users = KeyedCounts(cluster.nodes)

    def resident_moved(self, resident: Resident, sign: int) -> None:
        pod = resident.pod
        for claim in pod.claims:
            self.users.add((pod.namespace, claim.name), resident, sign)
        for disk in pod.disks:
            self.users.add((disk.source, disk.identity, disk.read_only), resident, sign)


def _clashing_disks(pod: Pod) -> Iterator[Hashable]:
    for disk in pod.disks:
        shareable = disk.source in _SHARED_FOR_READING
        if shareable or disk.source == "awsElasticBlockStore":
            yield disk.source, disk.identity, False
            if not (shareable and disk.read_only):
                yield disk.source, disk.identity, True


def _rivals_for_claims(cycle: Cycle) -> Iterator[NodeCounts]:
    """For each claim that only one pod may use: those that do."""
    for claim in claims_of(cycle.pod, cycle.cluster):
        if "ReadWriteOncePod" in claim.modes:
            rivals = cycle.cluster.tracker(VolumesInUse).users.get((claim.namespace, claim.name))
            yield from [rivals] if rivals else []
