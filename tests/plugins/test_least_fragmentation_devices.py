"""LeastFragmentation, with GPUs as devices: it chooses the node, and the devices on it."""

import random

import pytest

from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.plugin import Cycle
from berth.model.devices import ResourceSlice
from berth.model.node import Node
from berth.model.resource_claims import ResourceClaim, claim_use
from berth.plugins.least_fragmentation.pod_types import PodTypes
from berth.plugins.least_fragmentation.tables import Tables
from tests.support.asking import NOW, ask, config_json, engine_with, homes, plan
from tests.support.device_objects import (
    ATTRIBUTES,
    allocated,
    class_json,
    device,
    devices_of,
    exactly,
    first_available,
    from_template,
    gpus,
    partitioned,
    resource_claim_json,
    shareable,
    slice_json,
    template_json,
    using,
)
from tests.support.objects import GPU, node_json, parse, pod, pod_json
from tests.support.packing import LEAST_FRAGMENTATION, most_allocated

SHARED = {"allowMultipleAllocations": True}


def machine(name, devices, cpu=64, **spec):
    return [node_json(name, cpu, "1Ti"), slice_json(name, devices, **spec)]


def wanting(name, *requests, **fields):
    return [resource_claim_json(name, *requests), pod_json(name, **using(name), **fields)]


def usual(*requests, app="usual", **fields):
    """Twenty pods to learn from, on a node that is not in the cluster."""
    pods = [pod_json(f"{app}-{index}", on="elsewhere", **from_template(app), **fields) for index in range(20)]
    return [template_json(app, *requests), *pods]


def consuming(node, gpu, memory):
    claim = allocated(resource_claim_json(f"{node}-{gpu}", exactly(memory=memory)), node, gpu)
    share = {"shareID": "5d3b0c1e-0000-4000-8000-000000000000", "consumedCapacity": {"memory": memory}}
    claim["status"]["allocation"]["devices"]["results"][0] |= share
    return claim


def holding(node, *devices):
    return allocated(resource_claim_json(f"{node}-held", exactly(count=len(devices))), node, *devices)


def simulate(*objects):
    return ask("simulate", [class_json(), *objects], LEAST_FRAGMENTATION)


def given(*objects):
    return devices_of(simulate(*objects))["new"]


def test_a_share_goes_to_a_device_that_is_in_use():
    nodes = *machine("a", shareable(2)), *machine("b", shareable(3))
    assert given(*nodes, consuming("b", "gpu-1", "4Gi"), *wanting("new", exactly(memory="3Gi"))) == ["b/gpu-1"]


@pytest.mark.parametrize(("habit", "chosen"), [("5Gi", "a/gpu-1"), ("8Gi", "a/gpu-0")])
def test_a_share_leaves_the_gaps_that_the_usual_pods_fit(habit, chosen):
    cluster = *machine("a", shareable(2)), consuming("a", "gpu-0", "5Gi"), consuming("a", "gpu-1", "2Gi")
    assert given(*cluster, *usual(exactly(memory=habit)), *wanting("new", exactly(memory="3Gi"))) == [chosen]


def test_a_share_is_measured_against_each_devices_own_size():
    nodes = *machine("small", shareable(1, "40Gi")), *machine("large", shareable(1, "50Gi"))
    assert given(*nodes, *usual(exactly(memory="40Gi")), *wanting("new", exactly(memory="10Gi"))) == ["large/gpu-0"]


def test_the_fullest_of_several_capacities_counts_whatever_their_names():
    def port(name):
        return device(name, {"ingress": "100G", "egress": "100G"}, SHARED)

    def request(ingress, egress):
        return exactly(of="nic", capacity={"requests": {"ingress": ingress, "egress": egress}})

    answer = simulate(
        class_json("nic", "nic.example.net"),
        *machine("a", [port("eth0"), port("eth1"), port("eth2")], driver="nic.example.net"),
        *wanting("first", request("5G", "70G")),
        *wanting("second", request("5G", "50G")),
        *wanting("third", request("5G", "50G")),
        *wanting("fourth", request("5G", "30G")),
    )

    assert list(devices_of(answer).values()) == [["a/eth0"], ["a/eth1"], ["a/eth1"], ["a/eth0"]]


def test_whole_devices_leave_whole_nodes():
    nodes = *machine("empty", gpus(4)), *machine("begun", gpus(4)), holding("begun", "gpu-0")
    assert given(*nodes, *wanting("new", exactly(count=2))) == ["begun/gpu-1", "begun/gpu-2"]


def test_a_pod_that_takes_any_model_leaves_the_one_that_others_select():
    devices = [device("h100", model="h100"), device("t4", model="t4")]
    habit = usual(exactly(f'{ATTRIBUTES}.model == "h100"'))
    assert given(*machine("a", devices), *habit, *wanting("new", exactly())) == ["a/t4"]


def test_a_partition_goes_to_a_gpu_that_is_divided_already():
    nodes = *machine("a", **partitioned(2)), *machine("b", **partitioned(2)), holding("b", "gpu-1-a")
    assert given(*nodes, *wanting("new", exactly(f"{ATTRIBUTES}.size == 1"))) == ["b/gpu-1-b"]


def test_a_request_that_any_partition_meets_gets_a_small_one():
    assert given(*machine("a", **partitioned(1)), *wanting("new", exactly())) == ["a/gpu-0-a"]


def test_each_of_two_classes_is_packed():
    nics = [slice_json(name, gpus(2), driver="nic.example.net") for name in "ab"]
    nodes = *machine("a", shareable(2)), *machine("b", shareable(2)), consuming("b", "gpu-1", "4Gi")
    requests = exactly(name="nic", of="nic"), exactly(memory="3Gi")

    answer = simulate(class_json("nic", "nic.example.net"), *nodes, *nics, *wanting("new", *requests))

    got = [(got["request"], got["pool"], got["device"]) for got in answer["placements"][0]["devices"]]
    assert got == [("nic", "b", "gpu-0"), ("gpu", "b", "gpu-1")]


def test_a_node_is_charged_for_the_alternative_that_it_would_give():
    large = exactly(f'{ATTRIBUTES}.model == "large"', name="large")
    two_small = exactly(f'{ATTRIBUTES}.model == "small"', name="small", count=2)
    nodes = *machine("small", gpus(4, model="small")), *machine("large", gpus(4, model="large"))
    assert given(*nodes, *wanting("new", first_available(large, two_small))) == ["large/gpu-0"]


def test_an_extended_resource_is_packed_across_device_plugins_and_devices():
    def node_for(plugin_gpus, *held):
        nodes = node_json("plugin", 64, "1Ti", extra={GPU: 4}), *machine("driver", gpus(4))
        busy = [pod_json("busy", on="plugin", extra={GPU: plugin_gpus}), *([holding("driver", *held)] if held else [])]
        objects = [class_json(extendedResourceName=GPU), *nodes, *busy, pod_json("new", extra={GPU: 2})]
        return homes(ask("simulate", objects, LEAST_FRAGMENTATION))["new"]

    assert node_for(2) == "plugin"
    assert node_for(0, "gpu-0", "gpu-1") == "driver"


def test_a_pod_without_claims_keeps_off_the_cpu_that_devices_need():
    nodes = *machine("free", gpus(2), cpu=16), *machine("full", gpus(2), cpu=16), holding("full", "gpu-0", "gpu-1")
    assert homes(simulate(*nodes, pod_json("web", 8))) == {"web": "full"}


def test_devices_that_all_nodes_share_are_allocated_as_usual():
    network = slice_json("fabric", gpus(2), allNodes=True)
    assert given(node_json("a"), network, *wanting("new", exactly())) == ["fabric/gpu-0"]


def test_a_claim_counts_whether_it_is_seen_before_its_pod_or_after():
    cluster = engine_with().cluster
    pod_types, claim = cluster.tracker(PodTypes), parse(resource_claim_json("late", exactly(count=3)))

    def counts():
        return [request.count for pod_type in pod_types.in_slots for (request,) in pod_type.devices]

    cluster.assume(pod("early", **using("late")), "a")
    assert counts() == []
    cluster.apply(claim)
    assert counts() == [3]
    cluster.delete(ResourceClaim, claim.key)
    cluster.remove_pod("default/early")
    assert pod_types.in_slots == []


def test_two_claims_from_one_template_both_count():
    cluster = engine_with(parse(template_json("one"))).cluster
    pod_types = cluster.tracker(PodTypes)
    entries = [{"name": name, "resourceClaimTemplateName": "one"} for name in ("left", "right")]

    with cluster.what_if():
        cluster.assume(pod("twice", resourceClaims=entries), "a")
        assert [len(pod_type.devices) for pod_type in pod_types.in_slots] == [2]

    assert pod_types.in_slots == []


SIZES = {"1Gi": 2, "3Gi": 3, "5Gi": 4, "7Gi": 6, "10Gi": 12}  # with the CPUs that go with each


def templates():
    return [template_json(memory.lower(), exactly(memory=memory)) for memory in SIZES]


def random_tasks(rng, count, prefix="task"):
    sizes = rng.choices(list(SIZES), [1, 2, 3, 3, 3], k=count)
    return [
        pod_json(f"{prefix}-{i}", SIZES[size], **from_template(size.lower())) for i, size in enumerate(sizes)
    ], sizes


@pytest.mark.parametrize("seed", range(2))
def test_it_strands_less_of_shared_gpus_than_the_default_and_than_most_allocated(seed):
    rng = random.Random(seed)
    nodes = [part for index in range(24) for part in machine(f"n{index}", shareable(4), rng.choice([32, 48, 64]))]
    tasks, sizes = random_tasks(rng, 170)

    def stranded(config):
        assignments = homes(ask("simulate", [class_json(), *nodes, *templates(), *tasks], config))
        return 24 * 40 - sum(int(size[:-2]) for i, size in enumerate(sizes) if f"task-{i}" in assignments)

    assert stranded(LEAST_FRAGMENTATION) < 0.8 * min(stranded(config_json()), stranded(most_allocated(GPU)))


@pytest.mark.parametrize("seed", range(3))
def test_scores_depend_on_the_cluster_and_not_on_how_it_came_about(seed):
    rng = random.Random(seed)

    def random_machine(name):
        spec = rng.choice([{"devices": shareable(2)}, {"devices": shareable(4, "20Gi")}, partitioned(2)])
        return map(parse, machine(name, **spec))

    def tasks(prefix):
        halves = [pod(f"{prefix}-half-{index}", **from_template("half")) for index in range(rng.randrange(2))]
        return [*map(parse, random_tasks(rng, 3, prefix)[0]), *halves]

    def scores(engine):
        probes = (pod("probe", 4, **from_template(template)) for template in ("3gi", "half"))
        evaluations = [Evaluation(Cycle(probe, engine.cluster, NOW), engine.profiles.first) for probe in probes]
        return [evaluation.totals().tolist() for evaluation in evaluations]

    half = template_json("half", exactly(f"{ATTRIBUTES}.?size.orValue(0) == 1"))
    fixed = [*map(parse, [class_json(), half, *templates()])]
    engine = engine_with(
        *fixed, *(part for i in range(12) for part in random_machine(f"n{i}")), config=LEAST_FRAGMENTATION
    )
    cluster = engine.cluster
    for step in range(10):
        plan(engine, tasks(f"kept-{step}"))
        with cluster.what_if():
            cluster.load(random_machine("on-trial"))
            plan(engine, tasks("tried"))
            cluster.delete(Node, rng.choice(cluster.nodes.names))
            scores(engine)
        cluster.remove_pod(rng.choice(sorted(cluster.residents)))
        if step % 3 == 0:
            cluster.load(random_machine(f"n{rng.randrange(14)}"))

        fresh = engine_with(
            *fixed, *cluster.nodes, *cluster.objects(ResourceSlice).values(), config=LEAST_FRAGMENTATION
        )
        for resident in reversed(list(cluster.residents.values())):
            fresh.cluster.assume(resident.pod, resident.node, resident.allocations)
        assert scores(engine) == scores(fresh)
    assert len(set(scores(engine)[0])) > 2


def test_of_devices_that_tie_the_first_is_given_whatever_was_published_before():
    objects = [*machine("a", gpus(2)), *machine("b", gpus(2)), class_json(), resource_claim_json("c")]
    engine = engine_with(*map(parse, objects), config=LEAST_FRAGMENTATION)
    engine.evaluate(claimant := pod("p", **using("c")), NOW)
    engine.cluster.load(map(parse, [slice_json("a", gpus(4)), slice_json("b", [])]))
    (allocation,) = plan(engine, [claimant])["p"].allocations
    assert [result.device for result in claim_use(allocation).result.devices] == ["gpu-0"]


def test_a_request_is_no_longer_for_shares_once_the_shareable_devices_have_gone():
    objects = [*machine("a", shareable(2)), class_json(), resource_claim_json("c")]
    cluster, claimant = engine_with(*map(parse, objects)).cluster, pod("p", **using("c"))
    assert cluster.tracker(Tables).problem_for(claimant).pod.distinct.tolist() == [True]
    cluster.apply(parse(slice_json("a", gpus(2))))
    assert cluster.tracker(Tables).problem_for(claimant).pod.distinct.tolist() == [False]
