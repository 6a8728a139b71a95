"""Drains and outages, done to a world on trial."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from berth.answers.question import Answer
from berth.answers.world import World
from berth.engine.state.budgets import charge_for
from berth.model.errors import BadInput, suggestion
from berth.model.groups import NodeGroup
from berth.model.node import CORDON, Node, Taint
from berth.model.pod import Pod

_UNREACHABLE = Taint("node.kubernetes.io/unreachable", "NoSchedule")


def under_each_disturbance(world: World, answer: Callable[[list[Pod]], Answer]) -> Answer:
    """`answer` is given the pods that need a node. With --lose-each it is asked again for each value of the label."""
    question, pending = world.question, world.pending
    main = _disturbed(world, question.lose, answer)
    if question.lose_each:
        values = sorted(filter(None, world.cluster.nodes.topology(question.lose_each).values))
        if not values:
            raise BadInput(f'no node has the label "{question.lose_each}"', "--lose-each")
        losses = [f"{question.lose_each}={value}" for value in values]
        main["outages"] = [{"lose": loss, **_disturbed(world, (*question.lose, loss), answer)} for loss in losses]
    from_cluster = any(found.existing for found in world.reader.found.get("Node", {}).values())
    found = world.reader.found.get("Pod", {})
    if main["unschedulable"] or any(each["unschedulable"] for each in main.get("outages", ())):
        known = [pod for pod in pending if pod.key in found and (found[pod.key].existing or not from_cluster)]
        changed = len(known) < len(pending) or question.drain or question.lose or world.input.rollouts
        stuck = _stuck_before(world, known) if changed else {each["pod"] for each in main["unschedulable"]}
        for each in (main, *main.get("outages", ())):
            for pod in each["unschedulable"]:
                pod["new"] = pod["pod"] not in stuck
    return main


def _stuck_before(world: World, pods: list[Pod]) -> set[str]:
    with world.cluster.what_if():
        world.engine.plan(pods, world.now, world.options(pods))
        return {pod.key for pod in pods if pod.uid not in world.cluster.residents}


def _disturbed(world: World, losses: tuple[str, ...], answer: Callable[[list[Pod]], Answer]) -> Answer:
    question = world.question
    if not (question.drain or losses or question.lose_each or world.input.made or world.input.rollouts):
        return answer(world.pending)
    with world.cluster.what_if():
        evicted = [pod for name in question.drain for pod in _drain(world, name)]
        _warn_of_budgets(world, evicted)
        displaced = evicted + [pod for loss in losses for pod in _lose(world, loss)]
        world.warnings += [
            f"{pod.key} has no controller, so nothing would make it again" for pod in displaced if not pod.owner
        ]
        return answer([*world.pending, *(pod.replacement() for pod in displaced)])


def cordoned(node: Node) -> Node:
    return replace(node, cordoned=True, taints=(*node.taints, CORDON))


def belongs_to_its_node(pod: Pod) -> bool:
    return pod.mirror or bool(pod.owner and pod.owner.kind in ("DaemonSet", "Node"))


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
        if not belongs_to_its_node(pod):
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
