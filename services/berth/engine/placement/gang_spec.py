"""What a gang asks for, from its PodGroup and its pods."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from berth.engine.state.cluster import Cluster
from berth.model.pod import GangKey, Pod, PodSet
from berth.model.workloads import KueueTopology, PodGroup


def role_of(member: Pod) -> str:
    return member.gang.role if member.gang else ""


def pod_set_of(member: Pod) -> PodSet | None:
    return member.gang.pod_set if member.gang else None


class Levels(NamedTuple):
    """Keys of node labels, the widest first. The preferred levels lie within the required ones."""

    required: tuple[str, ...] = ()
    preferred: tuple[str, ...] = ()

    @classmethod
    def of(cls, required: str, preferred: Sequence[str], cluster: Cluster) -> Levels:
        """A Kueue Topology that has all these keys adds its other levels."""
        keys = [key for key in dict.fromkeys((required, *preferred)) if key]
        for _, topology in sorted(cluster.objects(KueueTopology).items()) if keys else ():
            if set(keys) <= set(topology.levels):
                keys = list(topology.levels)
                break
        split = keys.index(required) + 1 if required else 0
        return cls(tuple(keys[:split]), tuple(keys[split:]))

    @property
    def keys(self) -> tuple[str, ...]:
        return self.required + self.preferred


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
        """The gang's own first, and then its pod sets'. Members that share a domain of each meet every requirement."""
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

    def succeeded(self, cluster: Cluster, live_members: Sequence[Pod]) -> list[Pod]:
        """The members that have done their part. Those of an earlier run under the same name do not count."""
        candidates = cluster.succeeded.of(self.key)
        if not candidates:
            return []
        owners = {member.owner for member in live_members if member.owner}
        began = min((member.created for member in live_members), default=0.0)
        return [pod for pod in candidates if pod.owner in owners or not 0 < pod.finished_at < began]
