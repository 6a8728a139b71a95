"""What a gang asks for, from its PodGroup and its pods."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from berth.engine.placement.gang_levels import DomainNumbers, Levels
from berth.engine.state.cluster import Cluster
from berth.model.pod import GangKey, Pod, PodSet
from berth.model.workloads import PodGroup


def role_of(member: Pod) -> str:
    return member.gang.role if member.gang else ""


def pod_set_of(member: Pod) -> PodSet | None:
    return member.gang.pod_set if member.gang else None


class Quorum(NamedTuple):
    """How many members are needed, in all and of each role. Below zero, so many are to spare."""

    total: int
    roles: tuple[tuple[str, int], ...] = ()

    def less(self, members: Collection[Pod]) -> Quorum:
        """What is still needed beside these members."""
        return self._changed(members, -1)

    def plus(self, members: Collection[Pod]) -> Quorum:
        """What is needed if these members are lost."""
        return self._changed(members, 1)

    def less_roles(self, members: Counter[str]) -> Quorum:
        """Like `less`, given how many there are of each role."""
        return Quorum(self.total - members.total(), tuple((role, count - members[role]) for role, count in self.roles))

    def _changed(self, members: Collection[Pod], sign: int) -> Quorum:
        by_role = Counter(map(role_of, members)) if self.roles else Counter[str]()
        roles = tuple((role, count + sign * by_role[role]) for role, count in self.roles)
        return Quorum(self.total + sign * len(members), roles)

    @property
    def missing(self) -> int:
        """The fewest members that would meet it."""
        return max(self.total, sum(max(count, 0) for _, count in self.roles))

    @property
    def is_met(self) -> bool:
        return not self.missing

    def is_helped_by(self, member: Pod) -> bool:
        return self.less([member]).missing < self.missing if self.roles else self.total > 0


class GangSpec(NamedTuple):
    key: GangKey
    size: int  # 0 if nothing gives one
    required_topology: str  # the key of which the whole gang must have one domain, if any
    gather_seconds: float  # 0: the default
    basic: bool = False  # no gang at all: see basic_groups.py
    preempts: bool = True
    min_per_role: tuple[tuple[str, int], ...] = ()
    disrupted_together: bool = False  # as a victim it never shrinks
    preferred_topology: tuple[str, ...] = ()
    pod_sets: frozenset[PodSet] = frozenset()  # of the members that it was made from

    @classmethod
    def of(cls, members: Sequence[Pod], cluster: Cluster) -> GangSpec:
        """A PodGroup overrules what the pods say."""
        gangs = {member.gang: None for member in members if member.gang}
        key = members[0].namespace, next(iter(gangs)).name
        group = cluster.objects(PodGroup).get("/".join(key))
        group = group or PodGroup(
            name=key[1],
            min_members=max(gang.min_members for gang in gangs),
            min_per_role=tuple(sorted({gang.role: gang.min_of_role for gang in gangs if gang.min_of_role}.items())),
        )
        return cls(
            key,
            size=group.min_members,
            required_topology=group.topology_key or max(gang.topology_key for gang in gangs),
            gather_seconds=group.timeout,
            basic=group.basic,
            preempts=group.preempts,
            min_per_role=group.min_per_role,
            disrupted_together=group.disrupted_together,
            preferred_topology=group.preferred_topology or max(gang.preferred_topology for gang in gangs),
            pod_sets=frozenset(gang.pod_set for gang in gangs if gang.pod_set),
        )

    @property
    def required_keys(self) -> list[str]:
        """As they are written: the gang's own first, and then its pod sets'."""
        keys = self.required_topology, *sorted(pod_set.required for pod_set in self.pod_sets)
        return [key for key in dict.fromkeys(keys) if key]

    @property
    def topology_key(self) -> str:
        """The last of those, which is the tightest."""
        return next(reversed(self.required_keys), "")

    @property
    def name(self) -> str:
        return "/".join(self.key)

    @property
    def quorum(self) -> Quorum:
        return Quorum(self.size, self.min_per_role)

    def levels(self, pod_set: PodSet | None, cluster: Cluster) -> Levels:
        """The pod set's own. Here and below, None stands for the whole gang."""
        if pod_set:
            return Levels.of(pod_set.required, [pod_set.preferred], cluster)
        return Levels.of(self.required_topology, self.preferred_topology, cluster)

    def bound_rows(self, pod_set: PodSet | None, cluster: Cluster) -> list[int]:
        """Of the nodes of those members that have one."""
        rows, residents = cluster.nodes.rows, cluster.gangs.get(self.key, {}).values()
        nodes = (resident.node for resident in residents if pod_set in (None, pod_set_of(resident.pod)))
        return [rows[node] for node in nodes if node in rows]

    def required_domains(self, pod_set: PodSet | None, cluster: Cluster) -> DomainNumbers:
        """The members must keep to one of these. If nothing is required, all nodes are one domain."""
        levels = self.levels(pod_set, cluster)
        return levels.domains(cluster.nodes, self.bound_rows(pod_set, cluster) if levels.required else ())

    def all_required_levels(self, cluster: Cluster) -> tuple[str, ...]:
        """`required_keys`, with the wider levels that a Kueue Topology adds."""
        asked = (self.levels(pod_set, cluster) for pod_set in (None, *self.pod_sets))
        return tuple(sorted({key for levels in asked for key in levels.required}))

    def succeeded(self, cluster: Cluster, live_members: Sequence[Pod]) -> list[Pod]:
        """The members that have done their part. Those of an earlier run under the same name do not count."""
        candidates = cluster.succeeded.of(self.key)
        if not candidates:
            return []
        owners = {member.owner for member in live_members if member.owner}
        began = min((member.created for member in live_members), default=0.0)
        return [pod for pod in candidates if pod.owner in owners or not 0 < pod.finished_at < began]
