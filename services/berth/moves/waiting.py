"""What a pending pod's reservation means for moves: that it needs none, or that they take its place."""

from __future__ import annotations

from collections.abc import Sequence

from berth.engine.engine import Engine
from berth.model.pod import Pod
from berth.model.reservation import Reservation


def is_provided_for(pod: Pod, engine: Engine) -> bool:
    """Whether a preemption, a new node or earlier moves are about to give it a place."""
    own = engine.reservations.own(pod)
    if own is None or own.purpose == "gang":
        return False
    if not _may_be_superseded(own):
        return True
    # A pod that is there and not terminating was never evicted: the rebalancer stopped after it had reserved.
    residents = [engine.cluster.residents.get(other.uid) for other in engine.reservations.still_leaving(own)]
    return bool(residents) and all(resident is None or resident.pod.terminating for resident in residents)


def superseded_by_moves(pending: Sequence[Pod], engine: Engine) -> list[Reservation]:
    """The nodes that their gang holds while they free up, and those of earlier moves that did not suffice."""
    uids, gangs = {pod.uid for pod in pending}, {pod.gang_key for pod in pending if pod.gang}
    return [
        held
        for held in engine.cluster.reservations.values()
        if _may_be_superseded(held) and (held.name in uids or held.pod.gang_key in gangs)
    ]


def _may_be_superseded(reservation: Reservation) -> bool:
    return reservation.purpose == "gang" or (reservation.purpose == "scale-up" and reservation.by_moves)
