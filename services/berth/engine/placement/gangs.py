"""Gangs: pods that are placed together or not at all."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from berth.engine.framework.timeslice import Search
from berth.engine.framework.verdict import Verdict
from berth.engine.placement.placer import Confinement, Options, Placer
from berth.engine.state.cluster import Cluster
from berth.model.decision import ClusterEvent, Decision, Placed, Unschedulable, Waiting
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
        bound = self._cluster.gangs.get((namespace, name), {})
        self._homes = {member.node for member in bound.values()}
        self._needed = self._size - len(bound)
        self._search = placer.search_for(members[0])
        self._own = [self._cluster.reservations[each.uid] for each in members if each.uid in self._cluster.reservations]

    def place(self) -> list[Decision]:
        blocking_reasons = (
            self._placer.blocking_reason(each, self._placer.profiles.of(each)) for each in self._members
        )
        held = {each.pod.uid: each for each in blocking_reasons if each}
        ready = [each for each in self._members if each.uid not in held]
        steady = ""
        if not self._size:
            why = f"gang {self._name} has no size: create its PodGroup, or set the annotation berth.dev/min-members"
        elif len(ready) < self._needed:
            have = self._size - self._needed + len(ready)
            why = f"gang {self._name} needs {self._size} members, and has {have} that can be placed"
            steady = f"gang {self._name} needs {self._size} members, and has fewer that can be placed"
        else:
            return [*held.values(), *self._place(ready)] if ready else [*held.values()]
        wake = ClusterEvent.OBJECTS | ClusterEvent.DEPARTURES  # a new member wakes the others
        return [*held.values(), *(Waiting(each, "WaitingForGang", why, wake, steady) for each in ready)]

    def _place(self, members: list[Pod]) -> list[Decision]:
        options = self._placer.options
        tried = self._try("free room", members, preempt=False, keep=True)
        if self._whole(tried):
            return tried
        blocker = next(each for each in tried if not isinstance(each, Placed))
        if isinstance(blocker, Waiting):
            wake = blocker.wake | ClusterEvent.TIME if self._search.outdated else blocker.wake
            return [replace(blocker, pod=each, wake=wake) for each in members]
        fitting = sum(isinstance(each, Placed) for each in tried)
        why = f"{blocker.message} gang {self._name}: only {fitting} of the {self._needed} members that it needs fit."
        if any(victim.uid in self._cluster.residents for each in self._own for victim in each.victims):
            return [Unschedulable(each, why, reservation=self._renewed(each)) for each in members]
        if options.preempt:
            tried = self._try("preemption", members, preempt=True, keep=options.victims_leave)
            if self._whole(tried):
                return tried if options.victims_leave else self._reserve(members, tried, why, None)
        if not options.victims_leave and (until := self._gathers_until()):
            outranking = [replace(each, priority=_ABOVE_ALL, preempts=True) for each in members]
            if self._whole(tried := self._try("gathering", outranking, preempt=True, keep=False)):
                return self._reserve(members, tried, f"{why} Room is being gathered for it.", until)
        return [Unschedulable(each, why, ClusterEvent.ANYTHING | ClusterEvent.TIME) for each in members]

    def _whole(self, decisions: list[Decision]) -> bool:
        return sum(isinstance(each, Placed) for each in decisions) >= self._needed

    def _try(self, stage: str, members: list[Pod], *, preempt: bool, keep: bool) -> list[Decision]:
        """The first try in which enough members are placed, or else the one that came nearest."""
        options = dataclasses.replace(self._placer.options, preempt=preempt, victims_leave=True)
        nearest: list[Decision] = []
        for domain, confinement in self._confinements():
            search = self._search.part(stage, domain, len(members), self._needed)
            decisions: list[Decision] | None = search.recall("too few")
            if decisions is None:
                with self._cluster.what_if() as trial:
                    decisions = self._in_turn(options, search, members, confinement)
                    if self._whole(decisions):
                        if keep:
                            trial.keep()
                        return decisions
                search.note("too few", decisions)
            nearest = max(decisions, nearest, key=lambda tried: (sum(isinstance(x, Placed) for x in tried), len(tried)))
        return nearest

    def _in_turn(
        self, options: Options, search: Search, members: list[Pod], confinement: Confinement | None
    ) -> list[Decision]:
        """Members beyond the gang's size are welcome, but nobody is preempted for them."""
        reservations = self._placer.reservations
        reservations.lift(self._own)  # or members would stand in each other's way
        options = dataclasses.replace(options, hints={each.name: each.node for each in self._own} | dict(options.hints))
        placed: list[Decision] = []
        left: list[Decision] = []
        while members:
            before, left = len(placed), []
            placer = self._placer.varied(dataclasses.replace(options, search=search.part(before)))
            for member in members:
                if placer.options.preempt and len(placed) >= self._needed:
                    placer = placer.varied(dataclasses.replace(placer.options, preempt=False))
                decision = placer.place(member, confinement)
                (placed if isinstance(decision, Placed) else left).append(decision)
            members = [each.pod for each in left] if len(placed) > before else []
        used = {decision.pod.uid for decision in placed}
        for reservation in self._own:
            if reservation.name not in used:
                reservations.add(reservation)  # its node may be starting, or its victims leaving
        if placed and isinstance(first := placed[0], Placed):
            placed[0] = replace(first, ends=(*first.ends, *(each.name for each in self._own if each.name in used)))
        return placed + left

    def _confinements(self) -> Iterator[tuple[str | None, Confinement | None]]:
        """Each domain that the gang may use, by its name."""
        if not self._topology_key:
            yield None, None
            return
        nodes = self._cluster.nodes
        topology = nodes.topology(self._topology_key)
        settled = {topology.ids.item(nodes.rows[name]) for name in self._homes if name in nodes.rows} - {0}
        reason = f"node(s) were outside the gang's {self._topology_key}"
        for domain in sorted(settled) or range(1, max(2, len(topology.values))):
            name = topology.values[domain] if domain < len(topology.values) else None
            yield name, ("Gang", Verdict.allow(topology.ids == domain, reason, preemption_helps=False))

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
            return [Unschedulable(each, why, ClusterEvent.ANYTHING | ClusterEvent.TIME) for each in members]
        self._placer.reservations.lift([self._cluster.reservations[name] for name in ends])
        decisions: list[Decision] = []
        for member in members:
            reservation = None
            if place := places.get(member.uid):
                reservation = self._placer.nomination(member, place.node, place.victims)
                if until:
                    reservation = replace(reservation, purpose="gang", expires=until, victims=())
                self._placer.reservations.add(reservation)
            decisions.append(Unschedulable(member, why, ClusterEvent.ANYTHING | ClusterEvent.TIME, reservation, ends))
            ends = ()
        return decisions
