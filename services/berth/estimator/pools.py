"""Node groups as the cluster shows them: their members, what is on its way, and what a new node is like."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from berth.engine.state.cluster import Cluster
from berth.engine.state.node_slices import publish, slices_of
from berth.model.devices import ResourceSlice
from berth.model.groups import NodeGroup
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.resource_claims import ClaimSpec
from berth.model.selectors import HOSTNAME
from berth.model.starting_nodes import once_started
from berth.model.storage import AttachLimits, Driver


@dataclass(eq=False)
class Pool:
    group: NodeGroup
    template: Node
    members: list[Node]
    booting: list[str] = field(default_factory=list)  # members that are on their way
    daemons: list[Pod] = field(default_factory=list)  # what runs on each new node
    attach_limits: AttachLimits | None = None
    slices: Sequence[ResourceSlice] = ()  # of each new node
    # What `device_needs` has worked out: how many pods with such claims a new node's devices serve.
    device_copies: dict[tuple[ClaimSpec, ...], float] = field(default_factory=dict)
    cost: float = 0.0  # what the solver minimises

    @property
    def name(self) -> str:
        return self.group.name

    @property
    def started_members(self) -> list[Node]:
        booting = set(self.booting)
        return [member for member in self.members if member.ready and member.name not in booting]

    @property
    def coming(self) -> int:
        """Nodes that have been ordered and have not joined."""
        return 0 if self.group.failure else max(0, self.group.target_size - len(self.members))

    @property
    def headroom(self) -> int:
        return 0 if self.group.failure else max(0, self.group.max_size - len(self.members) - self.coming)

    def exceeds(self, remaining_limits: Mapping[str, int]) -> list[str]:
        """The resources of which one more node would bring too much."""
        allocatable = self.template.allocatable
        return [name for name, remaining in remaining_limits.items() if allocatable.get(name, 0) > max(remaining, 0)]

    def join(self, cluster: Cluster, name: str) -> None:
        cluster.apply(replace(self.template, name=name, labels=self.template.labels | {HOSTNAME: name}))
        if self.attach_limits:
            cluster.apply(replace(self.attach_limits, name=name))
        publish(cluster, self.slices, name)
        self.add_daemons(cluster, name)

    def unpublished_slices(self, cluster: Cluster, member: Node) -> list[ResourceSlice]:
        """Those of the drivers that have not yet published any device of the member."""
        drivers = {published.driver for published in slices_of(cluster, member.name)} if self.slices else set()
        return [published for published in self.slices if published.driver not in drivers]

    def awaits_driver(self, cluster: Cluster, member: Node) -> bool:
        """Whether it lacks a CSI driver that pods wait for, and that the group's nodes get."""
        own, drivers = cluster.objects(AttachLimits).get(member.name), cluster.objects(Driver)
        promised = self.attach_limits.drivers if self.attach_limits else ()
        missing = set(promised).difference(own.drivers if own else ())
        return any(name in drivers and drivers[name].must_be_installed for name in missing)

    def finish_starting(self, cluster: Cluster, member: Node) -> None:
        if self.attach_limits and self.awaits_driver(cluster, member):
            cluster.apply(replace(self.attach_limits, name=member.name))
        cluster.apply(once_started(member, self.template))
        publish(cluster, self.unpublished_slices(cluster, member), member.name)
        self.add_daemons(cluster, member.name)

    def add_daemons(self, cluster: Cluster, name: str) -> None:
        running = {(pod.namespace, pod.owner and pod.owner.name) for pod in cluster.pods_on(name)}
        for daemon in self.daemons:
            if (daemon.namespace, daemon.owner and daemon.owner.name) not in running:
                # As a bound pod, so that the Reserve plugins say what it has on this node.
                uid = f"{daemon.uid} on {name}"
                cluster.apply(replace(daemon.with_new_claims(), uid=uid, node_name=name, allocations=()))


class Supply(NamedTuple):
    """Nodes of one pool that a plan may use."""

    pool: Pool
    nodes: int
    ordered: bool  # already on their way, so free
