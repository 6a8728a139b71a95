"""What resource claims use of a ResourceQuota, under the names `CLASS.deviceclass.resource.k8s.io/devices`."""

from __future__ import annotations

from collections import Counter

from berth.engine.state.cluster import Cluster
from berth.engine.state.pod_claims import new_devices_by_class
from berth.model.pod import Pod
from berth.model.resource_claims import QUOTA_SUFFIX, ResourceClaim, devices_by_class

CLAIM_COUNT = "count/resourceclaims.resource.k8s.io"


class DeviceUsage:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def of_pod(self, pod: Pod) -> Counter[str]:
        """The claims that are made for it, and go with it."""
        if pod.finished or not pod.resource_claims:
            return Counter()
        claims = Counter({CLAIM_COUNT: sum(bool(entry.template) for entry in pod.resource_claims)})
        return claims + _by_quota_name(new_devices_by_class(pod, self._cluster))

    def of_other_claims(self, namespace: str) -> Counter[str]:
        """Those that were not made from a pod's template."""
        claims = self._cluster.objects(ResourceClaim).values()
        own = [claim for claim in claims if claim.namespace == namespace and not claim.is_from_a_template]
        devices = sum((devices_by_class(claim.spec) for claim in own), Counter[str]())
        return Counter({CLAIM_COUNT: len(own)}) + _by_quota_name(devices)


def _by_quota_name(by_class: Counter[str]) -> Counter[str]:
    return Counter({device_class + QUOTA_SUFFIX: count for device_class, count in by_class.items()})
