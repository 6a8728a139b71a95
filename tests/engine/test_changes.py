"""Properties of the engine's state, which follows each change in place, and of the equivalence key."""

import random
from collections import defaultdict

import pytest
from msgspec.structs import replace

from berth.engine.placement.preemption import find_preemption
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.selectors import HOSTNAME, ZONE, Requirement, Selector
from berth.model.storage import AttachLimits, Attachment, StorageClass, Volume, VolumeClaim
from berth.model.workloads import DisruptionBudget
from berth.plugins.volume_matching import VolumeMatch
from tests.support.asking import NOW, engine_with, feasible
from tests.support.objects import (
    apart,
    budget_json,
    claim_json,
    claim_volumes,
    container,
    local_volume_json,
    near,
    node,
    node_affinity,
    parse,
    pod,
    spread,
    storage_class_json,
    taint,
    toleration,
)

NAMES = [f"n{index}" for index in range(14)]
APPS = "web", "db", "cache"
STORAGE = [parse(storage_class_json("local"))]
CLAIMS = [parse(claim_json(f"c{size}", "local", f"{size}Gi")) for size in (1, 2, 3)]


def any_node(rng):
    labels = {"disk": rng.choice(["ssd", "hdd"])} if rng.random() < 0.8 else {}
    taints = [taint("special", effect=rng.choice(["NoSchedule", "PreferNoSchedule"]))] if rng.random() < 0.2 else []
    zone, cordoned = rng.choice(["a", "b", "c", None]), rng.random() < 0.1
    made = node(rng.choice(NAMES), rng.choice([2, 4]), zone=zone, labels=labels, taints=taints, unschedulable=cordoned)
    return replace(made, images={container()["image"]: 2**30}) if rng.random() < 0.15 else made


def any_pod(rng, name, **fields):
    app, key = rng.choice(APPS), rng.choice([HOSTNAME, ZONE])
    rules = rng.choice(
        [
            {},
            {"nodeSelector": {"disk": "ssd"}},
            {"affinity": node_affinity("disk", "hdd", operator="NotIn", weight=rng.choice([None, 10]))},
            {"tolerations": [toleration("special")]},
            {"affinity": rng.choice([apart, near])(app, key, rng.choice([None, 10]))},
            {"topologySpreadConstraints": [spread(app, key, hard=rng.random() < 0.5, nodeTaintsPolicy="Honor")]},
            {"containers": [container(requests={"cpu": "1"}, ports=[{"containerPort": 80, "hostPort": 80}])]},
            {"volumes": claim_volumes(*rng.sample(["c1", "c2", "c3"], rng.randint(1, 2)))},
        ]
    )
    labels = {"app": rng.choice(APPS), "index": str(rng.randrange(99))}
    return pod(name, rng.choice([1, 2]), labels=labels, priority=rng.choice([0, 5, 9]), **rules, **fields)


def any_volume(rng):
    return parse(local_volume_json(f"v{rng.randrange(20)}", "local", rng.choice(NAMES), f"{rng.randint(1, 3)}Gi"))


def change_something(rng, cluster):
    roll = rng.random()
    if roll < 0.25:
        cluster.apply(any_node(rng))
    elif roll < 0.55:
        started = {"startTime": f"2024-01-01T00:{rng.randrange(60):02}:{rng.randrange(60):02}Z"}
        cluster.apply(any_pod(rng, f"p{rng.randrange(40)}", on=rng.choice(NAMES), status=started))
    elif roll < 0.65:
        cluster.apply(parse(budget_json(rng.choice(APPS), rng.randrange(3))))
    elif roll < 0.8:
        cluster.apply(any_volume(rng))
    elif (kind := rng.choice([Node, Node, Pod, Volume, DisruptionBudget])) is Pod:
        cluster.remove_pod(rng.choice([*cluster.residents, ""]))
    else:
        cluster.delete(kind, rng.choice([*cluster.objects(kind), ""]))


def answers(engine, probe, *, scores=True):
    evaluation = engine.evaluate(probe, NOW)
    if not evaluation.feasible.any():
        return evaluation.message(), find_preemption(evaluation)
    columns = evaluation.scores() if scores else {}
    by_plugin = {plugin: column[evaluation.feasible].tolist() for plugin, column in columns.items() if column.any()}
    return engine.cluster.nodes.names_of(evaluation.feasible), by_plugin


def loaded_afresh(cluster):
    others = [obj for kind in (Volume, DisruptionBudget) for obj in cluster.objects(kind).values()]
    pods = [resident.pod for resident in cluster.residents.values()]
    return engine_with(*cluster.nodes, *STORAGE, *CLAIMS, *others, *pods)


@pytest.mark.parametrize("seed", range(12))
def test_after_any_changes_it_answers_as_an_engine_that_was_loaded_afresh(seed):
    rng, engine = random.Random(seed), engine_with(*STORAGE, *CLAIMS)
    probes = [any_pod(rng, f"probe{index}") for index in range(12)]
    for _ in range(40):
        with engine.cluster.what_if() as trial:
            for _ in range(rng.choice([1, 1, 2, 20])):
                change_something(rng, engine.cluster)
            answers(engine, rng.choice(probes))
            if rng.random() < 0.8:
                trial.keep()
        fresh = loaded_afresh(engine.cluster)
        for probe in rng.sample(probes, 4):
            assert answers(engine, probe) == answers(fresh, probe)


@pytest.mark.parametrize("seed", range(6))
def test_pods_with_one_equivalence_key_get_one_verdict(seed):
    rng, engine = random.Random(seed), engine_with(*STORAGE, *CLAIMS)
    for _ in range(120):
        change_something(rng, engine.cluster)
    verdicts = defaultdict(list)
    for probe in (any_pod(rng, f"probe{index}") for index in range(60)):
        for app in APPS * 2:
            variant = replace(probe, labels={"app": app, "index": str(rng.random())})
            verdicts[engine.equivalence_key(variant)].append(answers(engine, variant, scores=False))
    for of_one_key in verdicts.values():
        assert len(of_one_key) >= 2  # no selector reads `index`
        assert all(verdict == of_one_key[0] for verdict in of_one_key)


@pytest.mark.parametrize("seed", range(20))
def test_counting_volumes_agrees_with_choosing_them_on_each_node(seed):
    rng = random.Random(seed)
    selectors = [Selector(), Selector(), Selector((Requirement("tier", "In", ("fast",)),))]
    cluster = engine_with(*map(node, NAMES), *STORAGE).cluster
    for _ in range(8):
        for index in rng.sample(range(40), 20):
            cluster.apply(replace(any_volume(rng), name=f"v{index}", labels={"tier": rng.choice(["fast", "slow"])}))
        claims = [replace(claim, selector=rng.choice(selectors)) for claim in rng.sample(CLAIMS, rng.randint(1, 3))]
        expected = [each_claim_finds_a_volume(claims, cluster.objects(Volume).values(), name) for name in NAMES]
        assert VolumeMatch(cluster, claims).possible.tolist() == expected


def each_claim_finds_a_volume(claims, volumes, host):
    left = [volume for volume in volumes if host in volume.node_terms[0].labels[0].values]
    left.sort(key=lambda volume: (volume.size, volume.name))
    for claim in sorted(claims, key=lambda claim: claim.size):
        suitable = [volume for volume in left if volume.size >= claim.size and claim.selector.matches(volume.labels)]
        if not suitable:
            return False
        left.remove(suitable[0])
    return True


def any_storage(rng):
    volume, claim = f"v{rng.randrange(4)}", rng.choice(CLAIMS)
    return rng.choice(
        [
            Volume(name=volume, driver=rng.choice("de"), handle=volume, claim=claim.key),
            rng.choice([claim, replace(claim, volume=volume, bound=True)]),
            StorageClass(name="local", provisioner=rng.choice("de"), waits_for_pod=True),
            AttachLimits(name=rng.choice("abc"), limits={rng.choice("de"): rng.randrange(3)}),
            Attachment(name=volume, node=rng.choice("abc"), volume=volume),
            pod(f"p{rng.randrange(4)}", on=rng.choice("abc"), volumes=claim_volumes(claim.name)),
        ]
    )


@pytest.mark.parametrize("seed", range(3))
def test_attach_limits_follow_any_changes_to_claims_volumes_and_classes(seed):
    rng, nodes = random.Random(seed), [*map(node, "abc")]
    kinds = Volume, VolumeClaim, StorageClass, AttachLimits, Attachment
    engine, probes = engine_with(*nodes, *CLAIMS), [pod("probe", volumes=claim_volumes(claim.name)) for claim in CLAIMS]
    cluster, some_were_over = engine.cluster, False
    for _ in range(60):
        with cluster.what_if() as trial:
            cluster.load([any_storage(rng), any_storage(rng)])
            if rng.random() < 0.7:
                trial.keep()
        objects = [obj for kind in kinds for obj in cluster.objects(kind).values()]
        fresh = engine_with(*nodes, *objects, *(resident.pod for resident in cluster.residents.values()))
        for probe in probes:
            allowed = feasible(engine, probe)
            assert allowed == feasible(fresh, probe)
            some_were_over |= 0 < len(allowed) < len(nodes)
    assert some_were_over
