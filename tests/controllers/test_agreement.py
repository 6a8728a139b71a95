"""On random changes, the questions that rehearse agree with each other, and with a snapshot's answer."""

import random
from collections import Counter

import pytest

from berth.model.selectors import ZONE
from tests.support.checking import about, nodes, pace, resized, revised, running, snapshot_of, verdict
from tests.support.objects import apart, budget_json, group_json, node_json, pod_json, resource


def random_case(seed):
    """A cluster, a change and what-if flags. No pod is pending before, so that any that is left out is a finding."""
    rng = random.Random(seed)
    free = dict.fromkeys("abcd"[: rng.randint(2, 4)], 4)
    cluster, change = nodes(free, zone="a"), []
    for name in ("web", "db", "api")[: rng.randint(1, 3)]:
        kind, cpu, is_apart = rng.choice(["Deployment", "StatefulSet"]), rng.randint(1, 3), rng.random() < 0.3
        on = []
        for node in rng.choices(list(free), k=4):
            if free[node] >= cpu and not (is_apart and node in on):
                free[node] -= cpu
                on.append(node)
        steps = rng.choice([{}, pace(1, 0), pace(0, 1), {"type": "Recreate"}])
        template = pod_json("", cpu, **({"affinity": apart(name)} if is_apart else {}))
        workload, *pods = running(kind, name, on, template, **({"strategy": steps} if kind == "Deployment" else {}))
        cluster += [workload, *pods, *[budget_json(name, maxUnavailable=rng.choice([0, 1, 1, 2]))] * rng.randint(0, 1)]
        change.append(
            rng.choice([workload, revised(workload, rng.randint(1, 3)), resized(workload, rng.randint(0, 5))])
        )
    if rng.random() < 0.2:
        cluster.append(resource("v1", "ResourceQuota", "team", spec={"hard": {"pods": str(rng.randint(4, 8))}}))
    return cluster, change, rng.choice([{}, {}, {"drain": ("a",)}, {"roll": "pool=main", "surge": rng.randint(0, 1)}])


@pytest.mark.parametrize("first_seed", [0, 100])
def test_simulate_and_a_snapshot_agree_with_the_verdict(first_seed):
    verdicts = Counter()
    for seed in range(first_seed, first_seed + 50):
        cluster, change, flags = random_case(seed)
        expected = verdict(cluster, change, **flags)
        verdicts[expected] += 1
        assert bool(about("simulate", cluster, change, **flags)["unschedulable"]) == (expected == "fail"), seed
        assert verdict(snapshot_of(cluster), change, **flags) == expected, seed
    assert min(verdicts["pass"], verdicts["fail"]) > 10


def test_with_the_nodes_of_an_estimate_the_gate_passes():
    mended = 0
    for seed in range(60):
        cluster, change, flags = random_case(seed)
        estimate = about("estimate", [*cluster, group_json("new")], change, **flags)
        if estimate["unschedulable"]:
            assert {entry["reason"] for entry in estimate["unschedulable"]} & {"EvictionBlocked", "FailedCreate"}, seed
            continue
        bought = [node_json(node["name"], labels={ZONE: "a", "pool": "new"}) for node in estimate["newNodes"]]
        assert verdict([*cluster, *bought], change, **flags) == "pass", seed
        mended += bool(bought)
    assert mended > 10
