"""LeastFragmentation, with GPUs as a plain extended resource."""

import random

import pytest

from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.plugin import Cycle
from berth.model.node import Node
from berth.plugins.least_fragmentation.pod_types import SAMPLE_SIZE, PodTypes
from tests.support.asking import NOW, config_json, engine_with, placed, plan
from tests.support.objects import GPU, node, node_affinity, pod, taint, toleration
from tests.support.packing import LEAST_FRAGMENTATION, most_allocated


def gpu_node(name, gpus, cpu=32, **fields):
    return node(name, cpu, "1Ti", extra={GPU: gpus, **fields.pop("extra", {})}, **fields)


def gpu_pod(name, gpus=1, cpu=1, **fields):
    return pod(name, cpu, extra={GPU: gpus, **fields.pop("extra", {})}, **fields)


def running(count, gpus=1, cpu=1, app="usual", **fields):
    """Pods to learn from, on a node that is not in the cluster."""
    return [gpu_pod(f"{app}-{index}", gpus, cpu, on="elsewhere", **fields) for index in range(count)]


def packing(*objects):
    return engine_with(*objects, config=LEAST_FRAGMENTATION)


def node_for(newcomer, *objects):
    return placed(plan(packing(*objects), [newcomer]))[newcomer.name]


def scores(engine, newcomer):
    evaluation = Evaluation(Cycle(newcomer, engine.cluster, NOW), engine.profiles.first)
    column = evaluation.scores().get("LeastFragmentation")
    return None if column is None else dict(zip(engine.cluster.nodes.names, column.tolist(), strict=True))


def test_it_is_off_by_default():
    assert "LeastFragmentation" not in engine_with().profiles.first.weights


def test_a_cluster_without_accelerators_gets_no_score():
    engine = packing(node("a"), node("b", extra={"hugepages-2Mi": "1Gi", "devices.kubevirt.io/kvm": 1000}))
    assert scores(engine, pod("web", extra={"devices.kubevirt.io/kvm": 1})) is None


def test_a_pod_without_a_gpu_keeps_off_gpu_nodes_before_any_gpu_pod_has_come():
    assert node_for(pod("web", 2), gpu_node("gpus", 4), node("plain", 32)) == "plain"


def test_a_pod_without_a_gpu_takes_the_cpu_that_gpu_pods_cannot_use():
    nodes = gpu_node("tight", 4, cpu=32), gpu_node("ample", 2, cpu=32)
    assert node_for(pod("web", 12), *nodes, *running(20, cpu=8)) == "ample"


def test_the_mix_decides_between_an_even_and_an_odd_remainder():
    nodes = gpu_node("two", 2), gpu_node("five", 5)
    assert node_for(gpu_pod("new"), *nodes, *running(20, gpus=1)) == "two"
    assert node_for(gpu_pod("new"), *nodes, *running(20, gpus=2)) == "five"


def test_a_habit_is_forgotten_when_its_pods_have_gone():
    pairs = running(20, gpus=2)
    engine = packing(gpu_node("two", 2), gpu_node("five", 5), *pairs)
    assert scores(engine, gpu_pod("new")) == {"two": 0, "five": 100}

    for pair in pairs:
        engine.cluster.remove_pod(pair.uid)

    assert scores(engine, gpu_pod("new")) == {"two": 100, "five": 0}
    assert not engine.cluster.tracker(PodTypes).in_slots


@pytest.mark.parametrize(
    ("rules", "wanted", "unwanted"),
    [
        ({"nodeSelector": {"model": "h100"}}, {"labels": {"model": "h100"}}, {}),
        ({"affinity": node_affinity("model", "h100")}, {"labels": {"model": "h100"}}, {}),
        ({}, {}, {"taints": [taint("spot")]}),
    ],
)
def test_a_pod_that_can_run_anywhere_leaves_the_nodes_that_others_depend_on(rules, wanted, unwanted):
    nodes = gpu_node("wanted", 2, **wanted), gpu_node("unwanted", 4, **unwanted)
    flexible = gpu_pod("flexible", tolerations=[toleration("spot")])
    assert node_for(flexible, *nodes, *running(20, **rules)) == "unwanted"


def test_a_plentiful_resource_beside_the_gpu_does_not_keep_a_node_from_filling():
    rdma = {"extra": {"rdma/hca": 1}}
    nodes = gpu_node("empty", 8, extra={"rdma/hca": 63}), gpu_node("last-gpu", 1, extra={"rdma/hca": 63})
    assert node_for(gpu_pod("new", **rdma), *nodes, *running(20, **rdma)) == "last-gpu"


def test_a_resource_that_is_counted_in_bytes_is_packed_too():
    memory = "example.com/gpu-memory"
    nodes = node("40", extra={memory: "40Gi"}), node("50", extra={memory: "50Gi"})
    usual = [pod(f"usual-{index}", on="elsewhere", extra={memory: "40Gi"}) for index in range(9)]
    assert node_for(pod("new", extra={memory: "10Gi"}), *nodes, *usual) == "50"


def test_pods_that_all_differ_in_size_outweigh_a_few_equal_ones():
    pairs = [gpu_pod(f"pair-{index}", 2, f"{1000 + index}m", on="elsewhere") for index in range(1000)]
    singles = [
        gpu_pod(f"single-{index}", 1, f"{1000 + index // 2}m", on="elsewhere") for index in range(2 * SAMPLE_SIZE)
    ]
    engine = packing(gpu_node("two", 2), gpu_node("five", 5), *pairs, *singles)

    sample = engine.cluster.tracker(PodTypes).sample()

    assert len(sample.slots) == SAMPLE_SIZE
    assert sample.pods.sum() == pytest.approx(len(pairs) + len(singles), rel=0.25)
    assert scores(engine, gpu_pod("new")) == {"two": 0, "five": 100}


def random_cluster(rng, count):
    kinds = [(8, 96), (8, 96), (4, 32), (2, 64), (2, 16)]
    return [gpu_node(f"n{index}", *rng.choice(kinds)) for index in range(count)]


def random_tasks(rng, count):
    sizes = rng.choices([(0, 12), (1, 3), (1, 12), (1, 16), (2, 20), (4, 32), (8, 88)], [4, 6, 8, 4, 3, 2, 1], k=count)
    return [gpu_pod(f"task-{index}", gpus, cpu) for index, (gpus, cpu) in enumerate(sizes)]


@pytest.mark.parametrize("seed", range(3))
def test_it_strands_fewer_gpus_than_the_default_and_than_most_allocated(seed):
    rng = random.Random(seed)
    nodes = random_cluster(rng, 100)
    gpus = sum(host.allocatable[GPU] for host in nodes)
    tasks = random_tasks(rng, gpus * 4 // 5)

    def stranded(config):
        assignments = placed(plan(engine_with(*nodes, config=config), tasks))
        return gpus - sum(task.demand.of(GPU) for task in tasks if task.name in assignments)

    assert stranded(LEAST_FRAGMENTATION) < 0.7 * min(stranded(config_json()), stranded(most_allocated(GPU)))


@pytest.mark.parametrize("seed", range(3))
def test_scores_depend_on_the_cluster_and_not_on_how_it_came_about(seed):
    """So workers agree with each other, and a trial leaves no trace."""
    rng = random.Random(seed)
    engine = packing(*random_cluster(rng, 40))
    cluster, probe = engine.cluster, gpu_pod("probe", cpu=2)
    for step in range(12):
        tasks = [
            gpu_pod(f"task-{step}-{index}", rng.choice([1, 1, 2]), f"{rng.randrange(9000)}m") for index in range(9)
        ]
        plan(engine, tasks)
        with cluster.what_if():
            plan(engine, random_tasks(rng, 5))
            cluster.delete(Node, rng.choice(cluster.nodes.names))
            scores(engine, probe)
        cluster.remove_pod(rng.choice(sorted(cluster.residents)))
        cluster.apply(gpu_node(f"n{rng.randrange(45)}", rng.choice([2, 8]), taints=[taint("spot")] * (step % 2)))

        fresh = packing(*cluster.nodes)
        for resident in rng.sample(list(cluster.residents.values()), len(cluster.residents)):
            fresh.cluster.assume(resident.pod, resident.node)
        assert scores(engine, probe) == scores(fresh, probe)
    assert len(cluster.tracker(PodTypes).in_slots) > SAMPLE_SIZE
