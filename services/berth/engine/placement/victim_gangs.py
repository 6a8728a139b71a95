"""Gangs as victims. A gang may lose the members that it has above its minimum. To lose one more is to lose them all.

A member that some nomination names is *condemned*: it still runs, but it no longer counts for its gang. So two
preemptors cannot each take the one member that a gang could spare.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from berth.engine.placement.gang_spec import GangSpec, Quorum
from berth.engine.placement.reservations import Reservations
from berth.engine.state.cluster import Cluster, Tracker
from berth.engine.state.resident import Resident
from berth.model.pod import GangKey, Pod
from berth.model.reservation import Reservation
from berth.model.workloads import PodGroup


class VictimGang(NamedTuple):
    members: list[Pod]  # those that have a node and are not terminating
    staying: dict[str, Pod]  # of those, by UID: the ones that are not condemned
    margin: Quorum  # with the staying and the succeeded members counted
    highest_priority: int
    succeeded: int

    def survives(self, victims: Iterable[Pod]) -> bool:
        return self.margin.plus([victim for victim in victims if victim.uid in self.staying]).is_met


class VictimGangs(Tracker):
    """Made at the first search for victims in a cluster that has gangs."""

    kinds = Pod, PodGroup, Reservation

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._known: dict[GangKey | None, VictimGang | None] = {}

    def resident_moved(self, resident: Resident, sign: int) -> None:
        if resident.pod.gang:
            self._known.pop(resident.pod.gang_key, None)

    def object_changed(self, old: object, new: object) -> None:
        for changed in old, new:
            if isinstance(changed, PodGroup):
                self._known.pop((changed.namespace, changed.name), None)
            elif isinstance(changed, Reservation):
                for condemned in filter(None, map(self.cluster.residents.get, changed.victim_nodes)):
                    self._known.pop(condemned.pod.gang_key, None)

    def get(self, key: GangKey | None) -> VictimGang | None:
        """None if each member may go by itself, as in a basic group or a gang of one."""
        if key is None or key not in self.cluster.gangs:
            return None
        known = self._known.get(key)
        if key not in self._known or (known and known.succeeded != len(self.cluster.succeeded.of(key))):
            known = self._known[key] = self._describe(key)
        return known

    def _describe(self, key: GangKey) -> VictimGang | None:
        cluster = self.cluster
        members = [resident.pod for resident in cluster.gangs[key].values()]
        members.sort(key=lambda member: member.name)
        spec, reservations = GangSpec.of(members, cluster), cluster.tracker(Reservations)
        staying = {member.uid: member for member in members if not reservations.is_condemned(member)}
        if spec.disrupted_together:
            margin = Quorum(len(members) - len(staying))
        elif spec.basic or spec.size <= 1:
            return None
        else:
            margin = spec.quorum.less([*staying.values(), *spec.succeeded(cluster, members)])
        highest_priority = max(member.priority for member in members)
        return VictimGang(members, staying, margin, highest_priority, len(cluster.succeeded.of(key)))


def gangs_among(pods: Iterable[Pod], cluster: Cluster) -> list[tuple[VictimGang, list[Pod]]]:
    """Each gang that could be lost, with those of the pods that are its members."""
    by_gang: dict[GangKey | None, list[Pod]] = {}
    for pod in pods if cluster.gangs else ():
        if pod.gang and not pod.terminating:
            by_gang.setdefault(pod.gang_key, []).append(pod)
    found = ((cluster.tracker(VictimGangs).get(key), members) for key, members in by_gang.items())
    return [(gang, members) for gang, members in found if gang]


def with_their_gangs(victims: Sequence[Pod], cluster: Cluster) -> tuple[Pod, ...]:
    """All that is lost: the victims, and then the rest of each gang that they take below its minimum."""
    lost = {victim.uid: victim for victim in victims}
    for gang, members in gangs_among(victims, cluster):
        if not gang.survives(members):
            lost |= {member.uid: member for member in gang.members}
    return tuple(lost.values())


def lost_gangs(victims: Iterable[Pod], cluster: Cluster) -> set[GangKey | None]:
    """Those that the victims take below their minimum."""
    return {members[0].gang_key for gang, members in gangs_among(victims, cluster) if not gang.survives(members)}
