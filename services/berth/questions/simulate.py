"""Places the pending pods as the platform would."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from berth.manifests.workloads import Rollout
from berth.model.decision import Decision, Placed, Waiting
from berth.model.pod import Pod
from berth.questions.answers import Placement, Preempted, SimulateAnswer, UnschedulablePod
from berth.questions.requests import WhatIfRequest
from berth.questions.what_if import under_each_disturbance
from berth.questions.world import World


def simulate(world: World, request: WhatIfRequest) -> SimulateAnswer:
    return under_each_disturbance(world, request, partial(_simulate, world))


def _simulate(world: World, pods: list[Pod]) -> SimulateAnswer:
    rolling = {pod.uid for rollout in world.input.rollouts for pod in rollout.old}
    pods = [pod for pod in pods if pod.uid not in rolling] if rolling else pods
    decisions = world.engine.plan(pods, world.now, world.options(pods))
    for rollout in world.input.rollouts:
        decisions += _roll_out(world, rollout)
    answer = SimulateAnswer(placements=[], unschedulable=[], preempted=[])
    victims = {pod.uid for decision in decisions if isinstance(decision, Placed) for pod in decision.victims}
    for decision in decisions:
        key = decision.pod.key
        if not isinstance(decision, Placed):
            answer.unschedulable.append(UnschedulablePod(pod=key, message=decision.message, reason=decision.reason))
            continue
        if decision.pod.uid not in victims:  # a later pod may have preempted it
            answer.placements.append(Placement(key, decision.node))
        for victim in decision.victims:
            answer.preempted.append(Preempted(victim.key, by=key))
    return answer


def _roll_out(world: World, rollout: Rollout) -> Iterator[Decision]:
    """Old pods leave and new ones come in steps, within the strategy's surge and unavailability."""
    old = [pod for pod in rollout.old if pod.uid in world.cluster.residents]
    replicas, unmade, placed = len(rollout.new), rollout.new[::-1], 0
    stuck: list[Decision] = []
    while True:
        before = len(old), placed
        while old and len(old) + placed > replicas - rollout.unavailable:
            world.cluster.remove_pod(old.pop().uid)
        pods = [decision.pod for decision in stuck]
        while unmade and len(old) + replicas - len(unmade) < replicas + rollout.surge:
            pods.append(unmade.pop())
        decisions = world.engine.plan(pods, world.now, world.options(pods))
        stuck = [decision for decision in decisions if not isinstance(decision, Placed)]
        placed += len(decisions) - len(stuck)
        yield from (decision for decision in decisions if isinstance(decision, Placed))
        if before == (len(old), placed):
            break
    yield from stuck
    why = f"the rollout of {rollout.name} is stuck, with {placed} new pods and {len(old)} old ones"
    yield from (Waiting(pod, "RolloutStuck", why) for pod in reversed(unmade))
