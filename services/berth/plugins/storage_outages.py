"""Which pods' volumes depend on a storage kind that cannot be read."""

from __future__ import annotations

from collections.abc import Callable

from berth.engine.framework.plugin import Plugin
from berth.engine.state.cluster import Cluster
from berth.model.outage import Outage
from berth.model.pod import Pod
from berth.model.storage import AttachLimits, Driver
from berth.plugins.claims import claims_of


class ReadsStorage(Plugin):
    def need_for(self, outage: Outage, pod: Pod, cluster: Cluster) -> str:
        needs = _NEEDS.get(outage.kind)
        return "its volumes need" if needs and needs(pod, cluster) else ""


def _has_volumes(pod: Pod, cluster: Cluster) -> bool:
    return bool(pod.claims or pod.disks)


def _counts_toward_a_limit(pod: Pod, cluster: Cluster) -> bool:
    return _has_volumes(pod, cluster) and any(node.limits for node in cluster.objects(AttachLimits).values())


def _needs_claims(pod: Pod, cluster: Cluster) -> bool:
    """Its own, or those of the pods with which an inline disk shares a node's attach limit."""
    return bool(pod.claims) or _counts_toward_a_limit(pod, cluster)


def _has_unbound_claim(pod: Pod, cluster: Cluster) -> bool:
    return any(not claim.bound for claim in claims_of(pod, cluster))


def _needs_classes(pod: Pod, cluster: Cluster) -> bool:
    """Other pods' volumes that are still to be made count toward an attach limit by their class."""
    return _has_unbound_claim(pod, cluster) or _counts_toward_a_limit(pod, cluster)


def _needs_capacity(pod: Pod, cluster: Cluster) -> bool:
    drivers = cluster.objects(Driver).values()
    return _has_unbound_claim(pod, cluster) and any(driver.reports_capacity for driver in drivers)


_NEEDS: dict[str, Callable[[Pod, Cluster], bool]] = {
    "VolumeClaim": _needs_claims,
    "Volume": _needs_claims,
    "AttachLimits": _has_volumes,
    "Attachment": _counts_toward_a_limit,
    "StorageClass": _needs_classes,
    "Driver": _has_unbound_claim,
    "Capacity": _needs_capacity,
}
