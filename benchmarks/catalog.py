"""`estimate` with a catalogue as large as a cloud's. The types and prices are made up, on the pattern of real ones."""

import itertools
import random

from benchmarks.commands import timed
from tests.support.catalog import launched_json, node_pool_json, type_json
from tests.support.objects import apart, pod_json, replicas_json, spread, workload_json


def _types(rng):
    """336: fourteen families of each of three shapes, in eight sizes."""
    for gibibytes, family in itertools.product((2, 4, 8), range(14)):
        rate, usable = (0.028 + 0.0045 * gibibytes) * rng.uniform(0.85, 1.4), rng.uniform(0.9, 0.93)
        for cores, pods in zip((2, 4, 8, 16, 32, 48, 64, 96), (29, 58, 58, 234, 234, 234, 737, 737), strict=True):
            size = f"{cores * 997 - 70}m", f"{int(cores * gibibytes * 1024 * usable) - 355 - 11 * pods}Mi"
            yield type_json(f"f{family}-{gibibytes}.{cores}", *size, round(rate * cores, 4), zones="abc", pods=pods)


def _backlog(rng, count):
    pods = []
    while len(pods) < count:
        app, cpu = f"app{len(pods)}", rng.choice([50, 100, 250, 500, 750, 1000, 1500, 2000, 3000])
        rules = rng.choice([{}, {}, {"topologySpreadConstraints": [spread(app)]}, {"affinity": apart(app)}])
        replicas = rng.choice([2, 3, 5] if "affinity" in rules else [1, 2, 3, 3, 6, 9, 30])
        pods += replicas_json(
            replicas, app, cpu=f"{cpu}m", memory=f"{int(cpu * rng.choice([0.5, 1, 2, 3, 4]))}Mi", **rules
        )
    return pods[:count]


def catalog(folder):
    for seed, (nodes, pods) in enumerate([(0, 3000), (30, 3000), (30, 300)]):
        rng = random.Random(seed)
        types = list(_types(rng))
        cluster = [launched_json(f"n{index}", "old", 2, "8Gi", zone="abc"[index % 3]) for index in range(nodes)]
        agent = workload_json("DaemonSet", "agent", pod_json("", "200m", "300Mi"))
        answer, seconds, cpu, _ = timed(
            folder, "estimate", [*types, node_pool_json(), agent, *cluster, *_backlog(rng, pods)]
        )
        assert not answer["unschedulable"]
        assert "out of time" not in str(answer["warnings"])
        yield {
            "types": len(types),
            "nodes": nodes,
            "pods": pods,
            "seconds": round(seconds, 1),
            "cpu_seconds": round(cpu, 1),
            "of_bound": round(answer["pricePerHour"] / answer["lowerBound"], 3),
        }
