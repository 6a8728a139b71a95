"""Node groups as the cluster shows them: their members, what is on its way, and what a new node is like."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from berth.engine.engine import Engine
from berth.engine.state.cluster import Cluster
from berth.estimator.vetting import Vetting
from berth.model.groups import NodeGroup
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.selectors import HOSTNAME, ZONE, Selector
from berth.model.storage import AttachLimits
from berth.model.workloads import DaemonSet
from berth.questions.what_if import belongs_to_its_node

BOOT_SECONDS = 900.0
INFERRED_MAX_SIZE = 1000
POOL_LABELS = (
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "karpenter.sh/nodepool",
    "kops.k8s.io/instancegroup",
    "doks.digitalocean.com/node-pool",
)
_LEAVING = "ToBeDeletedBy", "karpenter.sh/disrupt"
# Taints that say how one node is faring, not what its group is for.
_PASSING = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedBy",
    "DeletionCandidateOf",
    "karpenter.sh/",
)


@dataclass(eq=False)
class Pool:
    group: NodeGroup
    template: Node
    members: list[Node]
    booting: list[str] = field(default_factory=list)  # members that are on their way
    daemons: list[Pod] = field(default_factory=list)  # what runs on each new node
    attach_limits: AttachLimits | None = None
    cost: float = 0.0  # what the solver minimises

    @property
    def name(self) -> str:
        return self.group.name

    @property
    def coming(self) -> int:
        """Nodes that have been ordered and have not joined."""
        return 0 if self.group.failure else max(0, self.group.target_size - len(self.members))

    @property
    def headroom(self) -> int:
        return 0 if self.group.failure else max(0, self.group.max_size - len(self.members) - self.coming)

    def join(self, cluster: Cluster, name: str) -> None:
        cluster.apply(replace(self.template, name=name, labels=self.template.labels | {HOSTNAME: name}))
        if self.attach_limits:
            cluster.apply(replace(self.attach_limits, name=name))
        self.add_daemons(cluster, name)

    def add_daemons(self, cluster: Cluster, name: str) -> None:
        running = {(pod.namespace, pod.owner and pod.owner.name) for pod in cluster.pods_on(name)}
        for daemon in self.daemons:
            if (daemon.namespace, daemon.owner and daemon.owner.name) not in running:
                cluster.assume(replace(daemon, uid=f"{daemon.uid} on {name}"), name)


def survey(engine: Engine, now: float, warnings: list[str], vetting: Vetting) -> list[Pool]:
    """The pools. Members that are still starting become, in the cluster, what their template promises."""
    cluster = engine.cluster
    groups = sorted((each for each in cluster.objects(NodeGroup).values() if each.scalable), key=lambda each: each.key)
    if not groups:
        groups = list(_inferred(cluster))
        inferred = (
            f"node groups were inferred from labels, without prices and with at most {INFERRED_MAX_SIZE} nodes each"
        )
        warnings.append(inferred if groups else "there is no node group: add NodeGroup objects")
    pools = [pool for group in vetting.few_enough(groups) if (pool := _pool(cluster, group, warnings, vetting))]
    pools = vetting.apart(pools)
    vetting.bound_coming_nodes(pools)
    warnings += vetting.set_aside
    for pool in pools:
        pool.daemons = _daemons(engine, pool, now)
        for member in pool.members:
            if now - member.created < BOOT_SECONDS and _is_starting(member, pool.template):
                room = pool.template.allocatable | {
                    name: amount for name, amount in member.allocatable.items() if amount
                }
                labels = pool.template.labels | member.labels
                cluster.apply(replace(member, labels=labels, taints=pool.template.taints, allocatable=room, ready=True))
                pool.add_daemons(cluster, member.name)
                pool.booting.append(member.name)
    return pools


def _inferred(cluster: Cluster) -> Iterator[NodeGroup]:
    found: dict[str, dict[str, str]] = {}
    for node in cluster.nodes:
        if key := next((each for each in POOL_LABELS if each in node.labels), None):
            labels = {each: node.labels[each] for each in (key, ZONE) if each in node.labels}
            found["-".join(labels.values())] = labels
    for name, labels in sorted(found.items()):
        yield NodeGroup(name=name, max_size=INFERRED_MAX_SIZE, selector=Selector.of(labels))


def _pool(cluster: Cluster, group: NodeGroup, warnings: list[str], vetting: Vetting) -> Pool | None:
    members = [node for node in cluster.nodes if group.owns(node)]
    model = min(members, key=lambda node: (not node.ready, node.cordoned, len(node.taints), node.name), default=None)
    if group.template:
        template = group.template
    elif model:
        labels = {key: value for key, value in model.labels.items() if key != HOSTNAME}
        taints = tuple(each for each in model.taints if not each.key.startswith(_PASSING))
        template = Node(name=group.name, labels=labels, taints=taints, allocatable=model.allocatable)
    elif group.selector is None:
        warnings.append(f"MachineDeployment {group.key} is left out: it has no node and no capacity annotations")
        return None
    else:
        vetting.reject(group, "it has no template, and no member to take one from")
        return None
    return Pool(
        group, template, members, attach_limits=cluster.objects(AttachLimits).get(model.name) if model else None
    )


def _daemons(engine: Engine, pool: Pool, now: float) -> list[Pod]:
    """The DaemonSets that would run on a new node, and what a member runs of which there is no DaemonSet to ask."""
    cluster, probe = engine.cluster, f"{pool.name} (probe)"
    sets = sorted(cluster.objects(DaemonSet).values(), key=lambda each: (-each.template.priority, each.key))
    on_member = cluster.pods_on(pool.members[0].name) if pool.members else []
    daemons = [
        pod
        for pod in on_member
        if belongs_to_its_node(pod)
        and not (pod.owner and f"{pod.namespace}/{pod.owner.name}" in cluster.objects(DaemonSet))
    ]
    with cluster.what_if():
        if sets:
            pool.join(cluster, probe)
        for pod in (replace(each.template, uid=f"DaemonSet {each.key}") for each in sets):
            if engine.evaluate(pod, now).allows(probe):
                cluster.assume(pod, probe)
                daemons.append(pod)
    return daemons


def _is_starting(member: Node, template: Node) -> bool:
    barred = any(each not in template.taints and each.effect != "PreferNoSchedule" for each in member.taints)
    lacking = any(amount and not member.allocatable.get(name) for name, amount in template.allocatable.items())
    unlabelled = not template.labels.keys() <= member.labels.keys()
    leaving = member.cordoned or member.terminating or any(each.key.startswith(_LEAVING) for each in member.taints)
    return not leaving and (not member.ready or barred or lacking or unlabelled)
