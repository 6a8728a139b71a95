"""Clusters and backlogs. The first three workloads follow kube-scheduler's own scheduler_perf."""

import random

from berth.model.selectors import HOSTNAME, ZONE
from tests.support.objects import GPU, apart, near, node_json, pod_json, spread, taint, toleration

_SIZES = (4, "32Gi"), (8, "32Gi"), (16, "64Gi"), (32, "128Gi")


def nodes(count):
    """Four sizes in three zones and 99 racks; one in twenty is a tainted GPU node."""
    for i in range(count):
        labels = {ZONE: f"zone-{i % 3}", "rack": f"rack-{i % 99}", "pool": "gpu" if i % 20 == 19 else f"pool-{i % 4}"}
        gpu = {"cpu": 64, "memory": "256Gi", "extra": {GPU: 8}, "taints": [taint(GPU)]}
        yield node_json(
            f"node-{i}",
            labels=labels,
            **(gpu if i % 20 == 19 else dict(zip(("cpu", "memory"), _SIZES[i % 4], strict=True))),
        )


def _app(number, rng):
    app = f"app-{number}"
    rules = [
        {},
        {"nodeSelector": {"pool": f"pool-{number % 4}"}},
        {"topologySpreadConstraints": [spread(app), spread(app, HOSTNAME, hard=False)]},
        {"affinity": apart(app)},
        {"affinity": apart(app, ZONE, 100)},
        {"affinity": near(f"app-{number // 2}", "rack", 50)},
    ]
    size = {"cpu": f"{rng.choice([50, 100, 250, 500, 1000])}m", "memory": f"{rng.choice([64, 256, 1024, 2048])}Mi"}
    gpu = {"extra": {GPU: 1}, "tolerations": [toleration(GPU)]}
    return {**size, "labels": {"app": app}, **(gpu if number % 25 == 24 else rng.choice(rules))}


def pods(workload, count, **common):
    rng = random.Random(0)
    apps = [_app(number, rng) for number in range(max(1, count // 25))] if workload == "mixed" else []
    fields = {
        "basic": lambda i: {},
        "spread": lambda i: {"labels": {"app": "web"}, "topologySpreadConstraints": [spread("web", max_skew=5)]},
        "anti-affinity": lambda i: {"labels": {"app": f"db-{i % 4}"}, "affinity": apart(f"db-{i % 4}")},
        "mixed": lambda i: rng.choice(apps),
        "unique": lambda i: {
            "cpu": f"{rng.randint(50, 1000)}m",
            "memory": f"{65536 + 37 * i}Ki",
            "labels": {"job": f"job-{i}"},
        },
    }[workload]
    return (pod_json(f"pod-{i}", **{"memory": "500Mi", **fields(i), **common}) for i in range(count))


WORKLOADS = "basic", "spread", "anti-affinity", "mixed", "unique"
