"""What a gang asks for, from its PodGroup and its pods."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from berth.engine.state.cluster import Cluster
from berth.model.pod import GangKey, Pod
from berth.model.workloads import PodGroup


def role_of(member: Pod) -> str:
    return member.gang.role if member.gang else ""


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
        return self.less([member]).missing < self.missing


class GangSpec(NamedTuple):
    key: GangKey
    size: int  # 0 if nothing gives one
    topology_key: str  # of which the whole gang wants one domain, if it does
    gather_seconds: float  # 0: the default
    basic: bool = False  # no gang at all: see basic_groups.py
    preempts: bool = True
    min_per_role: tuple[tuple[str, int], ...] = ()
    disrupted_together: bool = False  # as a victim it never shrinks

    @classmethod
    def of(cls, members: Sequence[Pod], cluster: Cluster) -> GangSpec:
        """A PodGroup overrules what the pods say."""
        gangs = [member.gang for member in members if member.gang]
        key = members[0].namespace, gangs[0].name
        topology_key = max(gang.topology_key for gang in gangs)
        group = cluster.objects(PodGroup).get("/".join(key))
        if group is None:
            return cls(key, max(gang.min_members for gang in gangs), topology_key, 0.0)
        return cls(
            key,
            size=group.min_members,
            topology_key=group.topology_key or topology_key,
            gather_seconds=group.timeout,
            basic=group.basic,
            preempts=group.preempts,
            min_per_role=group.min_per_role,
            disrupted_together=group.disrupted_together,
        )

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
