"""The commands that work on files, each timed whole: starting, reading and printing included."""

import json
import os
import random
import statistics
import subprocess
import time
from collections import Counter
from itertools import chain

from benchmarks.workloads import WORKLOADS, nodes, pods
from tests.support.objects import apart, group_json, node_json, policy_json, replicas_json, spread, taint
from tests.support.platform import BERTH


def write_objects(folder, objects):
    with (folder / "input.json").open("w") as file:
        file.writelines(chain("[", ("," * bool(i) + json.dumps(obj) for i, obj in enumerate(objects)), "]"))
    return folder / "input.json"


def timed(folder, verb, objects, runs=1, flags=()):
    return run_timed(folder, [verb, "-f", write_objects(folder, objects), "-o", "json", *flags], runs)


def run_timed(folder, words, runs=1, berth=BERTH):
    """The answer, and the median seconds, CPU seconds and peak MiB."""
    costs = []
    for _ in range(runs):
        with (folder / "answer.json").open("w") as output:
            started = time.monotonic()
            child = subprocess.Popen([*berth, *words], stdout=output)
            _, child.returncode, used = os.wait4(child.pid, 0)
        assert child.returncode == 0
        costs.append((time.monotonic() - started, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024))
    return json.loads((folder / "answer.json").read_text()), *map(statistics.median, zip(*costs, strict=True))


def _simulate(folder, workload, node_count, pod_count, runs):
    file = write_objects(folder, chain(nodes(node_count), pods(workload, pod_count)))
    words, baseline = ["simulate", "-f", file, "-o", "json"], os.environ.get("BERTH_BASELINE")
    seconds, peaks, ratios = [], [], []
    for _ in range(runs):
        answer, _, cpu, memory = run_timed(folder, words)
        seconds.append(cpu)
        peaks.append(memory)
        if baseline:
            _, _, baseline_cpu, _ = run_timed(folder, words, berth=[baseline])
            ratios.append(baseline_cpu / cpu)
    figures = {"workload": workload, "nodes": node_count, "pods": pod_count, "placed": len(answer["placements"])}
    figures["pods_per_cpu_s"] = round(pod_count / statistics.median(seconds))
    figures["memory_mib"] = round(statistics.median(peaks))
    return figures | ({"times_the_baseline": round(statistics.median(ratios), 2)} if baseline else {})


def scale(folder):
    """With another berth's command in BERTH_BASELINE, the two take turns, and the ratio is the median of the turns'."""
    for workload in WORKLOADS:
        yield _simulate(folder, workload, 5000, 50_000, 5)


def large(folder):
    for workload in ("basic", "mixed"):
        yield _simulate(folder, workload, 100_000, 1_000_000, 1)


def start(folder):
    yield {"explain_s": round(timed(folder, "explain", chain(nodes(10), pods("mixed", 5)), 9)[1], 2)}


def rebalance(folder):
    """A fiftieth of the nodes have been tainted, a tenth are too full, and a tenth are empty."""
    rng, count = random.Random(0), 5000
    cluster = [
        node_json(f"n{i}", 16, "64Gi", zone="abc"[i % 3], taints=[taint("old")] * (i % 50 == 7)) for i in range(count)
    ]
    homes = [f"n{i}" for i in range(count) for _ in range({0: 0, 1: 60}.get(i % 10, 30))]
    rng.shuffle(homes)
    rules = [{}, {}, {"affinity": apart("x")}, {"topologySpreadConstraints": [spread("x", max_skew=8)]}]
    running = (
        replicas_json(
            30,
            f"app{i}",
            cpu="200m",
            on=homes[30 * i : 30 * i + 30],
            **json.loads(json.dumps(rules[i % 4]).replace('"x"', f'"app{i}"')),
        )
        for i in range(len(homes) // 30)
    )
    strategies = ["RemoveDuplicates", "RemovePodsViolatingNodeTaints", "RemovePodsViolatingInterPodAntiAffinity"]
    strategies = {name: {} for name in (*strategies, "RemovePodsViolatingTopologySpreadConstraint")}
    strategies["LowNodeUtilization"] = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 70}}
    answer, seconds, _, _ = timed(folder, "rebalance", chain(cluster, *running, [policy_json(strategies)]))
    yield {"nodes": count, "pods": len(homes), "evictions": len(answer["evictions"]), "seconds": round(seconds, 1)}


_MACHINES = {
    "small": (3900, 15000, 0.20),
    "wide": (7900, 62000, 0.52),
    "fast": (15800, 30000, 0.68),
    "large": (31700, 124000, 1.58),
}


def _planted(rng, nodes_per_zone):
    """Fill nodes nearly to the brim and take them away: a backlog, and the price of a plan that is known to work."""
    cpus = rng.choices([250, 500, 750, 1000, 1500, 2000, 3000, 3500], k=40)
    apps = [
        (f"app{i}", cpu, int(cpu * rng.choice([1, 1.5, 2, 4, 6, 8, 12])), rng.choice("--sa"))
        for i, cpu in enumerate(cpus)
    ]

    def filled(cpu, memory):
        held, left = [], [cpu, memory]
        for app in rng.choices(apps, k=60):
            if app[1] <= left[0] and app[2] <= left[1] and not (app[3] == "a" and app in held):
                held, left = [*held, app], [left[0] - app[1], left[1] - app[2]]
        return left[0] / cpu + left[1] / memory, held

    machines = rng.choices(list(_MACHINES.values()), k=nodes_per_zone)
    replicas = Counter(app for cpu, memory, _ in machines for app in min(filled(cpu, memory) for _ in range(100))[1])
    backlog = []
    for (name, cpu, memory, rule), count in replicas.items():
        rules = {"s": {"topologySpreadConstraints": [spread(name, minDomains=3)]}, "a": {"affinity": apart(name)}}
        backlog += replicas_json(3 * count, name, cpu=f"{cpu}m", memory=f"{memory}Mi", **rules.get(rule, {}))
    return backlog, 3 * sum(price for _, _, price in machines)


def packing(folder):
    groups = [
        group_json(f"{name}-{zone}", f"{cpu}m", f"{memory}Mi", zone=zone, price=price, most=10_000)
        for name, (cpu, memory, price) in _MACHINES.items()
        for zone in "abc"
    ]
    for seed, nodes_per_zone in enumerate([100] * 5 + [1000]):
        backlog, planted = _planted(random.Random(seed), nodes_per_zone)
        answer, seconds, _, _ = timed(folder, "estimate", groups + backlog)
        assert not answer["unschedulable"]
        ratios = {
            "of_planted": answer["pricePerHour"] / planted,
            "of_bound": answer["pricePerHour"] / answer["lowerBound"],
        }
        yield {
            "pods": len(backlog),
            "seconds": round(seconds, 1),
            **{name: round(each, 3) for name, each in ratios.items()},
        }
