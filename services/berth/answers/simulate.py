"""Places the pending pods as the platform would."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from berth.answers.question import Answer
from berth.answers.what_if import under_each_disturbance
from berth.answers.world import World
from berth.manifests.workloads import Rollout
from berth.model.decision import Decision, Placed, Waiting
from berth.model.pod import Pod


def simulate(world: World) -> Answer:
    return world.answer(**under_each_disturbance(world, partial(_simulate, world)))


def _simulate(world: World, pods: list[Pod]) -> Answer:
    rolling = {pod.uid for each in world.input.rollouts for pod in each.old}
    pods = [pod for pod in pods if pod.uid not in rolling] if rolling else pods
    decisions = world.engine.plan(pods, world.now, world.options(pods))
    for rollout in world.input.rollouts:
        decisions += _roll_out(world, rollout)
    placements, unschedulable, preempted = [], [], []
    victims = {pod.uid for each in decisions if isinstance(each, Placed) for pod in each.victims}
    for each in decisions:
        if not isinstance(each, Placed):
            unschedulable.append({"pod": each.pod.key, "message": each.message, "reason": each.reason})
            continue
        if each.pod.uid not in victims:  # a later pod may have preempted it
            placements.append({"pod": each.pod.key, "node": each.node})
        for victim in each.victims:
            preempted.append({"pod": victim.key, "by": each.pod.key})
    return {"placements": placements, "unschedulable": unschedulable, "preempted": preempted}


def _roll_out(world: World, rollout: Rollout) -> Iterator[Decision]:
    """Old pods leave and new ones come in steps, within the strategy's surge and unavailability."""
    old = [pod for pod in rollout.old if pod.uid in world.cluster.residents]
    replicas, unmade, placed = len(rollout.new), rollout.new[::-1], 0
    stuck: list[Decision] = []
    while True:
        before = len(old), placed
        while old and len(old) + placed > replicas - rollout.unavailable:
            world.cluster.remove_pod(old.pop().uid)
        pods = [each.pod for each in stuck]
        while unmade and len(old) + replicas - len(unmade) < replicas + rollout.surge:
            pods.append(unmade.pop())
        decisions = world.engine.plan(pods, world.now, world.options(pods))
        stuck = [each for each in decisions if not isinstance(each, Placed)]
        placed += len(decisions) - len(stuck)
        yield from (each for each in decisions if isinstance(each, Placed))
        if before == (len(old), placed):
            break
    yield from stuck
    why = f"the rollout of {rollout.name} is stuck, with {placed} new pods and {len(old)} old ones"
    yield from (Waiting(pod, "RolloutStuck", why) for pod in reversed(unmade))
