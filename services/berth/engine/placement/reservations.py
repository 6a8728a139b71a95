"""All that adds, matches, renews or lifts a reservation in the engine. `Reservation` says when one lapses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from berth.engine.state.cluster import Cluster, Tracker
from berth.engine.state.indexes import discard
from berth.engine.state.resident import Resident
from berth.model.gang_mark import GangMark
from berth.model.objects import Object
from berth.model.pod import GangKey, Owner, Pod
from berth.model.reservation import LIFETIME_SECONDS, Reservation

MANY_RESERVATIONS = 32  # fewer are quick to lift all together, which also finds the best of their nodes
_GATHERINGS_REMEMBERED = 64


class Reservations(Tracker):
    kinds = (Reservation,)

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._current = cluster.reservations
        self._for_replacements: dict[tuple[str, Owner | None], dict[str, Reservation]] = {}
        self._by_priority: dict[int, dict[str, Reservation]] = {}
        self.gathering: Counter[GangKey | None] = Counter()  # the gangs that have reservations of the purpose "gang"
        self.condemned: dict[str, dict[str, None]] = {}  # by a gang member's UID: the nominations that name it

    def object_changed(self, old: Object | None, new: Object | None) -> None:
        if isinstance(old, Reservation):
            self._unfile(old)
        if isinstance(new, Reservation):
            self._file(new)

    def _file(self, reservation: Reservation) -> None:
        pod = reservation.pod
        self._by_priority.setdefault(pod.priority, {})[reservation.name] = reservation
        for uid in reservation.victim_nodes:
            self.condemned.setdefault(uid, {})[reservation.name] = None
        if reservation.purpose == "rebalance":
            self._for_replacements.setdefault((pod.namespace, pod.owner), {})[reservation.name] = reservation
        elif reservation.purpose == "gang":
            self.gathering[pod.gang_key] += 1

    def _unfile(self, reservation: Reservation) -> None:
        pod = reservation.pod
        discard(self._by_priority, pod.priority, reservation.name)
        for uid in reservation.victim_nodes:
            discard(self.condemned, uid, reservation.name)
        if reservation.purpose == "rebalance":
            discard(self._for_replacements, (pod.namespace, pod.owner), reservation.name)
        elif reservation.purpose == "gang":
            self.gathering -= Counter([pod.gang_key])
            if self.cluster.gathered_until.get(pod.gang_key) != reservation.expires:
                self._note_gathering(pod.gang_key, reservation.expires)

    def _note_gathering(self, gang: GangKey | None, expires: float) -> None:
        """In a copy, since a trial restores the former one."""
        ends = self.cluster.gathered_until = dict(self.cluster.gathered_until)
        ends.pop(gang, None)
        ends[gang] = expires
        if len(ends) > _GATHERINGS_REMEMBERED:
            del ends[next(iter(ends))]

    def is_condemned(self, member: Pod) -> bool:
        """Whether a nomination names it, or it is marked to go with a member that has gone."""
        if member.uid in self.condemned:
            return True
        mark = GangMark.of(member)
        return mark is not None and mark.first not in self.cluster.gangs.get(member.gang_key, {})

    def own(self, pod: Pod) -> Reservation | None:
        if pod.uid in self._current or not pod.owner:
            return self._current.get(pod.uid)
        of_its_owner = self._for_replacements.get((pod.namespace, pod.owner), {})
        matching = (reservation for reservation in of_its_owner.values() if reservation.is_for(pod))
        return min(matching, key=lambda reservation: (reservation.expires, reservation.name), default=None)

    def for_moved_pods(self, pods: Iterable[Pod]) -> dict[str, Reservation]:
        """By UID, of those that replace a pod which made way for a pending one. No two get the same."""
        if not self._for_replacements:
            return {}
        with self.cluster.what_if():
            return {pod.uid: own for pod in pods if (own := self.lift_own(pod)) and own.by_moves}

    def outranked_by(self, pod: Pod) -> list[Reservation]:
        """Those of lower priority, the most important first.

        A gang's nominations all count as its most important: with one taken, the others would preempt again.
        """
        lower = sorted((priority for priority in self._by_priority if priority < pod.priority), reverse=True)
        outranked = [self._current[name] for priority in lower for name in sorted(self._by_priority[priority])]
        if not any(map(_nominated_gang, outranked)):
            return outranked
        defended = {_nominated_gang(held) for held in self._current.values() if held.pod.priority >= pod.priority}
        defended -= {None, pod.gang_key}
        return [held for held in outranked if _nominated_gang(held) not in defended]

    def renewed(self, nomination: Reservation, now: float) -> Reservation | None:
        """The nomination with the victims that are still on its node, or whose devices are, if there are any."""
        residents = (self.cluster.residents.get(victim.uid) for victim in nomination.victims)
        victims = tuple(resident.pod for resident in residents if resident and self._is_awaited(resident, nomination))
        gone = (victim for victim in nomination.victims if victim.uid not in self.cluster.residents)
        victims += tuple(filter(self.cluster.claims.still_reserved_for, gone))
        if not victims or nomination.node not in self.cluster.nodes.rows:
            return None
        return replace(nomination, victims=victims, expires=now + LIFETIME_SECONDS["preemption"])

    def _is_awaited(self, victim: Resident, nomination: Reservation) -> bool:
        """A member on another node matters until it is terminating, or until it has left a node that is reserved."""
        if victim.node != nomination.node_of(victim.pod):
            return False
        if victim.node == nomination.node or not victim.pod.terminating:
            return True
        return bool(nomination.pod.gang) and any(other.reserved for other in self.cluster.residents_on(victim.node))

    def still_leaving(self, reservation: Reservation) -> list[Pod]:
        """The pods that were moved to make way for it and are still on its node, or whose devices are."""
        residents, claims = self.cluster.residents, self.cluster.claims
        return [pod for pod in reservation.leaving if pod.uid in residents or claims.still_reserved_for(pod)]

    def await_moves(self, pods: Iterable[Pod]) -> bool:
        """Whether what is reserved for any of them will be free once the moved pods have left."""
        return any(self.still_leaving(own) for own in map(self.own, pods) if own)

    def half_preempted(self, nomination: Reservation) -> str:
        """The name of a gang that is to go whole, of which some members have been deleted and others not yet.

        The nomination lasts until they all are, even if its pod fits by now: only it has assumed members deleted.
        """
        residents = [self.cluster.residents.get(uid) for uid in nomination.victim_nodes]
        running = [resident for resident in residents if resident and not resident.pod.terminating]
        if len(running) == len(residents):
            return ""
        named = (resident for resident in running if resident.node == nomination.node_of(resident.pod))
        for key in dict.fromkeys(resident.pod.gang_key for resident in named):
            if key and self.cluster.gangs[key].keys() <= self.condemned.keys():
                return "/".join(key)
        return ""

    def add(self, reservation: Reservation) -> None:
        self.cluster.apply(reservation)

    def lift(self, reservations: Iterable[Reservation]) -> None:
        for reservation in reservations:
            self.cluster.delete(Reservation, reservation.name)

    def lift_own(self, pod: Pod) -> Reservation | None:
        """So that the pod does not stand in its own way."""
        if own := self.own(pod):
            self.lift([own])
        return own

    def restore(self, lifted: Sequence[Reservation], harmless: Callable[[], bool]) -> list[Reservation]:
        """Put back as many as do no harm, and return the others. Few do harm, so it goes by halves."""
        if not lifted:
            return []
        with self.cluster.what_if() as trial:
            self.cluster.load(lifted)
            if harmless():
                trial.keep()
                return []
        if len(lifted) == 1:
            return [lifted[0]]
        half = len(lifted) // 2
        return self.restore(lifted[:half], harmless) + self.restore(lifted[half:], harmless)


def _nominated_gang(reservation: Reservation) -> GangKey | None:
    return reservation.pod.gang_key if reservation.purpose == "preemption" else None
