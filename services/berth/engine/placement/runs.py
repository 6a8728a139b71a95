"""Places a run of pods in one kernel call, where `Placer.place` would only filter, score and assume each.

The pods of a run need not be alike: replicas of many workloads may take turns. Each needs a recipe, in which its
plugins have said what they would do as formulas. A pod that has none ends the run and is placed alone, and so is one
that fits nowhere.

The results are those of placing the pods one by one. A formula reads the same ledger and the same counts as its plugin,
through the same kernels, and each pod is charged and counted there before the next is looked at. All else that
assuming a pod changes is read by no formula, so it can wait for the end of the run. No pod makes a new count
meanwhile: those for its affinity terms are made with its recipe, and an empty count bears on no filter or score.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import starmap
from typing import Any

from berth.engine.framework.recipes import Alike, Recipes
from berth.engine.kernels import place_run
from berth.engine.placement.placer import Placer
from berth.engine.state.resident import Resident
from berth.model.decision import Decision, Placed, ScoreRecord, Unschedulable, Waiting
from berth.model.outage import Outage
from berth.model.pod import Pod

Turn = list[Decision] | Pod  # what has been decided, or a pod for the caller to place
_Refusals = dict[Hashable, Unschedulable | Waiting | None]  # by `replica_key`
_SHORTEST, _LONGEST = 4, 256  # a run is not cut short when time is up, so it must take only milliseconds
_MOST_AHEAD = 2048  # or their counts, being empty, might be swept away


def in_runs(placer: Placer, recipes: Recipes, pods: Sequence[Pod]) -> Iterator[Turn]:
    """Goes through the pods in order. Raises OutOfTime."""
    if not _may_have_runs(placer, pods):
        yield from pods
        return
    cluster, at, length = placer.cluster, 0, _LONGEST
    if len(pods) > _LONGEST and not (placer.options.timeslice or cluster.reserved):
        _work_out_ahead(recipes, pods, placer.now)
    while at < len(pods):
        if not cluster.reserved and recipes.may_have_one(pods[at]):
            placed = _run(placer, recipes, pods[at : at + length])
            yield placed
            at += len(placed)
            if len(placed) == length:
                length = min(2 * length, _LONGEST)
                continue
            if at == len(pods):
                return
            length = _SHORTEST  # the rest were looked up in vain
        revision = cluster.revision
        yield pods[at]
        at += 1
        refusals: _Refusals = {}
        while at < len(pods) and cluster.revision == revision:  # refusals come in numbers
            refused = _refused_as_replicas(placer, recipes, pods[at : at + _LONGEST], refusals)
            yield refused or pods[at]
            at += len(refused) or 1


def _work_out_ahead(recipes: Recipes, pods: Sequence[Pod], now: float) -> None:
    """A count is quickest to make before its pods are placed. Replicas mostly share one dict of labels."""
    examples = list({id(pod.labels): pod for pod in pods}.values())
    for pod in examples if len(examples) <= _MOST_AHEAD else ():
        if recipes.may_have_one(pod):
            recipes.leading([pod], now, None)


def _refused_as_replicas(placer: Placer, recipes: Recipes, pods: Sequence[Pod], refusals: _Refusals) -> list[Decision]:
    """The first of the pods, as far as a replica of each has just been refused.

    The placer remembers refusals too, but its key takes several times as long to make.
    """
    refused: list[Decision] = []
    for pod in () if placer.cluster.reserved else pods:
        if not (key := recipes.replica_key(pod)):
            break
        if not (refusal := refusals.get(key)):
            profile = placer.profiles.of(pod)
            if profile.only_own_filters and profile.read_fields and profile.gates_only_by_scheduling_gates:
                refusal = refusals[key] = placer.known_refusal(pod)  # which rests on nothing but the key
            if not refusal:
                break
        refused.append(Unschedulable(pod, refusal.message, refusal.wake))
    if refused and (timeslice := placer.options.timeslice):
        timeslice.begin_decision(pods[0])
        timeslice.end_run(pods[: len(refused)])
    return refused


def _may_have_runs(placer: Placer, pods: Sequence[Pod]) -> bool:
    options, cluster = placer.options, placer.cluster
    if options.among or options.hints or options.only_hints or options.extender_results or cluster.objects(Outage):
        return False
    uids = {pod.uid for pod in pods}
    return len(uids) == len(pods) and cluster.residents.keys().isdisjoint(uids)  # or one would take another's place


def _run(placer: Placer, recipes: Recipes, pods: Sequence[Pod]) -> list[Decision]:
    """The first of the pods, as far as they have recipes and fit."""
    timeslice = placer.options.timeslice
    if timeslice:
        timeslice.begin_decision(pods[0])
    run = recipes.leading(pods, placer.now, timeslice)
    placed = _place(placer, pods[: len(run)], run) if run else []
    if timeslice:
        timeslice.end_run(pods[: len(placed)])
    return placed


def _place(placer: Placer, pods: Sequence[Pod], run: list[Alike]) -> list[Decision]:
    cluster = placer.cluster
    cluster.usage.refresh()
    records: list[Any] | None = [] if placer.options.score_records else None
    recipes: list[Any] = [alike.recipe for alike in run]
    nodes: list[str] = []
    with suppress(Exception):  # the pod that it failed at goes to the placer, which can name the plugin
        place_run(recipes, [pod.demand for pod in pods], cluster.usage.ledger, cluster.nodes.names, nodes, records)
    pods = pods[: len(nodes)]
    residents = list(map(Resident, [pod.uid for pod in pods], pods, nodes))
    cluster.assume_run(residents, [alike.counted_in for alike in run])
    if records is None:
        return list(map(Placed, pods, nodes))
    recorded = zip(pods, nodes, starmap(ScoreRecord, records), strict=True)
    return [Placed(pod, node, score_record=record) for pod, node, record in recorded]
