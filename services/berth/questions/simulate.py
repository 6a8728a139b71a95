"""Places the pending pods as the platform would, while the controllers do their part."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from berth.controllers.disturbance import Disturbance
from berth.model.decision import Placed
from berth.questions.answers import Placement, Preempted, SimulateAnswer, UnschedulablePod
from berth.questions.devices import placed_devices
from berth.questions.requests import WhatIfRequest
from berth.questions.what_if import left_out, needs_controllers, rehearse, under_each_disturbance
from berth.questions.world import World


def simulate(world: World, request: WhatIfRequest) -> SimulateAnswer:
    return under_each_disturbance(world, request, partial(_simulate, world))


def placements_of(decisions: Iterable[Placed]) -> list[Placement]:
    return [
        Placement(placed.pod.key, placed.node, placed_devices(placed.allocations) if placed.allocations else None)
        for placed in decisions
    ]


def _simulate(world: World, disturbance: Disturbance) -> SimulateAnswer:
    if needs_controllers(world, disturbance):
        rehearsal = rehearse(world, disturbance)
        placed, preempted, unschedulable = rehearsal.placed(), rehearsal.preempted, left_out(world, rehearsal)
    else:
        placed, preempted, unschedulable = [], [], []
        for decision in world.schedule(world.pending):
            if not isinstance(decision, Placed):
                entry = UnschedulablePod(pod=decision.pod.key, message=decision.message, reason=decision.reason)
                unschedulable.append(entry)
                continue
            placed.append(decision)
            if decision.victims:
                preempted += [(victim, decision.pod) for victim in decision.victims]
        if victims := {victim.uid for victim, _ in preempted}:  # a later pod may have preempted an earlier one
            placed = [decision for decision in placed if decision.pod.uid not in victims]
    return SimulateAnswer(
        placements=placements_of(placed),
        unschedulable=unschedulable,
        preempted=[Preempted(victim.key, by=pod.key) for victim, pod in preempted],
    )
