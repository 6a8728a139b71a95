"""Finds the pools in a cluster: its node groups, each with its members, its template and its DaemonSets."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from berth.engine.engine import Engine
from berth.engine.placement.options import Options
from berth.engine.state.cluster import Cluster
from berth.engine.state.node_slices import as_pattern, slices_of
from berth.estimator.pools import Pool
from berth.estimator.vetting import Vetting
from berth.model.decision import Placed, Waiting
from berth.model.devices import ResourceSlice
from berth.model.groups import POOL_LABELS, NodeGroup
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.selectors import HOSTNAME, ZONE, Selector
from berth.model.starting_nodes import BOOT_SECONDS, is_starting
from berth.model.storage import AttachLimits, Driver
from berth.model.workloads import DaemonSet

INFERRED_MAX_SIZE = 1000
# Taints that say how one node is faring, not what its group is for.
_PASSING = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedBy",
    "DeletionCandidateOf",
    "karpenter.sh/",
)


def survey(engine: Engine, now: float, warnings: list[str], vetting: Vetting) -> list[Pool]:
    """The pools. Members that are still starting become, in the cluster, what their template promises."""
    cluster = engine.cluster
    groups = sorted(
        (group for group in cluster.objects(NodeGroup).values() if group.scalable), key=lambda group: group.key
    )
    if not groups:
        groups = list(_inferred(cluster))
        inferred = (
            f"node groups were inferred from labels, without prices and with at most {INFERRED_MAX_SIZE} nodes each"
        )
        warnings.append(inferred if groups else "there is no node group: add NodeGroup objects")
    pools = [pool for group in vetting.few_enough(groups) if (pool := _pool(cluster, group, warnings, vetting, now))]
    pools = vetting.apart(pools)
    vetting.bound_coming_nodes(pools)
    warnings += vetting.set_aside
    for pool in pools:
        if pool.coming and pool.group.target_size > pool.group.max_size:
            sizes = f"{pool.group.target_size:,}, above its largest size of {pool.group.max_size:,}"
            warnings.append(f"group {pool.name} has a target size of {sizes}: those nodes count as on their way")
        pool.daemons = _daemons(engine, pool, now)
        for member in pool.members:
            if now - member.created >= BOOT_SECONDS:
                continue
            awaits_driver = pool.awaits_driver(cluster, member) or pool.unpublished_slices(cluster, member)
            if is_starting(member, pool.template) or (awaits_driver and not member.cordoned):
                pool.finish_starting(cluster, member)
                pool.booting.append(member.name)
    return pools


def _inferred(cluster: Cluster) -> Iterator[NodeGroup]:
    found: dict[str, dict[str, str]] = {}
    for node in cluster.nodes:
        if key := next((label for label in POOL_LABELS if label in node.labels), None):
            labels = {label: node.labels[label] for label in (key, ZONE) if label in node.labels}
            found["-".join(labels.values())] = labels
    for name, labels in sorted(found.items()):
        yield NodeGroup(name=name, max_size=INFERRED_MAX_SIZE, selector=Selector.of(labels))


def _pool(cluster: Cluster, group: NodeGroup, warnings: list[str], vetting: Vetting, now: float) -> Pool | None:
    members = [node for node in cluster.nodes if group.owns(node)]
    model = min(members, key=lambda node: (not node.ready, node.cordoned, len(node.taints), node.name), default=None)
    if group.template:
        template = group.template
    elif model:
        labels = {key: value for key, value in model.labels.items() if key != HOSTNAME}
        taints = tuple(taint for taint in model.taints if not taint.key.startswith(_PASSING))
        template = Node(name=group.name, labels=labels, taints=taints, allocatable=model.allocatable)
    elif group.selector is None:
        warnings.append(f"MachineDeployment {group.key} is left out: it has no node and no capacity annotations")
        return None
    else:
        vetting.reject(group, "it has no template, and no member to take one from")
        return None
    if model and not template.declared_features:
        template = replace(template, declared_features=model.declared_features)
    attach_limits = cluster.objects(AttachLimits).get(model.name) if model else None
    # A node gets its drivers some time after it joins, so only an older member shows which it will lack.
    if not (model and attach_limits and now - model.created >= BOOT_SECONDS):
        attach_limits = _with_awaited_drivers(attach_limits, cluster)
    slices = group.slices or _usual_slices(cluster, members)
    return Pool(group, template, members, attach_limits=attach_limits, slices=slices)


def _usual_slices(cluster: Cluster, members: list[Node]) -> list[ResourceSlice]:
    """Of the member with the most devices, since another may have lost one, or not have published all yet."""
    of_each = (slices_of(cluster, name) for name in sorted(member.name for member in members))
    return as_pattern(max(of_each, key=lambda slices: sum(len(part.devices) for part in slices), default=[]))


def _with_awaited_drivers(limits: AttachLimits | None, cluster: Cluster) -> AttachLimits | None:
    """As if the CSI drivers that pods wait for were installed."""
    known = limits or AttachLimits(name="")
    awaited = [driver.name for driver in cluster.objects(Driver).values() if driver.must_be_installed]
    missing = [name for name in awaited if name not in known.drivers]
    return replace(known, unlimited=(*known.unlimited, *missing)) if missing else limits


def _daemons(engine: Engine, pool: Pool, now: float) -> list[Pod]:
    """The DaemonSets that would run on a new node, and what a member runs of which there is no DaemonSet to ask."""
    cluster, probe = engine.cluster, f"{pool.name} (probe)"
    sets = sorted(cluster.objects(DaemonSet).values(), key=lambda daemons: (-daemons.template.priority, daemons.key))
    on_member = cluster.pods_on(pool.members[0].name) if pool.members else []
    daemons = [
        pod
        for pod in on_member
        if pod.belongs_to_its_node
        and not (pod.owner and f"{pod.namespace}/{pod.owner.name}" in cluster.objects(DaemonSet))
    ]
    if not sets:
        return daemons
    with cluster.what_if():
        pool.join(cluster, probe)
        placer = engine.placer(now, Options(preempt=False, take_reservations=False))
        for daemon_set in sets:
            pod = replace(daemon_set.template, uid=f"DaemonSet {daemon_set.key}")
            decision = placer.place(pod, {"node(s) were not the new one": cluster.nodes.named([probe])})
            # One that is only held back, by a quota say, will want its share of the node later.
            held_back = isinstance(decision, Waiting) and decision.reason != "SchedulerError"
            if isinstance(decision, Placed) or (held_back and engine.evaluate(pod, now).allows(probe)):
                daemons.append(pod)
    return daemons
