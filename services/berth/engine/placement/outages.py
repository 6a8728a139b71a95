"""What must wait while a kind cannot be read.

A pod waits if a hard rule for it may depend on the kind. What only feeds a score goes on with the objects last read.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from berth.engine.state.cluster import Cluster
from berth.model.kinds import MACHINE_DEPLOYMENTS
from berth.model.outage import EVERY_NAMESPACE, Outage
from berth.model.pod import Pod
from berth.model.queues import DEFAULT_QUEUE, QUEUE_LABEL
from berth.model.storage import AttachLimits, Driver, VolumeClaim
from berth.model.telemetry import POLICY_LABEL
from berth.model.wire.pod import pod_group_resource

_CONTROLLERS = "ReplicaSet", "StatefulSet", "ReplicationController"


def awaited_kind(pod: Pod, cluster: Cluster, *, hard_default_spread: bool = False) -> str:
    """Why the pod cannot be evaluated without a kind that is out, if that is so.

    `hard_default_spread` says that the pod's profile has a default spread rule with DoNotSchedule.
    """
    for _, outage in sorted(cluster.objects(Outage).items()):
        if outage.kind in _NEEDS:
            subject, needs = _NEEDS[outage.kind]
            if needs(pod, cluster, outage):
                return f"{subject} {outage.name}, which cannot be read: {outage.why}"
        elif hard_default_spread and _is_spread_by(pod, outage.kind):
            return f"its default spread rules need {outage.name}, which cannot be read: {outage.why}"
    return ""


def prevents_resizing(outages: Iterable[Outage]) -> bool:
    """An order rests on the group's size, and on the capacity that DaemonSets leave on a new node."""
    return any(outage.name == MACHINE_DEPLOYMENTS.resource or outage.kind == "DaemonSet" for outage in outages)


def _uses_pod_groups(pod: Pod, cluster: Cluster, outage: Outage) -> bool:
    """Even a gang that states its size, since a PodGroup would overrule that."""
    return pod_group_resource(pod) == outage.name


def _is_in_a_queue(pod: Pod, cluster: Cluster, outage: Outage) -> bool:
    """As far as is known. To hold back every pod that an unread Queue might claim would stop the whole cluster."""
    if pod.labels.get(QUEUE_LABEL, DEFAULT_QUEUE) != DEFAULT_QUEUE or cluster.shares.queue_of(pod) != DEFAULT_QUEUE:
        return True
    default = cluster.shares.queues.get(DEFAULT_QUEUE)
    return bool(default and default.quota) or pod.namespace in outage.namespaces or EVERY_NAMESPACE in outage.namespaces


def _has_telemetry_policy(pod: Pod, cluster: Cluster, outage: Outage) -> bool:
    return POLICY_LABEL in pod.labels


def _has_volumes(pod: Pod, cluster: Cluster, outage: Outage) -> bool:
    return bool(pod.claims or pod.disks)


def _counts_toward_a_limit(pod: Pod, cluster: Cluster, outage: Outage) -> bool:
    return _has_volumes(pod, cluster, outage) and any(node.limits for node in cluster.objects(AttachLimits).values())


def _needs_claims(pod: Pod, cluster: Cluster, outage: Outage) -> bool:
    """Its own, or those of the pods with which an inline disk shares a node's attach limit."""
    return bool(pod.claims) or _counts_toward_a_limit(pod, cluster, outage)


def _has_unbound_claim(pod: Pod, cluster: Cluster, outage: Outage) -> bool:
    claims = (cluster.objects(VolumeClaim).get(f"{pod.namespace}/{claim.name}") for claim in pod.claims)
    return any(claim and not claim.bound for claim in claims)


def _needs_classes(pod: Pod, cluster: Cluster, outage: Outage) -> bool:
    """Other pods' volumes that are still to be made count toward an attach limit by their class."""
    return _has_unbound_claim(pod, cluster, outage) or _counts_toward_a_limit(pod, cluster, outage)


def _needs_capacity(pod: Pod, cluster: Cluster, outage: Outage) -> bool:
    drivers = cluster.objects(Driver).values()
    return _has_unbound_claim(pod, cluster, outage) and any(driver.reports_capacity for driver in drivers)


def _is_spread_by(pod: Pod, kind: str) -> bool:
    by_controller = kind in _CONTROLLERS and pod.owner is not None and pod.owner.kind == kind
    return not pod.shape.spread and (by_controller or (kind == "Service" and bool(pod.labels)))


# By the model's kind: how the reason begins, and whether a pod needs the kind.
_NEEDS: dict[str, tuple[str, Callable[[Pod, Cluster, Outage], bool]]] = {
    "PodGroup": ("its gang needs", _uses_pod_groups),
    "FairQueue": ("its queue's quota needs", _is_in_a_queue),
    "TelemetryPolicy": ("its telemetry policy needs", _has_telemetry_policy),
    "VolumeClaim": ("its volumes need", _needs_claims),
    "Volume": ("its volumes need", _needs_claims),
    "AttachLimits": ("its volumes need", _has_volumes),
    "Attachment": ("its volumes need", _counts_toward_a_limit),
    "StorageClass": ("its volumes need", _needs_classes),
    "Driver": ("its volumes need", _has_unbound_claim),
    "Capacity": ("its volumes need", _needs_capacity),
}
