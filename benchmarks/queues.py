"""What queues cost the engine, on 5,000 nodes. The times are CPU times."""

import time

from msgspec.structs import replace

from berth.model.decision import Placed
from berth.model.queues import QUEUE_LABEL, FairQueue
from tests.support.asking import NOW, engine_with
from tests.support.objects import GPU, node, pod

_NODES, _TEAMS, _DEPARTMENTS = 5000, 475, 25
_PODS, _REPEATS = 30_000, 5


def _tree(gpus_each):
    teams = [
        FairQueue(name=f"t{i}", parent=f"d{i % _DEPARTMENTS}", guaranteed={GPU: gpus_each}, quota={GPU: 400})
        for i in range(_TEAMS)
    ]
    return [*teams, *(FairQueue(name=f"d{i}", quota={GPU: 4000}) for i in range(_DEPARTMENTS))]


def _pods(count, prefix, teams):
    sizes = [pod("", cpu, "4Gi", extra={GPU: 1}) for cpu in (1, 2, 3, 4)]
    labels = [{QUEUE_LABEL: f"t{team}"} for team in teams]
    return [
        replace(sizes[i % 4], name=f"{prefix}{i}", uid=f"{prefix}{i}", labels=labels[i % len(labels)])
        for i in range(count)
    ]


def _timed_plan(objects, pods):
    engine = engine_with(*objects)
    started = time.process_time()
    decisions = engine.plan(pods, NOW)
    return decisions, time.process_time() - started


def queues(_):
    nodes = [node(f"n{i}", 64, "512Gi", extra={GPU: 8}) for i in range(_NODES)]
    pods, seconds = _pods(_PODS, "p", range(_TEAMS)), {0: [], _TEAMS + _DEPARTMENTS: []}
    for _ in range(_REPEATS):
        for tree in [], _tree(40):
            decisions, took = _timed_plan([*nodes, *tree], pods)
            assert all(isinstance(decision, Placed) for decision in decisions)
            seconds[len(tree)].append(took)
    for count, times in seconds.items():
        cost = 1 - min(seconds[0]) / min(times)
        yield {"queues": count, "placed_per_s": round(_PODS / min(times)), "cost_percent": round(100 * cost)}

    # Half of the teams have all the GPUs, and the others take some back.
    borrowers = _pods(8 * _NODES, "b", range(_TEAMS // 2))
    borrowers = [replace(borrower, node_name=f"n{i % _NODES}") for i, borrower in enumerate(borrowers)]
    decisions, took = _timed_plan([*nodes, *_tree(80), *borrowers], _pods(500, "c", range(_TEAMS // 2, _TEAMS)))
    assert all(decision.reservation for decision in decisions)
    yield {"reclaims_per_s": round(len(decisions) / took)}
