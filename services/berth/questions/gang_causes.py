"""Why a pod may not use capacity that looks free: it is reserved for a gang."""

from __future__ import annotations

from collections.abc import Iterator

from berth.model.pod import Pod
from berth.model.reservation import Reservation
from berth.questions.answers import Cause
from berth.questions.world import World


def reserved_for_a_gang(world: World, pod: Pod) -> Iterator[Cause]:
    """For a pod that is left out. Nothing, unless a node would take it but for that."""
    reservations = world.cluster.reservations.values()
    for_gangs = [held for held in reservations if held.purpose == "gang" or held.after_failure]
    if not (others := [held for held in for_gangs if held.pod.gang_key != pod.gang_key]):
        return
    placer = world.engine.placer(world.now)
    closed = ~placer.feasible_for_some([pod])
    with world.cluster.what_if():
        placer.reservations.lift(others)
        opened = set(world.cluster.nodes.names_of(closed & placer.feasible_for_some([pod])))
    if held := next((held for held in others if held.node in opened), None):
        yield Cause("ReservedForGang", _message(held, world.now))


def _message(held: Reservation, now: float) -> str:
    gang, left = "/".join(held.pod.gang_key or ()), f"for up to {max(held.expires - now, 0):.0f} s more"
    if held.after_failure:
        return f"it would fit {held.node}, which is kept {left} to replace {held.pod.name}, of the gang {gang}"
    by_priority = f"with a priority below {held.pod.priority}, or " if held.preempts else ""
    return (
        f"it would fit {held.node}, which is reserved {left} for the gang {gang}; a pod may backfill it "
        f"{by_priority}with an activeDeadlineSeconds in its own spec that ends before the gang can start"
    )
