"""The last check of planned moves, against the cluster as it is now, and the reservations that they need.

The extenders are not asked again: they accepted each target when the plan was made.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from berth.disruption.step import Group
from berth.engine.engine import Engine
from berth.engine.placement.basic_groups import is_independent
from berth.engine.state.budgets import Disruptions
from berth.engine.state.ephemeral_claims import ephemeral_claim_keys, renew_ephemeral_claims
from berth.model.decision import Placed
from berth.model.pod import Pod
from berth.model.reservation import Reservation
from berth.moves.replacing import WITHOUT_DISPLACING, held_back


class Confirmed(NamedTuple):
    wave: Sequence[Group]  # the groups that may go now
    reservations: Sequence[Reservation]  # none for a pod without a target, or whose replacement would not use one
    ends: Sequence[str] = ()  # the names of reservations that these supersede


class Outdated(NamedTuple):
    """The cluster has changed since the plan, so that the moves cannot be made."""

    why: str
    by_a_budget: bool = False  # so perhaps only for now


# It takes the groups that are left, and the current pods by UID. It leaves the engine as it was.
Confirm = Callable[[Sequence[Group], Engine, Mapping[str, Pod], float], Confirmed | Outdated]


def confirm(groups: Sequence[Group], engine: Engine, pods: Mapping[str, Pod], now: float) -> Confirmed | Outdated:
    """As many groups as the budgets allow at once. None, unless all of them could be moved in the end."""
    if outdated := check_moves(groups, engine, pods, now):
        return outdated
    wave, reservations, objection = list[Group](), list[Reservation](), ""
    disruptions = Disruptions(engine.cluster)
    with engine.cluster.what_if():
        for group in groups:
            # A dry run spends no budget, so only this tells whether the budgets allow all of a gang's evictions.
            leaving = [pods[move.pod.uid] for move in group]
            if why := disruptions.objection(leaving):
                objection = objection or why
            elif not isinstance(moved := _move(group, engine, pods, now), Outdated):  # it may need an earlier group's
                disruptions.spend(leaving)
                wave.append(group)
                reservations += moved
    return Confirmed(wave, reservations) if wave else Outdated(objection, by_a_budget=True)


def check_moves(groups: Sequence[Group], engine: Engine, pods: Mapping[str, Pod], now: float) -> Outdated | None:
    """What keeps the groups from being moved one after another, apart from budgets."""
    with engine.cluster.what_if():
        for group in groups:
            outcome = _changed(group, engine, pods) or _move(group, engine, pods, now)
            if isinstance(outcome, Outdated):
                return outcome
    return None


def _changed(group: Group, engine: Engine, pods: Mapping[str, Pod]) -> Outdated | None:
    uids = {move.pod.uid for move in group}
    for move in group:
        pod = pods.get(move.pod.uid)
        if pod is None or pod.node_name != move.source or pod.terminating:
            return Outdated(f"{move.pod.key} has left {move.source}, or is leaving")
        moves_alone = pod.finished or is_independent(pod, engine.cluster)
        if not moves_alone and engine.cluster.gangs.get(pod.gang_key, {}).keys() - uids:
            return Outdated(f"the gang of {pod.key} has gained a member")
    return None


def _move(group: Group, engine: Engine, pods: Mapping[str, Pod], now: float) -> list[Reservation] | Outdated:
    """Put the replacements on their targets, in the engine."""
    replaced = [pods[move.pod.uid] for move in group if not move.pod.finished]
    targets = {move.pod.uid: move.target for move in group if move.target}
    placer = engine.placer(now, dataclasses.replace(WITHOUT_DISPLACING, hints=targets, only_hints=True))
    if not targets:  # a group has targets for all of its pods, or for none
        waiting = held_back(placer, replaced)
        return Outdated(f"the replacement of {waiting.pod.key} would wait: {waiting.message}") if waiting else []
    for pod in replaced:
        renew_ephemeral_claims(engine.cluster, pod)
    relocation = placer.relocate(replaced)
    if relocation.refusal:
        return Outdated(f"the replacement of {relocation.refusal.pod.key} is refused: {relocation.refusal.message}")
    return [
        reservation_for_replacement(placed, now)
        for placed in relocation.placed
        if placed.pod.owner and placed.pod.scheduler_name in engine.profiles.by_name
    ]


def reservation_for_replacement(placed: Placed, now: float) -> Reservation:
    """Without its ephemeral volumes: the replacement's claims for them do not exist yet."""
    ephemeral = ephemeral_claim_keys(placed.pod)
    allocations = tuple(allocation for allocation in placed.allocations if allocation.key not in ephemeral)
    return Reservation.of("rebalance", placed.pod, placed.node, now, allocations=allocations)
