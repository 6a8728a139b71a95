"""All that a pod needs allocated: its claims, and one more for its extended resources where a node lacks those."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from berth.engine.arrays import Mask
from berth.engine.state.cluster import Cluster
from berth.engine.state.pod_claims import PodClaim, claims_of
from berth.model.pod import Pod
from berth.model.resource_claims import ClaimSpec, DeviceRequest, ExactRequest
from berth.plugins.devices.search import Wanted


class DeviceDemand:
    def __init__(self, pod: Pod, claims: Sequence[PodClaim], cluster: Cluster) -> None:
        self._cluster = cluster
        self.claims = claims
        self.unallocated = [Wanted(claim.key, claim.spec) for claim in claims if claim.allocation is None]
        classes = cluster.extended_resources.classes
        # A request for each extended resource that a class stands behind, named after the resource.
        self.extended = [
            DeviceRequest(resource, ((resource, ExactRequest(classes[resource], count=count)),))
            for resource, count in cluster.extended_resources.among(pod.demand)
        ]
        self.extended_key = f"{pod.key}-extended-resources"
        # The claims whose new allocation would take the place of whatever is held for them now.
        self.replaced_keys = [claim.key for claim in claims if claim.claim and claim.allocation is None]

    @classmethod
    def of(cls, pod: Pod, cluster: Cluster) -> DeviceDemand:
        return cls(pod, claims_of(pod, cluster).claims, cluster)

    def __bool__(self) -> bool:
        return bool(self.claims or self.extended)

    def by_nodes(self) -> Iterator[tuple[Mask, list[Wanted]]]:
        """The claims to allocate, for each set of nodes that lack the same extended resources."""
        parts: list[tuple[Mask, list[DeviceRequest]]] = [(self._cluster.nodes.all, [])]
        for request in self.extended:
            lacks = self._cluster.usage.of(request.name)[0] == 0
            with_request = [(nodes & lacks, [*requests, request]) for nodes, requests in parts]
            without = [(nodes & ~lacks, requests) for nodes, requests in parts]
            parts = [part for part in (*with_request, *without) if part[0].any()]
        for nodes, requests in parts:
            yield nodes, self._with_extended(requests)

    def on(self, node: str) -> list[Wanted]:
        nodes = self._cluster.nodes
        allocatable = nodes.in_rows[nodes.rows[node]].allocatable
        return self._with_extended([request for request in self.extended if not allocatable.get(request.name)])

    def _with_extended(self, requests: list[DeviceRequest]) -> list[Wanted]:
        if not requests:
            return self.unallocated
        return [*self.unallocated, Wanted(self.extended_key, ClaimSpec(tuple(requests)))]
