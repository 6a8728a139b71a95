"""What 500 queues cost, on 5,000 nodes: 25 departments of 19 teams, each with a guarantee and a quota."""

import statistics
import time
from functools import partial

from msgspec.structs import replace

from benchmarks.commands import timed
from benchmarks.standalone import bind_rate
from benchmarks.workloads import nodes
from berth.model.decision import Placed
from berth.model.queues import QUEUE_LABEL
from tests.support.asking import NOW, engine_with
from tests.support.objects import GPU, node, parse, pod, pod_json
from tests.support.queues import queue_json

_NODES, _PODS, _TEAMS, _DEPARTMENTS = 5000, 30_000, 475, 25


def _tree(resource, guaranteed):
    limits = {"guaranteed": {resource: guaranteed}, "quota": {resource: 400}}
    teams = [queue_json(f"t{i}", parent=f"d{i % _DEPARTMENTS}", **limits) for i in range(_TEAMS)]
    return [*teams, *(queue_json(f"d{i}", quota={resource: 4000}) for i in range(_DEPARTMENTS))]


def _backlog():
    return (pod_json(f"pod-{i}", memory="500Mi", labels={QUEUE_LABEL: f"t{i % _TEAMS}"}) for i in range(_PODS))


def _timed_plan(objects, pods):
    engine = engine_with(*objects)
    started = time.process_time()
    decisions = engine.plan(pods, NOW)
    return decisions, time.process_time() - started


def _platform(folder, tree):
    return bind_rate(folder, _PODS, backlog=_backlog(), objects=tree)["cpu_s"]


def _simulate(folder, tree):
    answer, _, cpu_seconds, _ = timed(folder, "simulate", [*nodes(_NODES), *tree, *_backlog()])
    assert len(answer["placements"]) == _PODS
    return cpu_seconds


def _engine(tree):
    decisions, cpu_seconds = _timed_plan(map(parse, [*nodes(_NODES), *tree]), list(map(parse, _backlog())))
    assert all(isinstance(decision, Placed) for decision in decisions)
    return cpu_seconds


def queues(folder, turns=3):
    """By CPU time, with the same pods and no Queue as the base. Medians of turns, since a shared machine drifts."""
    for name, run in (
        ("platform", partial(_platform, folder)),
        ("simulate", partial(_simulate, folder)),
        ("engine alone", _engine),
    ):
        runs = [(run([]), run(_tree("cpu", 4))) for _ in range(turns)]
        plain, queued = map(statistics.median, zip(*runs, strict=True))
        rates = {"pods_per_cpu_s": round(_PODS / plain), "with_queues": round(_PODS / queued)}
        yield {"case": name, **rates, "slower_percent": round(100 * (1 - plain / queued))}
    yield _reclaim()


def _reclaim():
    """Half of the teams have all 40,000 GPUs, and the others take 500 back."""
    sizes = [pod("", cpu, "4Gi", extra={GPU: 1}) for cpu in (1, 2, 3, 4)]

    def job(name, index, teams, **fields):
        labels = {QUEUE_LABEL: f"t{teams[index % len(teams)]}"}
        return replace(sizes[index % 4], name=f"{name}{index}", uid=f"{name}{index}", labels=labels, **fields)

    hosts = [node(f"n{i}", 64, "512Gi", extra={GPU: 8}) for i in range(_NODES)]
    borrowers = [job("borrower", i, range(_TEAMS // 2), node_name=f"n{i % _NODES}") for i in range(8 * _NODES)]
    claimants = [job("claimant", i, range(_TEAMS // 2, _TEAMS)) for i in range(500)]
    decisions, cpu_seconds = _timed_plan([*hosts, *map(parse, _tree(GPU, 80)), *borrowers], claimants)
    assert all(decision.reservation for decision in decisions)
    return {"case": "reclaim", "nominations_per_cpu_s": round(len(decisions) / cpu_seconds)}
