"""MakeRoomForPending on 5,000 nodes of 8 GPUs, each of which has a few in use."""

import random
import time

from msgspec.structs import replace

from berth.model.pod import Owner
from berth.model.selectors import ZONE
from berth.rebalancer.plan import PlanInputs
from berth.rebalancer.planning import make_plan
from berth.rebalancer.policy import parse_policy
from tests.support.asking import NOW, engine_with
from tests.support.fragments import MAKE_ROOM
from tests.support.objects import GPU, gang, node, pod, replicas

_NODES = 5000


def _scattered():
    rng, notebook, sidecar = random.Random(0), pod("", 2, extra={GPU: 1}, on="n"), pod("", on="n")
    running = [
        replace(like, name=f"p{index}-{slot}", uid=f"p{index}-{slot}", node_name=f"n{index}", owner=owner)
        for index in range(_NODES)
        for slot, like in enumerate([notebook] * rng.randint(2, 6) + [sidecar] * 12)
        for owner in [Owner("ReplicaSet", f"app{rng.randrange(2000)}", "")]
    ]
    nodes = (node(f"n{index}", 64, "512Gi", zone="abc"[index % 3], extra={GPU: 8}) for index in range(_NODES))
    return engine_with(*nodes, *running)


def make_room(_):
    cases = {
        "one pod": replicas(1, extra={GPU: 8}),
        "100 pods": replicas(100, extra={GPU: 8}),
        "a gang of 64 in one zone": replicas(64, extra={GPU: 8}, **gang("g", 64, ZONE)),
        "1,000 pods that no node is large enough for": replicas(1000, extra={GPU: 9}),
    }
    for name, pending in cases.items():
        engine, started = _scattered(), time.process_time()
        plan = make_plan(engine, parse_policy("", MAKE_ROOM), PlanInputs(NOW, pending=pending))
        yield {
            "pending": name,
            "helped": sum(len(group[0].pending) for group in plan.moves),
            "moves": sum(map(len, plan.moves)),
            "cut_short": bool(plan.warnings),
            "cpu_seconds": round(time.process_time() - started, 2),
        }
