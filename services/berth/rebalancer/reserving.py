"""The last check of a planned move, against the cluster as it is now, and the reservations that it needs."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from berth.engine.engine import Engine
from berth.engine.placement.basic_groups import is_independent
from berth.engine.state.budgets import Disruptions
from berth.model.pod import Pod
from berth.model.reservation import Reservation
from berth.rebalancer.plan import Move
from berth.rebalancer.targets import WITHOUT_DISPLACING, blocked_replacement


class Confirmed(NamedTuple):
    reservations: list[Reservation]  # none for a pod without a target, or whose replacement would not use one


class Outdated(NamedTuple):
    """The cluster has changed since the plan, so that the move is off."""

    why: str


def confirm(group: Sequence[Move], engine: Engine, pods: Mapping[str, Pod], now: float) -> Confirmed | Outdated:
    """`pods` are the current ones, by UID. The engine is left as it was.

    The extenders are not asked again: they accepted each target when the plan was made.
    """
    uids = {move.pod.uid for move in group}
    for move in group:
        pod = pods.get(move.pod.uid)
        if pod is None or pod.node_name != move.source or pod.terminating:
            return Outdated(f"{move.pod.key} has left {move.source}, or is leaving")
        moves_alone = pod.finished or is_independent(pod, engine.cluster)
        if not moves_alone and engine.cluster.gangs.get(pod.gang_key, {}).keys() - uids:
            return Outdated(f"the gang of {pod.key} has gained a member")
    # A dry run spends no budget, so only this tells whether the budgets allow all of a gang's evictions.
    if objection := Disruptions(engine.cluster).objection([pods[uid] for uid in uids]):
        return Outdated(objection)

    replaced = [pods[move.pod.uid] for move in group if not move.pod.finished]
    targets = {move.pod.uid: move.target for move in group if move.target}
    placer = engine.placer(now, dataclasses.replace(WITHOUT_DISPLACING, hints=targets, only_hints=True))
    if not targets:  # a group has targets for all of its pods, or for none
        blocked = blocked_replacement(placer, replaced)
        return Outdated(blocked.why) if blocked else Confirmed([])

    with engine.cluster.what_if():
        relocation = placer.relocate(replaced)
    if relocation.refusal:
        return Outdated(f"the replacement of {relocation.refusal.pod.key} is refused: {relocation.refusal.message}")
    return Confirmed(
        [
            Reservation.of("rebalance", placed.pod, placed.node, now, allocations=placed.allocations)
            for placed in relocation.placed
            if placed.pod.owner and placed.pod.scheduler_name in engine.profiles.by_name
        ]
    )
