"""What the plugin DynamicResources does at each extension point."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import Floats, Mask
from berth.engine.framework.plugin import STRANDED_CLAIMS, ChoosesDevices, Cycle, FilterError
from berth.engine.framework.verdict import EVERYWHERE, Rejection, Verdict
from berth.engine.kernels import kernels
from berth.engine.state.cluster import Cluster
from berth.engine.state.pod_claims import PodClaim, claims_of
from berth.model.devices import DeviceClass
from berth.model.pod import Allocation, Pod
from berth.model.resource_claims import DEVICES, MAX_CONSUMERS_OF_A_CLAIM, ClaimUse, ResourceClaim
from berth.plugins.devices.demand import DeviceDemand
from berth.plugins.devices.feasibility import Outcome, Problems
from berth.plugins.devices.matching import matcher_of
from berth.plugins.devices.reasons import CANNOT_ALLOCATE, GAVE_UP, NOT_AVAILABLE
from berth.plugins.devices.results import allocation_result
from berth.plugins.devices.search import Pick, Wanted


def verdict(cycle: Cycle, binding_seconds: float) -> Verdict:
    pod, cluster, nodes = cycle.pod, cycle.cluster, cycle.nodes
    claims, problem = claims_of(pod, cluster)
    if problem := problem or next(filter(None, (_obstacle(claim, pod, cluster) for claim in claims)), ""):
        return Verdict.refuse_pod(nodes.all, problem)
    demand = DeviceDemand(pod, claims, cluster)
    if not demand:
        return EVERYWHERE
    cycle.state[DEVICES] = demand
    passed_so_far = kernels.all_of([nodes.all, *cycle.passed_so_far])
    outcomes = _outcomes(demand, cluster, passed_so_far)
    allocatable, available, stranded = outcomes == Outcome.FITS, nodes.all, []
    for claim in claims:
        if claim.claim and claim.allocation is not None:
            has_failed = claim.claim.binding_has_failed(allocated_before=cycle.now - binding_seconds)
            usable_from = ~nodes.all if has_failed else nodes.matching(claim.allocation.node_terms)
            available = available & usable_from
            if (passed_so_far & allocatable & ~usable_from).any() and _may_deallocate(claim.claim, pod, cluster):
                stranded.append(claim.key)
    if stranded:
        cycle.state[STRANDED_CLAIMS] = tuple(stranded)
    return Verdict(allocatable & available, partial(_rejections, demand, cluster, outcomes, available))


def beyond_preemption(cycle: Cycle, below: int) -> Mask | None:
    """Where it lacks devices, and no pod that could be preempted has any."""
    if (demand := cycle.state.get(DEVICES)) is None:
        return None
    cluster = cycle.cluster
    holders = {resident.node for resident in cluster.claims.holders.values() if resident.pod.priority < below}
    return np.asarray((_outcomes(demand, cluster, ~cycle.nodes.all) != Outcome.FITS) & ~cycle.nodes.named(holders))


def most_on_each_node(cycle: Cycle) -> Floats | None:
    """Going by the plain requests of the claims that are the pod's alone, for devices that cannot be shared."""
    pod, cluster, matcher = cycle.pod, cycle.cluster, matcher_of(cycle.cluster)
    own = [claim for claim in claims_of(pod, cluster).claims if not claim.claim or claim.claim.owner_uid == pod.uid]
    if matcher.inventory.shareable.any() or any(cluster.claims.is_held(claim.key) for claim in own):
        return None
    most = np.full(len(cycle.nodes), np.inf)
    for nodes, wanted in DeviceDemand(pod, own, cluster).by_nodes():
        for request in (request for claim in wanted for request in claim.spec.requests):
            (_, exact), *others = request.alternatives
            is_plain = not (others or exact.admin_access) and exact.device_class in cluster.objects(DeviceClass)
            if is_plain and exact.count:
                most = np.where(nodes, np.minimum(most, matcher.free_by_node(exact) // exact.count), most)
    return most


def reserve(cycle: Cycle, node: str) -> list[Allocation]:
    demand: DeviceDemand | None = cycle.state.get(DEVICES)
    return _allocate(cycle, demand, node) if demand else []


def adopt(cycle: Cycle, node: str) -> list[Allocation]:
    """A bound pod from a file that was written by hand has devices too, though no claim says which."""
    pod, cluster = cycle.pod, cycle.cluster
    if node not in cycle.nodes.rows:
        return []
    claims = claims_of(pod, cluster).claims
    unrecorded = [claim for claim in claims if not claim.claim or not (claim.claim.version or claim.claim.allocation)]
    demand = DeviceDemand(pod, unrecorded, cluster)
    if pod.extended_resource_claim:
        demand.extended.clear()
    try:
        return _allocate(cycle, demand, node)
    except FilterError:
        if unrecorded:
            raise
        return []  # its extended resources were a device plugin's, which has stopped


def _obstacle(claim: PodClaim, pod: Pod, cluster: Cluster) -> str:
    """Why no node will do for the claim."""
    if claim.claim and claim.allocation is not None:
        consumers = cluster.claims.consumers_of(claim.claim)
        if pod.uid in consumers:
            return ""
        if len(consumers) >= MAX_CONSUMERS_OF_A_CLAIM:
            return "resourceclaim in use"
        if _is_being_freed(claim, pod, cluster):
            return "resourceclaim is being freed for a pod that has preempted"
        return ""
    if claim.spec.unsupported:
        return f"resource claim {claim.key} has {claim.spec.unsupported}, which berth does not support"
    for request in claim.spec.requests:
        for name, exact in request.alternatives:
            if exact.device_class not in cluster.objects(DeviceClass):
                return f"request {name}: device class {exact.device_class} does not exist"
    return ""


def _is_being_freed(claim: PodClaim, pod: Pod, cluster: Cluster) -> bool:
    """If the victims' replacements could join their shared claim, it would never give up its devices."""
    return any(
        held.pod.priority >= pod.priority
        and any(claim.key in victim.resource_claim_keys for victim in held.victims)
        and any(allocation.plugin == DEVICES and allocation.key != claim.key for allocation in held.allocations)
        and claim.key not in held.pod.resource_claim_keys
        for held in cluster.reservations.values()
    )


def _may_deallocate(claim: ResourceClaim, pod: Pod, cluster: Cluster) -> bool:
    return claim.allocation is not None and cluster.claims.consumers_of(claim) <= {pod.uid}


def _outcomes(demand: DeviceDemand, cluster: Cluster, wanted_nodes: Mask) -> NDArray[np.int8]:
    """Raises FilterError if the search fails on one of the wanted nodes."""
    outcomes = np.full(len(cluster.nodes), Outcome.FITS, np.int8)
    with cluster.claims.set_aside(demand.replaced_keys):
        for nodes, wanted in demand.by_nodes():
            if not wanted:
                continue
            problem = cluster.tracker(Problems).of(matcher_of(cluster), wanted)
            outcomes = np.where(nodes, problem.outcomes(wanted, wanted_nodes), outcomes)
            if kernels.count(failing := (outcomes == Outcome.ERROR) & nodes & wanted_nodes):
                problem.picks(wanted, cluster.nodes.names[int(failing.argmax())])  # which raises it
    return outcomes


def _rejections(
    demand: DeviceDemand, cluster: Cluster, outcomes: NDArray[np.int8], available: Mask
) -> Iterator[Rejection]:
    has_such_devices = ~cluster.nodes.all
    for nodes, wanted in demand.by_nodes():
        problem = cluster.tracker(Problems).of(matcher_of(cluster), wanted)
        has_such_devices |= nodes & problem.could_fit_if_unused()
    no_fit = (outcomes == Outcome.NO_FIT) | (outcomes == Outcome.ERROR)
    yield Rejection(no_fit, CANNOT_ALLOCATE, has_such_devices & available)
    yield Rejection(outcomes == Outcome.GAVE_UP, GAVE_UP, False)
    yield Rejection((outcomes == Outcome.FITS) & ~available, NOT_AVAILABLE, False)


def _allocate(cycle: Cycle, demand: DeviceDemand, node: str) -> list[Allocation]:
    """Raises FilterError if the claims cannot be allocated there."""
    pod, cluster, wanted = cycle.pod, cycle.cluster, demand.on(node)
    with cluster.claims.set_aside(demand.replaced_keys):
        picks = dict(zip((claim.key for claim in wanted), _picks(cycle, wanted, node), strict=True)) if wanted else {}
    inventory, allocations = matcher_of(cluster).inventory, []
    for claim in demand.claims:
        uid, result = claim.claim.uid if claim.claim else "", claim.allocation
        if result is None:
            result = allocation_result(inventory, picks[claim.key], node, f"{claim.key} {uid or pod.uid}")
        allocations.append(ClaimUse(result, uid, implied=claim.claim is None).as_allocation(claim.key))
    if (key := demand.extended_key) in picks:
        result = allocation_result(inventory, picks[key], node, f"{key} {pod.uid}")
        classes = tuple((request.name, request.alternatives[0][1].device_class) for request in wanted[-1].spec.requests)
        allocations.append(ClaimUse(result, implied=True, extended_classes=classes).as_allocation(key))
    return allocations


def _picks(cycle: Cycle, wanted: Sequence[Wanted], node: str) -> list[list[Pick]]:
    problem = cycle.cluster.tracker(Problems).of(matcher_of(cycle.cluster), wanted)
    scorers = (getattr(plugin, "inner", plugin) for plugin in cycle.score_plugins)  # another party's is in an adapter
    chooser = next((plugin for plugin in scorers if isinstance(plugin, ChoosesDevices)), None)
    picks = problem.picks(wanted, node, chooser.device_order(cycle, node) if chooser else ())
    if picks is None:
        raise FilterError(f"{CANNOT_ALLOCATE} on {node}")
    return picks
