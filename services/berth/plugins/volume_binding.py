from __future__ import annotations

from berth.engine.framework.plugin import Cycle, Filter, Reserve
from berth.engine.framework.verdict import EVERYWHERE, Rejection, Verdict
from berth.engine.state.cluster import Cluster
from berth.model.decision import ClusterEvent
from berth.model.pod import Allocation
from berth.model.storage import VOLUMES, StorageClass, Volume, VolumeClaim
from berth.plugins.claims import claims_of, unusable_claim
from berth.plugins.storage_outages import ReadsStorage
from berth.plugins.volume_matching import VolumeMatch
from berth.plugins.volume_pre_bind import VolumePreBind


class VolumeBinding(ReadsStorage, Filter, Reserve, VolumePreBind):
    """Keeps pods where their volumes are, or can be found or made.

    An allocation's key is the claim's, and its value the chosen volume, or nothing if one is to be made.
    """

    wakes_on = ClusterEvent.OBJECTS | ClusterEvent.DEPARTURES
    reads = "namespace", "claims", "uid_as_claim_owner"
    only_for = ("claims",)

    def filter(self, cycle: Cycle) -> Verdict:
        pod, cluster, nodes = cycle.pod, cycle.cluster, cycle.nodes
        if not pod.claims:
            return EVERYWHERE
        if reason := unusable_claim(pod, cluster):
            return Verdict.refuse_pod(nodes.all, reason)
        claims = claims_of(pod, cluster)
        if not all(claim.bound or _waits_for_pod(claim, cluster) for claim in claims):
            return Verdict.refuse_pod(nodes.all, "pod has unbound immediate PersistentVolumeClaims")
        near, rejections = nodes.all, []
        for claim in (claim for claim in claims if claim.bound):
            if not (volume := cluster.objects(Volume).get(claim.volume)):
                return Verdict.refuse_pod(nodes.all, f'persistentvolume "{claim.volume}" not found')
            near = near & nodes.matching(volume.node_terms)
        rejections.append(Rejection(~near, "node(s) didn't match PersistentVolume's node affinity", False))
        if unbound := [claim for claim in claims if not claim.bound]:
            match = cycle.state[self.name] = VolumeMatch(cluster, unbound)
            too_full = match.possible & ~match.within_capacity
            rejections.append(
                Rejection(~match.possible, "node(s) didn't find available persistent volumes to bind", False)
            )
            rejections.append(Rejection(too_full, "node(s) did not have enough free storage", False))
        return Verdict.of(*rejections)

    def reserve(self, cycle: Cycle, node: str) -> list[Allocation]:
        match: VolumeMatch | None = cycle.state.get(self.name)
        volumes = match.volumes_on(cycle.nodes.rows[node]) if match else {}
        return [Allocation(VOLUMES, claim, volume) for claim, volume in volumes.items()]


def _waits_for_pod(claim: VolumeClaim, cluster: Cluster) -> bool:
    storage_class = cluster.objects(StorageClass).get(claim.storage_class)
    return bool(storage_class and storage_class.waits_for_pod and not claim.volume)
