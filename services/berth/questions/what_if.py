"""Drains and outages, done to a world on trial."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import TypeVar

from msgspec.structs import replace

from berth.engine.state.budgets import charge_for
from berth.model.errors import BadInput, suggestion
from berth.model.groups import NodeGroup
from berth.model.node import CORDON, Node, Taint
from berth.model.pod import Pod
from berth.questions.answers import EstimateAnswer, SimulateAnswer, UnschedulablePod
from berth.questions.requests import WhatIfRequest
from berth.questions.world import World

_UNREACHABLE = Taint("node.kubernetes.io/unreachable", "NoSchedule")

Plan = TypeVar("Plan", SimulateAnswer, EstimateAnswer)


def under_each_disturbance(world: World, request: WhatIfRequest, answer: Callable[[list[Pod]], Plan]) -> Plan:
    """`answer` is given the pods that need a node. With --lose-each it is asked again for each value of the label."""
    main = _disturbed(world, request, request.lose, answer)
    if request.lose_each:
        values = sorted(filter(None, world.cluster.nodes.topology(request.lose_each).values))
        if not values:
            raise BadInput(f'no node has the label "{request.lose_each}"', "--lose-each")
        main.outages = []
        for value in values:
            loss = f"{request.lose_each}={value}"
            outage = _disturbed(world, request, (*request.lose, loss), answer)
            outage.lose = loss
            main.outages.append(outage)
    if unschedulable := all_unschedulable(main):
        stuck = _stuck_anyway(world, request, main.unschedulable)
        for entry in unschedulable:
            entry.new = entry.pod not in stuck
    main.warnings = world.all_warnings()
    return main


def all_unschedulable(answer: SimulateAnswer | EstimateAnswer) -> list[UnschedulablePod]:
    """Those of the outages too."""
    return [*answer.unschedulable, *(entry for outage in answer.outages or () for entry in outage.unschedulable)]


def _stuck_anyway(world: World, request: WhatIfRequest, unschedulable: list[UnschedulablePod]) -> set[str]:
    """The pods that would not run even without the what-if and the workloads that the question adds."""
    from_cluster = any(found.existing for found in world.reader.found.get("Node", {}).values())
    found = world.reader.found.get("Pod", {})
    known = [pod for pod in world.pending if pod.key in found and (found[pod.key].existing or not from_cluster)]
    changed = len(known) < len(world.pending) or request.drain or request.lose or world.input.rollouts
    if not changed:
        return {entry.pod for entry in unschedulable}
    with world.cluster.what_if():
        world.engine.plan(known, world.now, world.options(known))
        return {pod.key for pod in known if pod.uid not in world.cluster.residents}


def _disturbed(
    world: World, request: WhatIfRequest, losses: tuple[str, ...], answer: Callable[[list[Pod]], Plan]
) -> Plan:
    if not (request.drain or losses or request.lose_each or world.input.made or world.input.rollouts):
        return answer(world.pending)
    with world.cluster.what_if():
        evicted = [pod for name in request.drain for pod in _drain(world, name)]
        _warn_of_budgets(world, evicted)
        displaced: list[Pod] = evicted + [pod for loss in losses for pod in _lose(world, loss)]
        world.warnings += [
            f"{pod.key} has no controller, so nothing would make it again" for pod in displaced if not pod.owner
        ]
        return answer([*world.pending, *(pod.replacement() for pod in displaced)])


def cordoned(node: Node) -> Node:
    return replace(node, cordoned=True, taints=(*node.taints, CORDON))


def _drain(world: World, name: str) -> Iterator[Pod]:
    if not (node := world.cluster.nodes.get(name)):
        raise BadInput(f'there is no node "{name}"{suggestion(name, world.cluster.nodes.names)}', "--drain")
    return _close(world, cordoned(node))


def _lose(world: World, loss: str) -> Iterator[Pod]:
    """Lost nodes stay in the cluster, as in a real outage, so their zone is still a domain for spread rules."""
    key, equals, value = loss.partition("=")
    if not equals:
        raise BadInput(f'expected LABEL=VALUE, got "{loss}"', "--lose")
    lost = [node for node in world.cluster.nodes if node.labels.get(key) == value]
    if not lost:
        raise BadInput(f"no node has the label {loss}", "--lose")
    for group in list(world.cluster.objects(NodeGroup).values()):
        like = group.template or next(filter(group.owns, lost), None)
        if like and like.labels.get(key) == value:
            world.cluster.apply(replace(group, failure=f"{loss} is lost"))
    for node in lost:
        yield from _close(
            world, replace(node, taints=(*node.taints, _UNREACHABLE), allocatable={}, ready=False, created=0.0)
        )


def _close(world: World, closed: Node) -> Iterator[Pod]:
    world.cluster.apply(closed)
    for pod in world.cluster.pods_on(closed.name):
        if not pod.belongs_to_its_node:
            world.cluster.remove_pod(pod.uid)
            if not pod.terminating:
                yield pod


def _warn_of_budgets(world: World, evicted: list[Pod]) -> None:
    charged: Counter[tuple[str, int]] = Counter()  # by a budget's key and the disruptions that it allows
    for pod in evicted:
        budget, refusal = charge_for(pod, world.cluster)
        if refusal:
            world.warnings.append(f"{refusal}, which would block the drain")
        elif budget:
            charged[budget.key, budget.allowed] += 1
    for (key, allowed), count in charged.items():
        if allowed <= 0:
            world.warnings.append(f"PodDisruptionBudget {key} would block the drain")
        elif count > allowed:
            world.warnings.append(f"PodDisruptionBudget {key} lets only {allowed} of {count} pods leave at a time")
