"""Small changes that would let a pod run. Each is only a guess until the engine has confirmed it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from berth.engine.framework.evaluation import Evaluation
from berth.model.decision import ExtenderResults
from berth.model.node import CORDON
from berth.model.pod import Pod
from berth.model.quantity import spell
from berth.model.reservation import Reservation
from berth.model.selectors import Selector
from berth.model.shape import Shape, Toleration
from berth.questions.answers import Remedy
from berth.questions.world import World

Change = tuple[str, Pod]
_MOST_TAINTS = 20


def remedies(world: World, evaluation: Evaluation, node: str, extender_results: ExtenderResults | None) -> list[Remedy]:
    """With a node, only the changes that would make that one feasible."""
    pod, nodes = evaluation.cycle.pod, world.cluster.nodes
    wanted = nodes.named([node]) if node else nodes.all

    def fitting(changed: Pod) -> int:
        return int(np.count_nonzero(world.engine.evaluate(changed, world.now, extender_results).feasible & wanted))

    changes = [
        *_smaller(world, pod, node),
        *((text, replace(pod, shape=shape)) for text, shape in _looser(world, pod.shape)),
    ]
    found = [(text, fitting(changed)) for text, changed in changes]
    with world.cluster.what_if():
        for cordoned in [other for other in nodes if other.cordoned]:
            taints = tuple(taint for taint in cordoned.taints if taint != CORDON)
            world.cluster.apply(replace(cordoned, cordoned=False, taints=taints))
        found.append(("uncordoning", fitting(pod)))
    with world.cluster.what_if():
        for name in list(world.cluster.reservations):
            world.cluster.delete(Reservation, name)
        found.append(("the end of other pods' reservations", fitting(pod)))
    return [Remedy(text, count) for text, count in found if count]


def _smaller(world: World, pod: Pod, node: str) -> Iterator[Change]:
    """For each resource, the least cut that fits somewhere; or else the least cut in all of them together."""

    def asking(amounts: dict[str, int]) -> Pod:
        requests = tuple((name, amount) for name, amount in (dict(pod.demand.requests) | amounts).items() if amount)
        return replace(pod, demand=replace(pod.demand, requests=requests))

    single = [[name] for name, _ in pod.demand.requests]
    found = False
    for names in [*single, [name for name, _ in pod.demand.requests]]:
        open_ = world.engine.evaluate(asking(dict.fromkeys(names, 0)), world.now).feasible
        open_ = open_ & world.cluster.nodes.named([node]) if node else open_
        if not names or not open_.any() or (found and len(names) > 1):
            continue
        spare = {
            name: np.clip(np.subtract(*world.cluster.usage.of(name)), 0, float(pod.demand.of(name))) for name in names
        }
        row = int(np.where(open_, sum(spare[name] / pod.demand.of(name) for name in names), -1).argmax())
        amounts = {name: _rounded(name, int(spare[name][row]), pod.demand.of(name)) for name in names}
        cuts = [
            f"{spell(name, pod.demand.of(name) - left)} less {'CPU' if name == 'cpu' else name}"
            for name, left in amounts.items()
            if left < pod.demand.of(name)
        ]
        if cuts and all(amounts.values()):
            found = True
            yield " and ".join(cuts), asking(amounts)
        elif cuts and len(names) == 1 and "/" in names[0]:
            yield f"not asking for {names[0]}", asking(amounts)


def _rounded(resource: str, spare: int, asked: int) -> int:
    """Bytes are cut by whole MiB."""
    in_bytes = resource in ("memory", "ephemeral-storage") and spare > 2**20
    return asked + (spare - asked) // 2**20 * 2**20 if in_bytes else spare


def _looser(world: World, shape: Shape) -> Iterator[tuple[str, Shape]]:
    taints = [
        taint
        for taint in world.cluster.nodes.taints
        if taint.effect != "PreferNoSchedule" and not shape.tolerates(taint)
    ]
    for taint in taints[:_MOST_TAINTS]:
        spelt = f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}"
        yield (
            f"tolerating {spelt}",
            replace(shape, tolerations=(*shape.tolerations, Toleration(taint.key, taint.value))),
        )
    for requirement in shape.node_selector.requirements:
        others = Selector(tuple(other for other in shape.node_selector.requirements if other != requirement))
        yield (
            f"dropping the nodeSelector {requirement.key}={requirement.values[0]}",
            replace(shape, node_selector=others),
        )
    if shape.node_terms is not None:
        yield "dropping the required node affinity", replace(shape, node_terms=None)
    if shape.host_ports:
        yield "dropping the host ports", replace(shape, host_ports=())
    if shape.affinity:
        yield "making the pod affinity preferred", replace(shape, affinity=())
    for term in shape.anti_affinity:
        kept = tuple(other for other in shape.anti_affinity if other != term)
        yield f"making the anti-affinity on {term.topology_key} preferred", replace(shape, anti_affinity=kept)
    for rule in (rule for rule in shape.spread if rule.hard):
        for text, loose in (
            (f"maxSkew {rule.max_skew + 1}", replace(rule, max_skew=rule.max_skew + 1)),
            ("nodeTaintsPolicy Honor", replace(rule, honour_taints=True)),
            ("ScheduleAnyway", replace(rule, hard=False)),
        ):
            yield (
                f"{text} on {rule.topology_key}",
                replace(shape, spread=tuple(loose if other == rule else other for other in shape.spread)),
            )
