"""The engine alone, on 5,000 nodes."""

import random
import time

from msgspec.structs import replace

from berth.model.decision import Placed
from tests.support import objects
from tests.support.asking import NOW, engine_with
from tests.support.objects import budget_json, node, parse, pod, replicas

_NODES = 5000


def preemption(_):
    """Each node is full of 16 pods of mixed priority, under budgets. No two preemptors are of one size."""
    rng, small = random.Random(0), pod("", "500m", "1Gi")
    full = [
        replace(
            small,
            name=f"p{i}",
            uid=f"p{i}",
            node_name=f"n{i % _NODES}",
            priority=rng.randrange(5),
            started=i + 1.0,
            labels={"app": f"app{i % 100}"},
        )
        for i in range(16 * _NODES)
    ]
    budgets = [parse(budget_json(f"app{i}", 1)) for i in range(20)]
    engine = engine_with(*(node(f"n{i}", 8, "32Gi") for i in range(_NODES)), *full, *budgets)
    pods = [pod(f"high{i}", f"{1000 + i}m", priority=100) for i in range(2000)]
    started = time.monotonic()
    decisions = engine.plan(pods, NOW)
    seconds = time.monotonic() - started
    assert all(decision.reservation.victims for decision in decisions)
    yield {"preemptions_per_s": round(len(pods) / seconds)}


def gang(_):
    for topology in (None, "topology.kubernetes.io/zone"):
        engine = engine_with(*(node(f"n{i}", zone="abc"[i % 3]) for i in range(_NODES)))
        members, started = replicas(1000, cpu=3, **objects.gang("g", 1000, topology)), time.monotonic()
        assert all(isinstance(member, Placed) for member in engine.plan(members, NOW))
        yield {"members": len(members), "one_zone": bool(topology), "seconds": round(time.monotonic() - started, 3)}
