"""The one way to make a nomination: the reservation that tells a binder whom to delete for a pod."""

from __future__ import annotations

from collections.abc import Collection

from msgspec.structs import replace

from berth.engine.placement.victim_gangs import lost_gangs
from berth.engine.state.cluster import Cluster
from berth.model.decision import Placed
from berth.model.pod import GangKey, Pod
from berth.model.reservation import Reservation


def nomination_for(
    placed: Placed, cluster: Cluster, now: float, lost: Collection[GangKey | None] | None = None
) -> Reservation:
    """From a placement that was made on trial and taken back, so that its victims have their nodes again.

    A gang's members choose their victims in turn, so they give the gangs that are `lost` to all of them together.
    """
    victims = placed.victims
    lost = lost_gangs(victims, cluster) if lost is None else lost
    return replace(
        Reservation.of("preemption", placed.pod, placed.node, now, victims=victims, allocations=placed.allocations),
        victim_nodes=_nodes_of(victims, cluster),
        whole_gangs=tuple(sorted({key for victim in victims if (key := victim.gang_key) and key in lost})),
    )


def _nodes_of(victims: Collection[Pod], cluster: Cluster) -> dict[str, str]:
    """Of those that may be on any node, since they go with a gang or for a quota."""
    anywhere = (victim for victim in victims if victim.gang or cluster.shares.has_quota(victim))
    return {victim.uid: cluster.residents[victim.uid].node for victim in anywhere}
