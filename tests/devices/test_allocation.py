"""What the recorded answers cannot show: several pods, changes, trials, and what is not asked of kube-scheduler."""

import json
import random
from collections import Counter
from itertools import combinations_with_replacement, product

import msgspec
import pytest
from msgspec.structs import replace

from berth.engine.framework.plugin import ChoosesDevices, Score
from berth.manifests.snapshot import write_snapshot
from berth.model.config import parse_config
from berth.model.decision import Placed
from berth.model.devices import DeviceTaintRule, ResourceSlice
from berth.model.errors import BadInput
from berth.model.kinds import decode
from berth.model.outage import Outage
from berth.model.resource_claims import ResourceClaim, claim_use
from berth.plugins.devices.inventory import inventory_of
from berth.plugins.registry import build_engine
from berth.store.changes import decode_change, put
from tests.support.asking import NOW, ask, config_json, engine_with, feasible, homes, lookup_with, placed, plan
from tests.support.device_objects import (
    API,
    ATTRIBUTES,
    DRIVER,
    allocated,
    class_json,
    device,
    devices_of,
    exactly,
    first_available,
    from_template,
    gpu_node,
    gpus,
    partitioned,
    resource_claim_json,
    running_with,
    shareable,
    slice_json,
    template_json,
    using,
)
from tests.support.objects import gang, node_json, parse, pod, pod_json, replicas_json, resource, workload_json

BASICS = [class_json(), template_json("one")]
SAME_NUMA = [{"matchAttribute": f"{DRIVER}/numa"}]


def engine_of(*objects):
    return engine_with(*map(parse, [*BASICS, *objects]))


def messages(answer):
    return [entry["message"].partition(" preemption: ")[0] for entry in answer["unschedulable"]]


def test_a_deployments_pods_each_get_a_claim_from_the_template():
    web = workload_json("Deployment", "web", pod_json("web", **from_template("one")), replicas=4)
    answer = ask("simulate", [*BASICS, *gpu_node("a", 2), *gpu_node("b", 1), web])
    assert sorted(devices_of(answer).values()) == [["a/gpu-0"], ["a/gpu-1"], ["b/gpu-0"]]
    assert messages(answer) == ["0/2 nodes are available: 2 cannot allocate all claims."]


def test_a_placement_names_claim_request_and_share():
    objects = [class_json(), node_json("a"), slice_json("a", shareable(1)), pod_json("p", **using("c"))]
    answer = ask("simulate", [*objects, resource_claim_json("c", first_available(exactly(name="some", memory="4Gi")))])
    where = {"driver": DRIVER, "pool": "a", "device": "gpu-0", "consumedCapacity": {"memory": "4Gi"}}
    assert answer["placements"][0]["devices"] == [{"claim": "default/c", "request": "gpu/some", **where}]


def test_on_a_cluster_a_pod_waits_for_its_real_claim():
    waiting = pod("p", metadata={"resourceVersion": "7"}, **from_template("one"))
    engine = engine_of(*gpu_node("a", 1))
    assert plan(engine, [waiting])["p"].reason == "WaitingForClaim"
    assert placed(plan(engine, [waiting.replacement()])) == {"p": "a"}


def test_pods_that_share_a_claim_share_its_devices_and_its_node():
    objects = [*BASICS, *gpu_node("a", 1), *gpu_node("b", 1), resource_claim_json("c")]
    answer = ask("simulate", [*objects, *replicas_json(5, cpu=1, **using("c"))])
    assert list(devices_of(answer).values()) == [["a/gpu-0"]] * 4
    assert messages(answer) == [
        "0/2 nodes are available: 1 Insufficient cpu, 1 resourceclaim not available on the node."
    ]


def test_a_claim_has_at_most_256_pods():
    objects = [*BASICS, *gpu_node("a", 1, pods=500), resource_claim_json("c")]
    answer = ask("simulate", [*objects, *replicas_json(257, cpu=0, memory=0, **using("c"))])
    assert messages(answer) == ["0/1 nodes are available: resourceclaim in use."]


def test_a_running_pod_in_a_handwritten_file_holds_devices():
    objects = [*BASICS, *gpu_node("a", 2), *replicas_json(3, on=["a"], **from_template("one"))]
    assert devices_of(ask("simulate", objects)) == {"web-1": ["a/gpu-1"]}
    overbooked = [*BASICS, *gpu_node("a", 1), *replicas_json(2, on=["a", "a"], **from_template("one"))]
    assert "count without allocations" in ask("simulate", overbooked)["warnings"][0]


def test_an_extended_resource_comes_from_the_device_plugin_or_else_from_devices():
    objects = [class_json(extendedResourceName="x.io/gpu"), node_json("plugin", extra={"x.io/gpu": 1})]
    objects += [*gpu_node("dra", 2), node_json("none"), pod_json("old", on="dra", extra={"x.io/gpu": 1})]
    answer = ask("simulate", [*objects, *replicas_json(3, extra={"x.io/gpu": 1})])
    assert sorted(devices_of(answer).values()) == [[], ["dra/gpu-1"]]
    assert messages(answer) == ["0/3 nodes are available: 1 Insufficient x.io/gpu, 2 cannot allocate all claims."]


def test_slices_and_taint_rules_count_as_they_change():
    engine, waiting = engine_of(*gpu_node("a", 1), node_json("b")), pod("p", **from_template("one"))
    assert feasible(engine, waiting) == ["a"]
    engine.cluster.apply(parse(slice_json("b", gpus(1))))
    assert feasible(engine, waiting) == ["a", "b"]
    spec = {"deviceSelector": {"pool": "a"}, "taint": {"key": "broken", "effect": "NoSchedule"}}
    engine.cluster.apply(parse(resource(API, "DeviceTaintRule", "rule", spec=spec)))
    engine.cluster.apply(parse(slice_json("b", [], generation=2)))
    assert feasible(engine, waiting) == []
    engine.cluster.delete(DeviceTaintRule, "rule")
    engine.cluster.delete(ResourceSlice, f"b-{DRIVER}-2")
    assert feasible(engine, waiting) == ["a", "b"]


def test_counters_may_be_in_another_slice_of_the_pool():
    gpu = partitioned(1)
    parts = [slice_json("a", gpu["devices"]), slice_json("a", [], sharedCounters=gpu["sharedCounters"])]
    parts[1]["metadata"]["name"] = "counters"
    half = template_json("half", exactly(f"{ATTRIBUTES}.size == 1"))
    pods = [pod_json("half", **from_template("half")), *replicas_json(2, **from_template("one"))]
    objects = [*BASICS, half, node_json("a"), *pods]
    assert devices_of(ask("simulate", [*objects, *parts])) == {"half": ["a/gpu-0-a"], "web-0": ["a/gpu-0-b"]}
    assert devices_of(ask("simulate", [*objects, parts[0]])) == {}


def test_the_search_gives_up_on_a_hard_claim_and_other_pods_go_on():
    devices = [device(f"gpu-{index}", group=index % 15, serial=index) for index in range(60)]
    constraints = [{"distinctAttribute": f"{DRIVER}/{name}"} for name in ("group", "serial")]
    objects = [*BASICS, node_json("a"), slice_json("a", devices), pod_json("hard", **using("c"))]
    objects += [resource_claim_json("c", exactly(count=16), constraints=constraints)]
    answer = ask("simulate", [*objects, pod_json("easy", **from_template("one"))])
    assert homes(answer) == {"easy": "a"}
    assert messages(answer) == ["0/1 nodes are available: 1 timed out trying to allocate devices."]


def test_like_devices_are_not_tried_in_every_combination():
    claim = resource_claim_json("c", exactly(count=20), exactly(name="more", count=11))
    answer = ask("simulate", [*BASICS, *gpu_node("a", 30), claim, pod_json("p", **using("c"))])
    assert messages(answer) == ["0/1 nodes are available: 1 cannot allocate all claims."]


@pytest.mark.parametrize(
    "requests",
    [[exactly(count=9)], [exactly(name=f"part-{index}") for index in range(9)]],
    ids=["one request", "like requests"],
)
def test_partitions_of_one_parent_are_found_behind_many_parents_that_have_too_few(requests):
    parts = [
        device(f"gpu-{parent}-{index}", parent=parent, serial=f"{parent}-{index}")
        for parent in range(8)
        for index in range(9 if parent == 7 else 8)
    ]
    constraints = [{"matchAttribute": f"{DRIVER}/parent"}, {"distinctAttribute": f"{DRIVER}/serial"}]
    claim = resource_claim_json("c", *requests, constraints=constraints)
    answer = ask("simulate", [*BASICS, node_json("a"), slice_json("a", parts), claim, pod_json("p", **using("c"))])
    assert devices_of(answer) == {"p": [f"a/gpu-7-{index}" for index in range(9)]}


def test_a_score_plugin_chooses_among_the_devices_that_fit():
    class LastFirst(Score, ChoosesDevices):
        def score(self, cycle, feasible):
            return None

        def device_order(self, cycle, node):
            return inventory_of(cycle.cluster).slots_on(node)[::-1]

    config = parse_config(config_json({"plugins": {"score": {"enabled": [{"name": "LastFirst"}]}}}))
    engine = build_engine(config, lookup_with("LastFirst", LastFirst))
    even = template_json("even", exactly(f"{ATTRIBUTES}.numa == 0"))
    engine.cluster.load(map(parse, [class_json(), even, *gpu_node("a", 4)]))
    [allocation] = plan(engine, [pod("p", **from_template("even"))])["p"].allocations
    assert [result.device for result in claim_use(allocation).result.devices] == ["gpu-2"]


# ---- freeing devices ----


def test_preemption_frees_the_devices_of_the_least_important_pod():
    objects = [*BASICS, *gpu_node("a", 2), pod_json("cpu-only", on="a", priority=0)]
    objects += [*running_with("low", "a", "gpu-1", priority=1), *running_with("middle", "a", "gpu-0", priority=5)]
    answer = ask("simulate", [*objects, pod_json("high", priority=9, **from_template("one"))])
    assert (devices_of(answer), answer["preempted"]) == (
        {"high": ["a/gpu-1"]},
        [{"pod": "default/low", "by": "default/high"}],
    )


@pytest.mark.parametrize(("priority", "victims"), [(1, ["default/x", "default/y"]), (99, [])])
def test_a_shared_claim_is_freed_only_with_all_of_its_pods(priority, victims):
    sharers = [pod_json("x", on="a", priority=1, **using("c")), pod_json("y", on="a", priority=priority, **using("c"))]
    objects = [*BASICS, *gpu_node("a", 1), allocated(resource_claim_json("c"), "a", "gpu-0", to="xy"), *sharers]
    answer = ask("simulate", [*objects, pod_json("high", priority=9, **from_template("one"))])
    assert sorted(entry["pod"] for entry in answer["preempted"]) == victims


def test_a_victims_replacement_does_not_keep_their_shared_claim_from_the_preemptor():
    sharers = [pod_json(name, on="a", **using("c")) for name in "xy"]
    engine = engine_of(*gpu_node("a", 1), allocated(resource_claim_json("c"), "a", "gpu-0", to="xy"), *sharers)
    plan(engine, [pod("high", priority=9, **from_template("one"))])
    engine.cluster.remove_pod("default/x", NOW)
    assert "is being freed" in plan(engine, [pod("replacement", **using("c"))])["replacement"].message
    assert placed(plan(engine, [pod("higher", priority=10, **using("c"))])) == {"higher": "a"}


def test_a_preemptor_waits_for_its_victims_claim_and_takes_no_second_victim():
    objects = [*gpu_node("a", 2), *running_with("x", "a", "gpu-0", priority=1), *running_with("y", "a", "gpu-1")]
    engine, high = engine_of(*objects), pod("high", priority=9, **from_template("one"))
    [victim] = plan(engine, [high])["high"].reservation.victims
    engine.cluster.remove_pod(victim.uid, NOW)
    engine.cluster.claims.pod_ended(victim)
    assert plan(engine, [high])["high"].reservation.victims == (victim,)
    engine.cluster.delete(ResourceClaim, "default/y-gpu-x")
    assert placed(plan(engine, [pod("other", priority=5, preemptionPolicy="Never", **from_template("one"))])) == {}
    assert placed(plan(engine, [high])) == {"high": "a"}


def test_a_finished_pods_claim_holds_its_device_until_it_is_deallocated():
    runner, claim = running_with("x", "a", "gpu-0")
    engine, waiting = engine_of(*gpu_node("a", 1), claim, runner), pod("p", **from_template("one"))
    engine.cluster.apply(replace(parse(runner), phase="Succeeded"))
    assert feasible(engine, waiting) == []
    engine.cluster.apply(replace(parse(claim), allocation=None, reserved_for=()))
    assert feasible(engine, waiting) == ["a"]


@pytest.mark.parametrize("fields", [{}, gang("g", 1)], ids=["alone", "in a gang"])
def test_a_claim_that_is_stranded_on_a_small_node_is_deallocated(fields):
    objects = [
        *gpu_node("small", 1, cpu=1),
        *gpu_node("large", 1),
        allocated(resource_claim_json("c"), "small", "gpu-0"),
    ]
    waiting = pod_json("p", 3, **using("c"), **fields)
    assert devices_of(ask("simulate", [*BASICS, *objects, waiting])) == {"p": ["large/gpu-0"]}
    engine = engine_of(*objects)
    assert plan(engine, [parse(waiting)])["p"].deallocate == ("default/c",)
    assert engine.cluster.objects(ResourceClaim)["default/c"].allocation
    assert not engine.cluster.residents


def test_an_announced_allocation_is_in_the_way_of_all_but_its_own_claim():
    claim = parse(allocated(resource_claim_json("c"), "a", "gpu-0"))
    engine = engine_of(*gpu_node("a", 1))
    engine.cluster.apply(replace(claim, allocation=None, allocating=claim.allocation))
    assert feasible(engine, pod("other", **from_template("one"))) == []
    assert placed(plan(engine, [pod("p", **using("c"))])) == {"p": "a"}


def test_a_gang_that_lacks_one_device_takes_none():
    members = replicas_json(3, **gang("g", 3), **from_template("one"))
    answer = ask("simulate", [*BASICS, *gpu_node("a", 2), *members, pod_json("z", **from_template("one"))])
    assert devices_of(answer) == {"z": ["a/gpu-0"]}


# ---- what is stored ----


def test_a_drivers_parameters_are_not_kept():
    config = [{"opaque": {"driver": DRIVER, "parameters": {"password": "hunter2"}}}]
    written = [class_json(config=config), resource_claim_json("c", config=config), template_json("t", config=config)]
    objects = list(map(parse, written))
    assert b"hunter2" not in write_snapshot(objects, NOW) + b"".join(map(put, objects))
    assert [obj.has_config for obj in objects[:2]] == [True, True]


def test_a_snapshot_gives_the_same_answer_and_keeps_new_kinds_from_the_first_release():
    objects = [*BASICS, *gpu_node("a", 2), *running_with("x", "a", "gpu-0"), pod_json("p", **from_template("one"))]
    snapshot = write_snapshot(map(parse, objects), NOW)
    assert ask("simulate", snapshot) == ask("simulate", objects)
    written = json.loads(snapshot)
    assert sorted(written["objects"]) == ["Node", "Pod"]
    assert all(stored["unsupported"] for stored in written["objects"]["Pod"])
    written["moreObjects"]["Gadget"] = [{}]
    assert "kind Gadget were not taken into account" in ask("simulate", written)["warnings"][0]


def test_a_stored_pod_is_unsupported_only_for_a_release_that_knows_no_claims():
    waiting = pod("p", **using("c"))
    body = decode_change(put(waiting)).body
    assert msgspec.msgpack.decode(body)["unsupported"]
    assert decode("Pod", body) == waiting


def test_only_pods_that_need_devices_wait_while_slices_cannot_be_read():
    engine = engine_of(*gpu_node("a", 1))
    engine.cluster.apply(Outage(name="resourceslices.resource.k8s.io", kind="ResourceSlice", why="403"))
    decisions = plan(engine, [pod("gpu", **from_template("one")), pod("plain")])
    assert (placed(decisions), decisions["gpu"].reason) == ({"plain": "a"}, "WaitingForKind")


def test_a_profile_without_the_plugin_places_no_pod_with_claims():
    config = config_json({"plugins": {"multiPoint": {"disabled": [{"name": "DynamicResources"}]}}})
    answer = ask("simulate", [*BASICS, *gpu_node("a", 1), pod_json("p", **from_template("one"))], config)
    assert [entry["reason"] for entry in answer["unschedulable"]] == ["Unsupported"]


def test_the_layout_of_v1beta1_is_read():
    flat = resource_claim_json("c", {"name": "gpu", **exactly(count=2)["exactly"]})
    nested = slice_json("a", [{"name": gpu.pop("name"), "basic": gpu} for gpu in gpus(2)])
    assert parse(flat) == parse(resource_claim_json("c", exactly(count=2)))
    assert parse(nested) == parse(slice_json("a", gpus(2)))


def test_fields_of_a_newer_kubernetes_are_named():
    newer = [template_json("t", exactly(derivedAttributes=[1])), slice_json("a", gpus(1, lanes={"ints": [1]}))]
    warnings = " ".join(ask("simulate", write_snapshot(map(parse, newer), NOW))["warnings"])
    assert "exactly.derivedAttributes is unknown" in warnings
    assert "lanes.ints is unknown" in warnings


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (resource_claim_json("c", {"name": "gpu"}), "request gpu.*deviceClassName is required"),
        (resource_claim_json("c", exactly(cuont=2)), 'unknown field "cuont"'),
        (resource_claim_json("c", exactly(memory="much")), 'capacity.requests.memory.*"much" is not a quantity'),
        (resource_claim_json("c", constraints=[{"matchAttribute": "numa"}]), "needs its domain"),
        (slice_json("a", gpus(1), allNodes=False), "one of nodeName"),
        (pod_json("p", resourceClaims=[{"name": "gpu"}]), "either resourceClaimName or"),
    ],
)
def test_bad_input(written, message):
    with pytest.raises(BadInput, match=message):
        ask("simulate", [written])


# ---- against brute force ----

TEMPLATES = {
    "one": template_json("one"),
    "pair": template_json("pair", exactly(count=2), constraints=SAME_NUMA),
    "apart": template_json("apart", exactly(count=2), constraints=[{"distinctAttribute": f"{DRIVER}/numa"}]),
    "overlap": template_json("overlap", exactly(), exactly(f"{ATTRIBUTES}.?index.orValue(9) == 0", name="first")),
    "share": template_json("share", exactly(memory="4Gi")),
    "shares": template_json("shares", exactly(memory="3Gi", count=3)),
    "halves": template_json("halves", exactly(f"{ATTRIBUTES}.?size.orValue(0) == 1", count=2)),
    "choice": template_json("choice", first_available(exactly(name="a", count=3), exactly(name="b", memory="6Gi"))),
}


def is_overbooked(uses, slices):
    """`uses` are pairs of a device's ID and the memory that is taken of it."""
    devices = {(s.pool, device.name): device for s in slices for device in s.devices}
    memory, times, counters = Counter(), Counter(), Counter()
    for (pool, name), amount in uses:
        memory[pool, name] += amount
        times[pool, name] += not devices[pool, name].allows_multiple
        for counter_set in devices[pool, name].consumes:
            counters[pool, counter_set.name] += counter_set.counters[0][1]
    too_much_memory = any(amount > 10 * 2**30 * 1000 for amount in memory.values())
    return too_much_memory or max(times.values(), default=0) > 1 or max(counters.values(), default=0) > 2000


def ways_to_meet(exact, devices):
    def attribute(device, name):
        return next((found.value for found in device.attributes if found.name == f"{DRIVER}/{name}"), None)

    def matches(device):
        selector = "".join(exact.selectors)
        by_index, by_size = "index" in selector, "size" in selector
        is_selected = not (by_index and attribute(device, "index") != 0) and not (
            by_size and attribute(device, "size") != 1
        )
        return is_selected and bool(device.capacities or not exact.capacity)

    def memory(device):
        return dict(exact.capacity).get("memory", device.capacities[0].value) if device.allows_multiple else 0

    options = [
        ((pool, device.name), memory(device), attribute(device, "numa")) for pool, device in devices if matches(device)
    ]
    return combinations_with_replacement(options, exact.count)


def fits_by_brute_force(spec, node, uses, slices):
    devices = [(s.pool, device) for s in slices if s.nodes.node_name in ("", node) for device in s.devices]
    ways = (
        [way for _, exact in request.alternatives for way in ways_to_meet(exact, devices)] for request in spec.requests
    )
    for chosen in product(*ways):
        picks = [pick for way in chosen for pick in way]
        numas = {numa for _, _, numa in picks}
        wanted = [len(picks) if constraint.distinct else 1 for constraint in spec.constraints]
        meets_constraints = all(None not in numas and len(numas) == count for count in wanted)
        if meets_constraints and not is_overbooked([*uses, *(pick[:2] for pick in picks)], slices):
            return True
    return False


@pytest.mark.parametrize("seed", range(8))
def test_no_device_is_overbooked_and_no_node_that_fits_is_passed_over(seed):
    rng, names = random.Random(seed), ["n0", "n1", "n2", "n3"]

    def random_slice(node):
        count = rng.randint(1, 3)
        contents = rng.choice([{"devices": gpus(count + 1)}, {"devices": shareable(count)}, partitioned(count % 2 + 1)])
        return slice_json(node, **contents)

    written = [*map(random_slice, names), *[slice_json("network", shareable(1), allNodes=True)] * (seed % 2)]
    engine = engine_of(*map(node_json, names), *written, *TEMPLATES.values())
    cluster, slices = engine.cluster, list(map(parse, written))

    def uses():
        allocations = (allocation for resident in cluster.residents.values() for allocation in resident.allocations)
        results = (result for allocation in allocations for result in claim_use(allocation).result.devices)
        return [((result.pool, result.device), dict(result.consumed).get("memory", 0)) for result in results]

    outcomes = Counter()
    for step in range(40):
        with cluster.what_if() as trial:
            if cluster.residents and rng.random() < 0.3:
                cluster.remove_pod(rng.choice(sorted(cluster.residents)))
            if rng.random() < 0.2:  # the pool takes new slots
                cluster.apply(replace(rng.choice(slices), generation=step + 2))
            name = rng.choice(sorted(TEMPLATES))
            waiting, spec = pod(f"p{step}", **from_template(name)), parse(TEMPLATES[name]).spec
            expected = [node for node in names if fits_by_brute_force(spec, node, uses(), slices)]
            assert feasible(engine, waiting) == expected, (step, name)
            assert isinstance(plan(engine, [waiting])[waiting.name], Placed) == bool(expected)
            assert not is_overbooked(uses(), slices)
            outcomes[len(expected) < len(names)] += 1
            if rng.random() < 0.8:
                trial.keep()
    assert outcomes[True] > 5
    for uid in list(cluster.residents):
        cluster.remove_pod(uid)
    inventory = inventory_of(cluster)
    free = [slot for slot in inventory.devices if not (inventory.in_use[slot] or inventory.short_of_counters[slot])]
    assert len(free) == sum(len(published.devices) for published in slices)


def test_whether_asking_for_all_is_an_error_follows_which_of_two_like_devices_is_taken():
    wanted = resource_claim_json("c", exactly(allocationMode="All"), constraints=[{"matchAttribute": f"{DRIVER}/numa"}])
    engine = engine_with(*map(parse, [class_json(), *gpu_node("a", 3), wanted]))
    reasons = []
    for taken in "gpu-0", "gpu-2":  # gpu-1, which breaks the constraint, is met only before a taken device
        engine.cluster.apply(parse(allocated(resource_claim_json("other"), "a", taken)))
        reasons.append(plan(engine, [parse(pod_json("p", **using("c")))])["p"].reason)
    assert reasons == ["Unschedulable", "SchedulerError"]
