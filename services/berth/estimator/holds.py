"""What keeps a node from being drained, whatever the other nodes have free. For scale-down and savings alike."""

from __future__ import annotations

from collections.abc import Iterator

from berth.engine.placement.basic_groups import is_independent
from berth.engine.state.budgets import Disruptions, budgets_of
from berth.engine.state.cluster import Cluster
from berth.engine.state.resident import Resident
from berth.estimator.node_budgets import disruption_reason, is_disrupted, node_pool_of
from berth.model.draining import SAFE_TO_EVICT, forbids_disruption, is_leaving
from berth.model.node import Node
from berth.model.node_pools import NodePool
from berth.model.pod import Pod
from berth.model.storage import VolumeClaim
from berth.model.well_known import is_control_plane, is_virtual


def pods_to_move(cluster: Cluster, node: str) -> list[Pod]:
    """The largest first."""
    pods = [pod for pod in cluster.pods_on(node) if not (pod.belongs_to_its_node or pod.terminating)]
    return sorted(pods, key=lambda pod: (-pod.demand.scored_cpu, pod.key))


def what_holds(cluster: Cluster, node: Node, now: float) -> str:
    """Empty if nothing does. A disruption budget holds a node only if it allows not even one eviction."""
    return next(filter(None, _holds(cluster, node, now)), "")


def is_permanent(node: Node) -> bool:
    """Whether it would stay in any group, and with no pod."""
    return is_virtual(node) or is_control_plane(node)


def takes_no_pods(node: Node) -> bool:
    """Whether no pod should be moved to it, even if the filters would allow that."""
    return is_disrupted(node) or is_virtual(node)


def _holds(cluster: Cluster, node: Node, now: float) -> Iterator[str]:
    if is_virtual(node):
        yield "it is a virtual node, whose pods are billed one by one"
    if is_control_plane(node):
        yield "it is a control-plane node"
    if is_leaving(node):
        yield "it is being removed already"
    if annotation := forbids_disruption(node):
        yield f"it has {annotation}"
    for resident in sorted(cluster.residents_on(node.name), key=lambda resident: resident.pod.key):
        yield _hold_of_resident(resident, cluster)
    pods = pods_to_move(cluster, node.name)
    for pod in pods:
        if objection := Disruptions(cluster).objection([pod]):
            yield f"{pod.key} may not be evicted: {objection}"
    yield _shared_disk(pods, cluster)
    if node_pool := node_pool_of(node, cluster):
        yield _hold_of_node_pool(node_pool, node, pods, now)


def _hold_of_resident(resident: Resident, cluster: Cluster) -> str:
    pod = resident.pod
    if resident.reserved:
        return f"it is reserved for {pod.key}"
    if pod.terminating:
        return ""
    if annotation := forbids_disruption(pod):
        return f"{pod.key} has {annotation}"
    if pod.belongs_to_its_node:
        return ""
    if not pod.node_name:
        return f"{pod.key} is pending, and is to run there"
    return _why_not_evicted(pod, cluster)


def _why_not_evicted(pod: Pod, cluster: Cluster) -> str:
    if pod.unsupported:
        return f"{pod.key} could not be placed again: {pod.unsupported[0]}"
    if pod.gang and not is_independent(pod, cluster):
        return f"{pod.key} is a member of the gang {pod.gang.name}"
    if pod.annotations.get(SAFE_TO_EVICT) == "true":
        return ""
    if pod.owner is None:
        return f"{pod.key} has no controller to make it again"
    if pod.local_storage and not pod.local_storage_in_memory:
        return f'{pod.key} has local storage, and lacks {SAFE_TO_EVICT}: "true"'
    if pod.namespace == "kube-system" and not budgets_of(pod, cluster):
        return f"{pod.key} is a system pod with no PodDisruptionBudget"
    return ""


def _shared_disk(pods: list[Pod], cluster: Cluster) -> str:
    """The scheduler would let the first to move go anywhere, but it could not start while the other has the disk."""
    users: dict[str, Pod] = {}
    for pod in pods:
        for key in (f"{pod.namespace}/{claim.name}" for claim in pod.claims):
            claim = cluster.objects(VolumeClaim).get(key)
            if claim and claim.modes == ("ReadWriteOnce",) and users.setdefault(key, pod) is not pod:
                return f"{users[key].key} and {pod.key} share the ReadWriteOnce claim {key}"
    return ""


def _hold_of_node_pool(node_pool: NodePool, node: Node, pods: list[Pod], now: float) -> str:
    name = f"NodePool {node_pool.name}"
    if node_pool.replicas is not None:
        return f"{name} has a fixed number of replicas"
    if node_pool.consolidate_after is None:
        return f"{name} has consolidateAfter: Never"
    if pods and node_pool.consolidation_policy == "WhenEmpty":
        return f"{name} has consolidationPolicy: WhenEmpty, and {pods[0].key} runs there"
    last_change = max([node.created, *(pod.started or pod.created for pod in pods)])
    if node_pool.consolidate_after and now - last_change < node_pool.consolidate_after:
        return f"{name} has a consolidateAfter of {node_pool.consolidate_after:g} s, which has not passed"
    if not node_pool.allowed_disruptions(1, disruption_reason(is_empty=not pods), now):
        return f"the disruption budget of {name} allows no node to go"
    return ""
