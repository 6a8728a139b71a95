"""The last check of the moves for a pending pod or gang, and the reservations for it and for the replacements.

All are committed together, before the first eviction. So the capacity is never free for another pod, however long the
evicted pods take to end, and each replacement has a place of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from berth.disruption.reserving import Confirmed, Outdated, check_moves, reservation_for_replacement
from berth.disruption.step import Group
from berth.engine.engine import Engine
from berth.engine.state.budgets import Disruptions
from berth.model.pod import Pod
from berth.model.reservation import LIFETIME_SECONDS, Reservation
from berth.moves.replay import Refused, replay
from berth.moves.waiting import is_provided_for, superseded_by_moves
from berth.rebalancer.plan import PendingTarget


def confirm_for(
    helped: Sequence[PendingTarget], groups: Sequence[Group], engine: Engine, pods: Mapping[str, Pod], now: float
) -> Confirmed | Outdated:
    """With `helped` given, it is a `Confirm`."""
    for pod, _ in helped:
        if not _needs_moves(pods.get(pod.uid), engine):
            return Outdated(f"{pod.key} no longer needs the moves")
    pending, moves = [pods[pod.uid] for pod, _ in helped], [move for group in groups for move in group]
    targets = {pod.uid: node for pod, node in helped} | {move.pod.uid: move.target for move in moves}
    superseded = superseded_by_moves(pending, engine)
    with engine.cluster.what_if():
        engine.reservations.lift(superseded)
        if outdated := check_moves(groups, engine, pods, now):
            return outdated
        evicted = [pods[move.pod.uid] for move in moves]
        if why := Disruptions(engine.cluster).objection(evicted):
            return Outdated(why, by_a_budget=True)
        replayed = replay(engine, pending, evicted, targets, now)
    if isinstance(replayed, Refused):
        return Outdated(replayed.why)

    leaving: defaultdict[str, list[Pod]] = defaultdict(list)  # by node
    for pod in evicted:
        leaving[pod.node_name].append(pod)

    reservations = [
        Reservation.of("scale-up", placed.pod, placed.node, now, allocations=placed.allocations)
        for placed in replayed.pending
    ]
    reservations += [reservation_for_replacement(placed, now) for placed in replayed.replacements]
    # A replacement may have to wait as long as the pending pods do: in a swap, or if it is a StatefulSet's.
    expires = now + LIFETIME_SECONDS["scale-up"]
    reservations = [
        replace(held, by_moves=True, leaving=tuple(leaving[held.node]), expires=expires) for held in reservations
    ]
    return Confirmed(groups, reservations, ends=[reservation.name for reservation in superseded])


def _needs_moves(pod: Pod | None, engine: Engine) -> bool:
    if pod is None or not pod.pending or pod.terminating:
        return False
    return pod.uid not in engine.cluster.residents and not is_provided_for(pod, engine)
