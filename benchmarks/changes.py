"""What one change to the cluster adds to the next decision, on 5,000 nodes."""

import itertools
import statistics
import time

from msgspec.structs import replace

from berth.model.node import Node, Taint
from berth.model.selectors import HOSTNAME, ZONE
from tests.support.asking import NOW, engine_with
from tests.support.objects import (
    apart,
    budget_json,
    claim_json,
    claim_volumes,
    local_volume_json,
    node,
    parse,
    pod,
    spread,
    storage_class_json,
)

_NODES, _TURNS = 5000, 200


def changes(_):
    nodes = [node(f"n{index}", 8, "32Gi", zone="abc"[index % 3]) for index in range(_NODES)]
    small = pod("", "500m", "1Gi")
    running = [
        replace(small, name=f"p{i}", uid=f"p{i}", node_name=f"n{i % _NODES}", labels={"app": f"app{i % 100}"})
        for i in range(12 * _NODES)
    ]
    budgets = [parse(budget_json(f"app{index}", 1)) for index in range(100)]
    volumes = [parse(local_volume_json(f"v{index}", "local", f"n{index}")) for index in range(_NODES)]
    storage = [parse(storage_class_json("local")), parse(claim_json("data", "local")), *volumes]
    engine = engine_with(*nodes, *running, *budgets, *storage)
    cluster = engine.cluster

    def changed(turn, **fields):
        cluster.apply(replace(nodes[turn], **fields))

    node_changes = {
        "a node's label": lambda turn: changed(turn, labels={**nodes[turn].labels, "checked": str(turn)}),
        "a node's zone": lambda turn: changed(turn, labels={**nodes[turn].labels, ZONE: "abc"[(turn + 1) % 3]}),
        "a node's taint": lambda turn: changed(turn, taints=(Taint("busy", "NoSchedule"),)),
        "a node's size": lambda turn: changed(turn, allocatable={**nodes[turn].allocatable, "cpu": 7900}),
        "a node joins": lambda turn: changed(turn, name=f"new{turn}", labels={HOSTNAME: f"new{turn}", ZONE: "a"}),
        "a node leaves": lambda turn: cluster.delete(Node, f"n{turn}"),
    }
    rules = {"topologySpreadConstraints": [spread("app1", max_skew=100)], "affinity": apart("app2")}
    probes = {"plain": pod("plain"), "spread and anti-affinity": pod("ruled", labels={"app": "app1"}, **rules)}
    cases = [(*change, *probe) for change, probe in itertools.product(node_changes.items(), probes.items())]

    def spend(turn):
        cluster.apply(replace(budgets[turn % 100], allowed=turn // 100 * 2))

    def provide(turn):
        cluster.apply(replace(volumes[turn], name=f"another{turn}"))

    cases.append(("a budget's status", spend, "preempting", pod("urgent", 4, priority=100)))
    cases.append(("a new volume", provide, "with a claim", pod("db", volumes=claim_volumes("data"))))
    for name, change, kind_of_pod, probe in cases:
        with cluster.what_if():
            unchanged = _median_ms(engine, probe, lambda turn: None)
            after = _median_ms(engine, probe, change)
        yield {"change": name, "next_pod": kind_of_pod, "unchanged_ms": unchanged, "after_ms": after}


def _median_ms(engine, probe, change):
    """Of the change and the next decision together."""
    seconds = []
    for turn in range(_TURNS):
        started = time.process_time()
        change(turn)
        with engine.cluster.what_if():
            engine.plan([probe], NOW)
        seconds.append(time.process_time() - started)
    return round(1000 * statistics.median(seconds), 3)
