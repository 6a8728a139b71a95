"""Node groups as the cluster shows them: their members, what is on its way, and what a new node is like.

Each offering of a NodePool (one instance type, zone and capacity type) is a pool too, with a group made up for it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from berth.engine.state.cluster import Cluster
from berth.engine.state.node_slices import publish, slices_of
from berth.estimator.limits import Limit
from berth.model.devices import ResourceSlice
from berth.model.groups import NodeGroup
from berth.model.node import Node
from berth.model.node_pools import NodePool
from berth.model.pod import Pod
from berth.model.resource_claims import ClaimSpec
from berth.model.selectors import HOSTNAME, Selector
from berth.model.starting_nodes import is_starting, once_started
from berth.model.storage import AttachLimits, Capacity, Driver
from berth.questions.daemons import add_missing_daemons
from berth.questions.node_templates import Template


@dataclass(eq=False)
class Pool:
    group: NodeGroup
    template: Node
    members: list[Node]
    node_pool: NodePool | None = None  # of which it is an offering
    own_labels: tuple[str, ...] = ()  # besides the hostname: the keys of which each node has a value of its own
    models: Sequence[Node] = ()  # the real nodes that the template follows
    booting: list[str] = field(default_factory=list)  # members that are on their way
    daemons: list[Pod] = field(default_factory=list)  # what runs on each new node
    attach_limits: AttachLimits | None = None
    slices: Sequence[ResourceSlice] = ()  # of each new node
    storage: Sequence[Capacity] = ()  # what each new node will report of its own disks
    # What `device_needs` has worked out: how many pods with such claims a new node's devices serve.
    device_copies: dict[tuple[ClaimSpec, ...], float] = field(default_factory=dict)
    cost: float = 0.0  # what the solver minimises

    @classmethod
    def of(cls, group: NodeGroup, template: Template, members: list[Node], node_pool: NodePool | None = None) -> Pool:
        return cls(group, template.node, members, node_pool, template.own_labels, template.models)

    @property
    def name(self) -> str:
        return self.group.name

    @property
    def price(self) -> float:
        """Of one node, for an hour; 0 if it is not known."""
        return self.group.price or 0.0

    @property
    def weight(self) -> int:
        return self.node_pool.weight if self.node_pool else 0

    @property
    def promise(self) -> Node:
        """What a member is sure to become. A catalogue's labels may be its own, which no real node ever gets."""
        if self.node_pool is None:
            return self.template
        real = self.node_pool.labels.keys() | (self.models[0].labels if self.models else ())
        return replace(self.template, labels={key: value for key, value in self.template.labels.items() if key in real})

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

    def stop_growing(self, why: str) -> None:
        self.group = replace(self.group, failure=self.group.failure or why)

    def exceeds(self, remaining_limits: Mapping[Limit, int]) -> list[Limit]:
        """The limits that one more node would break."""
        return [limit for limit, left in remaining_limits.items() if limit.taken_by(self.template) > max(left, 0)]

    def join(self, cluster: Cluster, name: str) -> None:
        cluster.apply(Template(self.template, self.own_labels).named(name))
        for capacity in self.storage:
            only_here = Selector.of({HOSTNAME: name})
            cluster.apply(replace(capacity, name=f"{capacity.storage_class} on {name}", nodes=only_here))
        if self.attach_limits:
            cluster.apply(replace(self.attach_limits, name=name))
        publish(cluster, self.slices, name)
        add_missing_daemons(cluster, self.daemons, name)

    def _unpublished_slices(self, cluster: Cluster, member: Node) -> list[ResourceSlice]:
        """Those of the drivers that have not yet published any device of the member."""
        drivers = {published.driver for published in slices_of(cluster, member.name)} if self.slices else set()
        return [published for published in self.slices if published.driver not in drivers]

    def _awaits_driver(self, cluster: Cluster, member: Node) -> bool:
        """Whether it lacks a CSI driver that pods wait for, and that the group's nodes get."""
        own, drivers = cluster.objects(AttachLimits).get(member.name), cluster.objects(Driver)
        promised = self.attach_limits.drivers if self.attach_limits else ()
        missing = set(promised).difference(own.drivers if own else ())
        return any(name in drivers and drivers[name].must_be_installed for name in missing)

    def is_starting(self, cluster: Cluster, member: Node) -> bool:
        """Whether it is not yet what the template promises, drivers and devices included."""
        lacks_drivers = self._awaits_driver(cluster, member) or bool(self._unpublished_slices(cluster, member))
        return is_starting(member, self.promise) or (lacks_drivers and not member.cordoned)

    def finish_starting(self, cluster: Cluster, member: Node) -> None:
        if self.attach_limits and self._awaits_driver(cluster, member):
            cluster.apply(replace(self.attach_limits, name=member.name))
        cluster.apply(once_started(member, self.promise))
        publish(cluster, self._unpublished_slices(cluster, member), member.name)
        add_missing_daemons(cluster, self.daemons, member.name)


class Supply(NamedTuple):
    """Nodes of one pool that a plan may use."""

    pool: Pool
    nodes: int
    ordered: bool  # already on their way, so free
