"""How a pod meets the reservations: it uses its own, and may take those of lower priority."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from berth.engine.state.cluster import Cluster
from berth.model.pod import Owner, Pod
from berth.model.reservation import Reservation


class Reservations:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._for_replacements: dict[tuple[str, Owner | None], list[str]] = {}
        self._lowest = min((each.pod.priority for each in cluster.reservations.values()), default=2**31)
        for each in cluster.reservations.values():
            if each.purpose == "rebalance":
                self._for_replacements.setdefault((each.pod.namespace, each.pod.owner), []).append(each.name)

    def own(self, pod: Pod) -> Reservation | None:
        current = self._cluster.reservations
        if pod.uid in current or not pod.owner:
            return current.get(pod.uid)
        of_its_owner = (current.get(name) for name in self._for_replacements.get((pod.namespace, pod.owner), ()))
        return next((reservation for reservation in of_its_owner if reservation and reservation.is_for(pod)), None)

    def outranked_by(self, pod: Pod) -> list[Reservation]:
        """Those of lower priority, the most important first."""
        if pod.priority <= self._lowest:
            return []
        lower = (each for each in self._cluster.reservations.values() if each.pod.priority < pod.priority)
        return sorted(lower, key=lambda each: (-each.pod.priority, each.name))

    def add(self, reservation: Reservation) -> None:
        self._lowest = min(self._lowest, reservation.pod.priority)
        self._cluster.apply(reservation)

    def lift(self, reservations: Sequence[Reservation]) -> None:
        for each in reservations:
            self._cluster.delete(Reservation, each.name)

    def lift_own(self, pod: Pod) -> Reservation | None:
        """So that the pod does not stand in its own way."""
        if own := self.own(pod):
            self.lift([own])
        return own

    def restore(self, lifted: Sequence[Reservation], harmless: Callable[[], bool]) -> list[str]:
        """Put back as many as do no harm, and return the others' names. Few do harm, so it goes by halves."""
        if not lifted:
            return []
        with self._cluster.what_if() as trial:
            self._cluster.load(lifted)
            if harmless():
                trial.keep()
                return []
        if len(lifted) == 1:
            return [lifted[0].name]
        half = len(lifted) // 2
        return self.restore(lifted[:half], harmless) + self.restore(lifted[half:], harmless)
