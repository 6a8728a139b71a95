"""Gangs: pods that are placed together or not at all."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from berth.engine.cluster import Cluster
from berth.engine.placer import Confinement, Placer
from berth.engine.verdict import Verdict
from berth.model.decision import Decision, Placed, Unschedulable, Waiting, Wake
from berth.model.pod import Gang, Pod
from berth.model.reservation import Reservation
from berth.model.workloads import PodGroup

# A gang that does not fit alternates between resting and gathering room, so it neither starves nor blocks for ever.
REST_SECONDS = 60.0
GATHER_SECONDS = 600.0
_ABOVE_ALL = 2_000_000_000  # but for the system's critical pods


def topology_key_of(members: Sequence[Pod], cluster: Cluster) -> str:
    """The key of which the whole gang wants one domain, if it does."""
    gangs = [member.gang for member in members if member.gang]
    group = cluster.objects(PodGroup).get(f"{members[0].namespace}/{gangs[0].name}")
    return group.topology_key if group and group.topology_key else max(gang.topology_key for gang in gangs)


class GangPlacer:
    """A gang takes room only when all of it fits, and only one gang at a time gathers room, so none can deadlock."""

    def __init__(self, placer: Placer, members: Sequence[Pod]) -> None:
        self._placer, self._cluster, self._members = placer, placer.cluster, members
        gangs: list[Gang] = [member.gang for member in members if member.gang]
        namespace, name = members[0].namespace, gangs[0].name
        self._name = f"{namespace}/{name}"
        self._group = group = self._cluster.objects(PodGroup).get(self._name)
        self._size = group.min_members if group else max(gang.min_members for gang in gangs)
        self._topology_key = topology_key_of(members, self._cluster)
        self._homes = dict(self._cluster.marked("gang", namespace, name))
        self._needed = self._size - sum(self._homes.values())
        self._own = [self._cluster.reservations[each.uid] for each in members if each.uid in self._cluster.reservations]

    def place(self) -> list[Decision]:
        hindrances = (self._placer.hindrance(each, self._placer.profiles.of(each)) for each in self._members)
        held = {each.pod.uid: each for each in hindrances if each}
        ready = [each for each in self._members if each.uid not in held]
        if not self._size:
            why = f"gang {self._name} has no size: create its PodGroup, or set the annotation berth.dev/min-members"
        elif len(ready) < self._needed:
            have = self._size - self._needed + len(ready)
            why = f"gang {self._name} needs {self._size} members, and has {have} that can be placed"
        else:
            return [*held.values(), *self._place(ready)] if ready else [*held.values()]
        wake = Wake.OBJECTS | Wake.DEPARTURES  # a new member wakes the others
        return [*held.values(), *(Waiting(each, "WaitingForGang", why, wake) for each in ready)]

    def _place(self, members: list[Pod]) -> list[Decision]:
        options = self._placer.options
        tried = self._try(members, preempt=False, keep=True)
        if self._whole(tried):
            return tried
        blocker = next(each for each in tried if not isinstance(each, Placed))
        if isinstance(blocker, Waiting):
            return [replace(blocker, pod=each) for each in members]
        fitting = sum(isinstance(each, Placed) for each in tried)
        why = f"{blocker.message} gang {self._name}: only {fitting} of the {self._needed} members that it needs fit."
        if any(victim.uid in self._cluster.residents for each in self._own for victim in each.victims):
            return [Unschedulable(each, why, reservation=self._renewed(each)) for each in members]
        if options.preempt and self._whole(tried := self._try(members, preempt=True, keep=options.victims_leave)):
            return tried if options.victims_leave else self._reserve(members, tried, why, None)
        if not options.victims_leave and (until := self._gathers_until()):
            outranking = [replace(each, priority=_ABOVE_ALL, preempts=True) for each in members]
            if self._whole(tried := self._try(outranking, preempt=True, keep=False)):
                return self._reserve(members, tried, f"{why} Room is being gathered for it.", until)
        return [Unschedulable(each, why, Wake.ANYTHING | Wake.TIME) for each in members]

    def _whole(self, decisions: list[Decision]) -> bool:
        return sum(isinstance(each, Placed) for each in decisions) >= self._needed

    def _try(self, members: list[Pod], *, preempt: bool, keep: bool) -> list[Decision]:
        """The first try in which enough members are placed, or else the one that came nearest."""
        placer = self._placer.varied(dataclasses.replace(self._placer.options, preempt=preempt, victims_leave=True))
        nearest: list[Decision] = []
        for confinement in self._confinements():
            with self._cluster.what_if() as trial:
                decisions = self._in_turn(placer, members, confinement, stop_when_whole=preempt)
                if self._whole(decisions):
                    if keep:
                        trial.keep()
                    return decisions
            nearest = max(decisions, nearest, key=lambda tried: (sum(isinstance(x, Placed) for x in tried), len(tried)))
        return nearest

    def _in_turn(
        self, placer: Placer, members: list[Pod], confinement: Confinement | None, *, stop_when_whole: bool
    ) -> list[Decision]:
        """Members beyond the gang's size are welcome, but nobody is preempted for them."""
        placer.reservations.lift(self._own)  # or members would stand in each other's way
        hints = {each.name: each.node for each in self._own} | dict(placer.options.hints)
        placer = placer.varied(dataclasses.replace(placer.options, hints=hints))
        placed: list[Decision] = []
        left: list[Decision] = []
        while members:
            before, left = len(placed), []
            for member in members:
                if stop_when_whole and len(placed) == self._needed:
                    placer = placer.varied(dataclasses.replace(placer.options, preempt=False))
                decision = placer.place(member, confinement)
                (placed if isinstance(decision, Placed) else left).append(decision)
            members = [each.pod for each in left] if len(placed) > before else []
        if placed and isinstance(first := placed[0], Placed):
            placed[0] = replace(first, ends=(*first.ends, *(each.name for each in self._own)))
        return placed + left

    def _confinements(self) -> Iterator[Confinement | None]:
        if not self._topology_key:
            yield None
            return
        nodes = self._cluster.nodes
        topology = nodes.topology(self._topology_key)
        settled = {topology.ids.item(nodes.rows[name]) for name in self._homes if name in nodes.rows} - {0}
        reason = f"node(s) were outside the gang's {self._topology_key}"
        for domain in sorted(settled) or range(1, max(2, len(topology.values))):
            yield "Gang", Verdict.allow(topology.ids == domain, reason, preemption_helps=False)

    def _renewed(self, member: Pod) -> Reservation | None:
        own = self._cluster.reservations.get(member.uid)
        if own:
            victims = tuple(self._cluster.residents[x.uid].pod for x in own.victims if x.uid in self._cluster.residents)
            self._placer.reservations.add(own := self._placer.nomination(member, own.node, victims))
        return own

    def _gathers_until(self) -> float | None:
        mine = {each.name for each in self._own}
        if any(each.purpose == "gang" and each.name not in mine for each in self._cluster.reservations.values()):
            return None
        if any(each.purpose == "gang" for each in self._own):
            return None  # it is gathering already, and keeps the nodes that it chose
        period = REST_SECONDS + ((self._group and self._group.timeout) or GATHER_SECONDS)
        phase = max(0.0, self._placer.now - min(member.created for member in self._members)) % period
        return self._placer.now + period - phase if phase >= REST_SECONDS else None

    def _reserve(self, members: list[Pod], tried: list[Decision], why: str, until: float | None) -> list[Decision]:
        """Hold the tried places: by preempting their victims, or else by letting no one else in `until` then."""
        places = {each.pod.uid: each for each in tried if isinstance(each, Placed)}
        ends = tuple(name for each in places.values() for name in each.ends)
        if until and any(self._cluster.reservations[name].pod.priority >= members[0].priority for name in ends):
            return [Unschedulable(each, why, Wake.ANYTHING | Wake.TIME) for each in members]
        self._placer.reservations.lift([self._cluster.reservations[name] for name in ends])
        decisions: list[Decision] = []
        for member in members:
            reservation = None
            if place := places.get(member.uid):
                reservation = self._placer.nomination(member, place.node, place.victims)
                if until:
                    reservation = replace(reservation, purpose="gang", expires=until, victims=())
                self._placer.reservations.add(reservation)
            decisions.append(Unschedulable(member, why, Wake.ANYTHING | Wake.TIME, reservation, ends))
            ends = ()
        return decisions
