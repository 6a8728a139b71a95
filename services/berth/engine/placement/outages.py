"""What must wait while a kind cannot be read.

A pod waits if a hard rule for it may depend on the kind. What only feeds a score goes on with the objects last read.
"""

from __future__ import annotations

from collections.abc import Iterable

from berth.engine.framework.profile import Profile
from berth.engine.state.cluster import Cluster
from berth.model.kinds import MACHINE_DEPLOYMENTS
from berth.model.outage import EVERY_NAMESPACE, Outage
from berth.model.pod import Pod
from berth.model.queues import DEFAULT_QUEUE, QUEUE_LABEL
from berth.model.wire.pod import pod_group_resource


def awaited_kind(pod: Pod, cluster: Cluster, profile: Profile) -> str:
    """Why the pod cannot be evaluated without a kind that is out, if that is so."""
    for _, outage in sorted(cluster.objects(Outage).items()):
        if need := _need_for(outage, pod, cluster, profile):
            return f"{need} {outage.name}, which cannot be read: {outage.why}"
    return ""


def _need_for(outage: Outage, pod: Pod, cluster: Cluster, profile: Profile) -> str:
    if outage.kind == "PodGroup":  # even for a gang that states its size, since a PodGroup would overrule that
        return "its gang needs" if pod_group_resource(pod) == outage.name else ""
    if outage.kind == "KueueTopology":  # its wider levels are part of what is required
        return "its required topology needs" if pod.gang and pod.gang.pod_set and pod.gang.pod_set.required else ""
    if outage.kind == "FairQueue":
        return "its queue's quota needs" if _is_in_a_queue(pod, cluster, outage) else ""
    if outage.kind == "VolcanoQueue":
        return "its queue's capability needs" if cluster.shares.names_a_volcano_queue(pod) else ""
    return next(filter(None, (plugin.need_for(outage, pod, cluster) for plugin in profile.filter)), "")


def prevents_resizing(outages: Iterable[Outage]) -> bool:
    """An order rests on the group's size, and on the capacity that DaemonSets leave on a new node."""
    return any(outage.name == MACHINE_DEPLOYMENTS.resource or outage.kind == "DaemonSet" for outage in outages)


def _is_in_a_queue(pod: Pod, cluster: Cluster, outage: Outage) -> bool:
    """As far as is known. To hold back every pod that an unread Queue might claim would stop the whole cluster."""
    if pod.labels.get(QUEUE_LABEL, DEFAULT_QUEUE) != DEFAULT_QUEUE or cluster.shares.queue_of(pod) != DEFAULT_QUEUE:
        return True
    return cluster.shares.has_quota(pod) or pod.namespace in outage.namespaces or EVERY_NAMESPACE in outage.namespaces
