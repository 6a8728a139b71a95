"""One node: what it has, and the pods and devices on it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from berth.engine.state.cluster import Cluster
from berth.engine.state.resident import Resident
from berth.model.devices import DeviceId
from berth.model.errors import NotFound, suggestion
from berth.model.pod import CPU, MEMORY, PODS
from berth.model.quantity import spell
from berth.model.resource_claims import DEVICES, ResourceClaim, claim_use
from berth.model.well_known import zone_of
from berth.plugins.devices.inventory import Inventory, inventory_of
from berth.questions.free_capacity import FreeCapacity
from berth.questions.node_answer import DeviceOnNode, NodeAnswer, PodOnNode
from berth.questions.node_health import why_unavailable
from berth.questions.node_pools import find_pools
from berth.questions.remedy_changes import spell_taint
from berth.questions.requests import NodeRequest
from berth.questions.workloads import Workloads
from berth.questions.world import World


def describe_node(world: World, request: NodeRequest) -> NodeAnswer:
    cluster, scope, workloads = world.cluster, request.scope, Workloads(world)
    name = request.name.removeprefix("node/")
    node = cluster.nodes.get(name)
    if node is None:
        raise NotFound(f'there is no node "{name}"{suggestion(name, cluster.nodes.rows)}')
    pool = next(pool for pool in find_pools(world) if node in pool.members)
    pods = [_pod(resident, workloads) for resident in cluster.residents_on(name) if scope.includes(resident.pod)]
    return NodeAnswer(
        node=name,
        state=why_unavailable(node),
        usage=FreeCapacity(world).usage([node], pool.name, zone_of(node)),
        labels=dict(sorted(node.labels.items())),
        taints=[spell_taint(taint) for taint in node.taints],
        pods=sorted(pods, key=lambda pod: (-pod.cpu, -pod.memory, pod.pod)),
        devices=list(_devices(cluster, name)),
        warnings=world.all_warnings(),
    )


def _pod(resident: Resident, workloads: Workloads) -> PodOnNode:
    pod, owners = resident.pod, workloads.owners_of(resident.pod)
    others = ((resource, amount) for resource, amount in pod.demand.requests if resource not in (CPU, MEMORY, PODS))
    return PodOnNode(
        pod=pod.key,
        state="Reserved" if resident.reserved else "Terminating" if pod.terminating else pod.phase,
        owner=str(owners[-1]) if owners else "",
        priority=pod.priority,
        cpu=pod.demand.of(CPU) / 1000,
        memory=float(pod.demand.of(MEMORY)),
        extended={resource: spell(resource, amount) for resource, amount in others},
    )


def _devices(cluster: Cluster, node: str) -> Iterator[DeviceOnNode]:
    inventory = inventory_of(cluster)
    claims_by_device, pods_by_claim = _holders(cluster)
    for slot in inventory.slots_on(node):
        published = inventory.devices[slot]
        claims = sorted(claims_by_device[published.id])
        yield DeviceOnNode(
            driver=published.id.driver,
            pool=published.id.pool,
            device=published.id.device,
            state=_device_state(inventory, slot),
            claims=claims,
            pods=sorted({pod for claim in claims for pod in pods_by_claim[claim]}),
            taints=[f"{taint.key}:{taint.effect}" for taint in published.device.taints],
        )


def _device_state(inventory: Inventory, slot: int) -> str:
    if inventory.in_use[slot]:
        return "Allocated" if inventory.taken[slot] else "Shared"
    if inventory.short_of_counters[slot]:
        return "Overlapped"
    return "Tainted" if any(taint.blocks_allocation for taint in inventory.devices[slot].device.taints) else "Free"


def _holders(cluster: Cluster) -> tuple[defaultdict[DeviceId, set[str]], defaultdict[str, set[str]]]:
    """The claims that hold each device, and the pods that use each claim."""
    claims_by_device, pods_by_claim = defaultdict[DeviceId, set[str]](set), defaultdict[str, set[str]](set)
    results = [(key, claim.allocation or claim.allocating) for key, claim in cluster.objects(ResourceClaim).items()]
    for resident in cluster.claims.holders.values():
        placed = [allocation for allocation in resident.allocations if allocation.plugin == DEVICES]
        results += [(allocation.key, claim_use(allocation).result) for allocation in placed]
        for key in resident.pod.resource_claim_keys | {allocation.key for allocation in placed}:
            pods_by_claim[key].add(resident.pod.key)
    for key, result in results:
        for device in result.devices if result else ():
            if not device.admin_access:
                claims_by_device[device.device_id].add(key)
    return claims_by_device, pods_by_claim
