"""Devices in figures, for people."""

from __future__ import annotations

from typing import NamedTuple

from berth.engine.state.cluster import Cluster
from berth.model.pod import Pod
from berth.model.resource_claims import ExactRequest
from berth.plugins.devices.demand import DeviceDemand
from berth.plugins.devices.inventory import inventory_of
from berth.plugins.devices.matching import matcher_of


class RequestFit(NamedTuple):
    """How one request of a pod, or one of its subrequests, fares by itself."""

    claim: str
    request: str
    asks: ExactRequest
    matching: int  # devices that pass the selectors, and have the capacity
    tolerated: int  # of those, the ones with no taint in the way
    free: int  # of those, the ones that could be allocated now
    nodes: int  # that have enough free

    @property
    def text(self) -> str:
        wanted = f"{self.asks.count or 'all'} of class {self.asks.device_class}"
        tainted = f", {self.matching - self.tolerated} tainted" if self.tolerated < self.matching else ""
        return f"request {self.request} asks for {wanted}: {self.matching} matching{tainted}, {self.free} free"


def request_fits(pod: Pod, cluster: Cluster, node: str = "") -> list[RequestFit]:
    """For all that is still to be allocated for the pod: in the whole cluster, or on one node."""
    demand, fits = DeviceDemand.of(pod, cluster), []
    wanted = demand.on(node) if node else max((claims for _, claims in demand.by_nodes()), key=len, default=[])
    with cluster.claims.set_aside(demand.replaced_keys):
        matcher = matcher_of(cluster)
        inventory = matcher.inventory
        slots = inventory.slots_on(node) if node else list(inventory.devices)
        nodes = cluster.nodes.named([node]) if node else cluster.nodes.all
        for claim in wanted:
            for name, exact in (alternative for request in claim.spec.requests for alternative in request.alternatives):
                candidates, free_by_node = matcher.candidates(exact), matcher.free_by_node(exact)
                needed = exact.count or inventory.by_node(candidates.matches).clip(1)
                masks = candidates.matches, candidates.usable, matcher.free(exact)
                matching, tolerated, free = (int(mask[slots].sum()) for mask in masks)
                with_enough = int((nodes & (free_by_node >= needed)).sum())
                fits.append(RequestFit(claim.key, name, exact, matching, tolerated, free, with_enough))
    return fits


def shortfall_on(pod: Pod, cluster: Cluster, node: str) -> str:
    """Why the pod's claims cannot be allocated on the node."""
    by_request: dict[tuple[str, str], list[RequestFit]] = {}
    for fit in request_fits(pod, cluster, node):
        by_request.setdefault((fit.claim, fit.request.partition("/")[0]), []).append(fit)
    unmet = [fit for fits in by_request.values() if not any(fit.nodes for fit in fits) for fit in fits]
    if unmet:
        return "; ".join([*(fit.text for fit in unmet), *_pool_problems(cluster, node)])
    return "each request could be met alone, but not together, within the constraints and the partitions' counters"


def _pool_problems(cluster: Cluster, node: str) -> list[str]:
    return [
        f"pool {pool.name} " + (f"has {pool.duplicate} twice" if pool.duplicate else "lacks a slice")
        for pool in inventory_of(cluster).unsettled_pools_on(node)
    ]
