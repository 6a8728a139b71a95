from __future__ import annotations

from berth.engine.framework.plugin import Cycle, Filter
from berth.engine.framework.verdict import EVERYWHERE, Rejection, Verdict, first_only
from berth.model.decision import ClusterEvent
from berth.plugins.claims import claims_of

_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
)
_SHARED_FOR_READING = ("gcePersistentDisk", "iscsi", "rbd")


class VolumeRestrictions(Filter):
    """Keeps pods from sharing a disk or a claim that cannot be shared."""

    wakes_on = ClusterEvent.DEPARTURES | ClusterEvent.OBJECTS
    skips_plain_pods = True

    def filter(self, cycle: Cycle) -> Verdict:
        pod, cluster = cycle.pod, cycle.cluster
        if not (pod.claims or pod.disks):
            return EVERYWHERE
        free = cycle.nodes.all
        for disk in pod.disks:
            shareable = disk.source in _SHARED_FOR_READING
            if shareable or disk.source == "awsElasticBlockStore":
                for read_only in (False,) if shareable and disk.read_only else (False, True):
                    free = free & cluster.unmarked("disk", disk.source, disk.identity, read_only)
        rejections = [Rejection(~free, "node(s) had no available disk")]
        exclusive = (claim for claim in claims_of(pod, cluster) if "ReadWriteOncePod" in claim.modes)
        if any(cluster.marked("claim", claim.namespace, claim.name) for claim in exclusive):
            rejections.append(Rejection(cycle.nodes.all, _IN_USE))
        return Verdict.of(*first_only(rejections))
