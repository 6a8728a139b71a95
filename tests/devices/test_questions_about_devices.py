"""Devices in why, estimate, drains, quotas and the rebalancer."""

import pytest

from berth.engine.state.pod_claims import new_devices_by_class
from tests.support.asking import ask, engine_with, homes
from tests.support.checking import verdict
from tests.support.device_objects import (
    ATTRIBUTES,
    DRIVER,
    allocated,
    class_json,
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
from tests.support.objects import (
    group_json,
    machine_deployment_json,
    node_json,
    parse,
    pod,
    pod_json,
    policy_json,
    replicas_json,
    resource,
    taint,
    workload_json,
)

BASICS = [class_json(extendedResourceName="x.io/gpu"), template_json("one")]
IN_POOL = {"labels": {"pool": "g"}}
QUOTA = "gpu.deviceclass.resource.k8s.io/devices"


def test_why_names_the_request_that_fails_and_how_many_devices_match():
    claim = resource_claim_json("c", exactly(name="any"), exactly(f"{ATTRIBUTES}.numa == 0", name="even", count=2))
    objects = [*BASICS, node_json("0-bare"), *gpu_node("a", 4), *running_with("x", "a", "gpu-0"), claim]
    answer = ask("why", [*objects, pod_json("p", **using("c"))], pod="p")
    assert [
        (asked["request"], asked["matching"], asked["free"], asked["nodes"]) for asked in answer["deviceRequests"]
    ] == [
        ("even", 2, 1, 0),
        ("any", 4, 3, 1),
    ]
    assert answer["nearest"][0]["node"] == "a"
    assert answer["nearest"][0]["blockers"][0]["detail"] == "request even asks for 2 of class gpu: 2 matching, 1 free"


def test_why_says_when_only_a_constraint_fails():
    claim = resource_claim_json("c", exactly(count=2), constraints=[{"matchAttribute": f"{DRIVER}/numa"}])
    answer = ask("why", [*BASICS, *gpu_node("a", 2), claim, pod_json("p", **using("c"))], pod="p")
    assert "not together" in answer["nearest"][0]["blockers"][0]["detail"]


def group_with(name="g", price=1.0, **contents):
    group = group_json(name, 64, "256Gi", price=price)
    group["spec"]["template"]["resourceSlices"] = [{"driver": DRIVER, **contents}]
    return group


def added(objects, **request):
    answer = ask("estimate", [*BASICS, *objects], **request)
    assert answer["unschedulable"] == []
    return {increase["group"]: increase["add"] for increase in answer["scaleUp"]}


def pods_asking(count, app, *requests, **devices):
    return [template_json(app, *requests, **devices), *replicas_json(count, app, **from_template(app))]


HALF, WHOLE = (exactly(f"{ATTRIBUTES}.size == {size}") for size in (1, 2))
PAIR_ON_ONE_NUMA = {"constraints": [{"matchAttribute": f"{DRIVER}/numa"}]}


@pytest.mark.parametrize(
    ("contents", "pods", "nodes"),
    [
        ({"devices": gpus(8)}, pods_asking(100, "a", exactly()), 13),
        ({"devices": gpus(8)}, pods_asking(20, "a", exactly(count=3)) + pods_asking(20, "b", exactly()), 10),
        ({"devices": gpus(6)}, pods_asking(40, "a", exactly(count=2), **PAIR_ON_ONE_NUMA), 20),
        (
            {"devices": gpus(4)},
            pods_asking(20, "a", exactly()) + pods_asking(20, "b", exactly(f"{ATTRIBUTES}.numa == 1")),
            10,
        ),
        ({"devices": gpus(4)}, pods_asking(9, "a", exactly(allocationMode="All")), 9),
        (
            {"devices": gpus(4)},
            pods_asking(30, "a", first_available(exactly(name="x", count=3), exactly(name="y"))),
            15,
        ),
        ({"devices": shareable(2)}, pods_asking(40, "a", exactly(memory="6Gi")), 20),
        (
            {"devices": shareable(2)},
            pods_asking(20, "a", exactly(memory="6Gi")) + pods_asking(20, "b", exactly(memory="4Gi")),
            10,
        ),
        (partitioned(2), pods_asking(20, "a", HALF) + pods_asking(10, "b", WHOLE), 10),
        ({"devices": gpus(8)}, replicas_json(20, extra={"x.io/gpu": 2}) + pods_asking(8, "a", exactly()), 6),
        ({"devices": gpus(1)}, [resource_claim_json("c"), *replicas_json(20, **using("c"))], 1),
    ],
    ids=[
        "one each",
        "mixed counts",
        "a constraint",
        "a subset",
        "all",
        "first available",
        "shares",
        "mixed shares",
        "partitions",
        "extended",
        "one claim",
    ],
)
def test_estimate_buys_the_fewest_nodes(contents, pods, nodes):
    assert added([group_with(**contents), *pods]) == {"g": nodes}


def test_estimate_weighs_groups_by_their_devices():
    groups = [
        group_with("large", 6, devices=gpus(8)),
        group_with("small", 1, devices=gpus(1)),
        group_json("cpu", price=0.1),
    ]
    assert added([*groups, *pods_asking(18, "a", exactly())]) == {"large": 2, "small": 2}


def test_estimate_says_that_a_limit_does_not_count_devices():
    objects = [*BASICS, group_with(devices=gpus(2)), *pods_asking(4, "a", exactly())]
    answer = ask("estimate", objects, limits={"x.io/gpu": "2", "cpu": "1000"})
    assert answer["warnings"] == ["the limit of x.io/gpu does not count the devices of ResourceSlices"]


def test_a_new_node_has_the_devices_of_the_best_member_without_their_taints():
    tainted = slice_json("m1", gpus(2, fields={"taints": [taint("broken")]}))
    members = [*gpu_node("m0", 1, **IN_POOL), node_json("m1", **IN_POOL), tainted]
    answer = ask("estimate", [*BASICS, group_json("g"), *members, *pods_asking(3, "a", exactly())])
    assert sorted(devices_of(answer).values()) == [["g-new-0/gpu-0"], ["g-new-0/gpu-1"], ["m0/gpu-0"]]


@pytest.mark.parametrize(("joined", "expected"), [("2027-01-15T07:58:00Z", {}), ("2027-01-15T07:00:00Z", {"g": 1})])
def test_a_new_member_whose_driver_has_published_nothing_yet_is_on_its_way(joined, expected):
    member = node_json("m", 64, "256Gi", zone="a", metadata={"creationTimestamp": joined}, **IN_POOL)
    assert added([group_with(devices=gpus(2)), member, *pods_asking(2, "a", exactly())]) == expected


def test_a_daemon_set_takes_its_device_on_each_new_node():
    daemons = workload_json("DaemonSet", "agent", pod_json("agent", **from_template("one")))
    assert added([group_with(devices=gpus(4)), daemons, *pods_asking(12, "a", exactly())]) == {"g": 4}


def test_cluster_api_describes_an_empty_groups_devices():
    capacity = {"cpu": "8", "memory": "32Gi", "gpu-count": "2", "dra-driver": DRIVER}
    group = machine_deployment_json(**capacity)
    assert added([group, *pods_asking(5, "a", exactly())]) == {"md": 3}


def two_members(devices_each, **first):
    nodes = [*gpu_node("a", devices_each, **IN_POOL, **first), *gpu_node("b", devices_each, **IN_POOL)]
    return [*BASICS, *nodes, *running_with("x", "a", "gpu-0", owner="w"), *running_with("y", "b", "gpu-0", owner="w")]


@pytest.mark.parametrize(("devices_each", "moves"), [(1, 0), (2, 1)])
def test_a_pod_moves_only_where_a_device_is_free(devices_each, moves):
    objects = two_members(devices_each)
    assert list(devices_of(ask("simulate", objects, drain=("a",))).values()) == [["b/gpu-1"]] * moves
    assert len(ask("estimate", [*objects, group_json("g")], scale_down=True)["scaleDown"]) == moves
    policy = policy_json({"RemovePodsViolatingNodeTaints": {}})
    assert len(ask("rebalance", [*two_members(devices_each, taints=[taint("old")]), policy])["evictions"]) == moves


def test_the_rebalancer_spares_pods_with_claims_if_told_to():
    policy = policy_json(
        {"RemovePodsViolatingNodeTaints": {}}, {"podProtections": {"extraEnabled": ["PodsWithResourceClaims"]}}
    )
    [kept] = ask("rebalance", [*two_members(2, taints=[taint("old")]), policy])["kept"]
    assert kept["why"] == "it has a resource claim"


def test_the_rebalancer_keeps_a_pod_with_the_devices_of_a_claim_that_it_names():
    objects = [*BASICS, *gpu_node("a", 1, taints=[taint("old")]), *gpu_node("b", 1)]
    objects += [
        allocated(resource_claim_json("c"), "a", "gpu-0", to="x"),
        pod_json("x", on="a", owner="w", **using("c")),
    ]
    [kept] = ask("rebalance", [*objects, policy_json({"RemovePodsViolatingNodeTaints": {}})])["kept"]
    assert "resourceclaim not available on the node" in kept["why"]


def test_capacity_counts_devices():
    web = workload_json("Deployment", "web", pod_json("web", **from_template("one")), replicas=0)
    assert ask("capacity", [*BASICS, *gpu_node("a", 3), *gpu_node("b", 2), web], pod="deployment/web")["replicas"] == 5


@pytest.mark.parametrize("name", [QUOTA, "x.io/gpu"])
def test_a_queues_quota_counts_claims_and_extended_resources_together(name):
    queue = resource("berth.dev/v1", "Queue", "q", spec={"namespaces": ["default"], "quota": {name: 4}})
    objects = [*BASICS, queue, *gpu_node("a", 8), *running_with("x", "a", "gpu-0"), resource_claim_json("c")]
    objects += [*replicas_json(2, "sharer", **using("c")), pod_json("extended", extra={"x.io/gpu": 1})]
    answer = ask("simulate", [*objects, *replicas_json(2, **from_template("one"))])
    assert sorted(homes(answer)) == ["extended", "sharer-0", "sharer-1", "web-0"]
    assert answer["unschedulable"][0]["message"].endswith(f"4 {name}: 4 is in use, and the pod asks for 1")


def test_a_resource_quota_counts_the_most_that_a_template_might_get():
    choice = first_available(exactly(name="x", count=3), exactly(name="y"), exactly(name="z", of="nic"))
    engine = engine_with(parse(template_json("t", choice, exactly(name="every", allocationMode="All"))))
    assert new_devices_by_class(pod("p", **from_template("t")), engine.cluster) == {"gpu": 35, "nic": 1}


def test_why_names_a_pool_that_cannot_be_used():
    objects = [*BASICS, node_json("a"), slice_json("a", gpus(1) * 2), pod_json("p", **from_template("one"))]
    detail = ask("why", objects, pod="p")["nearest"][0]["blockers"][0]["detail"]
    assert detail.endswith(f"0 matching, 0 free; pool {DRIVER}/a has gpu-0 twice")


def test_a_resource_quota_stops_a_workload_at_its_devices():
    quota = resource("v1", "ResourceQuota", "gpus", "default", spec={"hard": {QUOTA: 4}})
    web = workload_json("Deployment", "web", pod_json("web", **from_template("one")), replicas=0)
    answer = ask("capacity", [*BASICS, *gpu_node("a", 8), quota, resource_claim_json("c"), web], pod="deployment/web")
    assert answer["replicas"] == 3
    assert f"limited: {QUOTA}=4" in answer["stoppedBy"]


def test_a_node_that_replaces_another_has_its_devices():
    answer = ask("simulate", two_members(1), roll="pool=g")
    assert answer["unschedulable"] == []
    assert sorted(devices_of(answer).values()) == [["a-new/gpu-0"], ["b-new/gpu-0"]]


def test_a_bound_pod_whose_claim_the_input_lacks_is_named_and_keeps_the_gate_from_passing():
    cluster = [class_json(), *gpu_node("a", 2), pod_json("user", on="a", **using("unseen"))]
    (warning,) = ask("simulate", cluster)["warnings"]
    assert warning.startswith("1 bound pod(s), such as default/user, use a ResourceClaim that the input lacks")
    assert verdict(cluster, [pod_json("plain")]) == "unknown"


def test_a_rule_that_would_evict_keeps_the_gate_from_passing():
    spec = {"deviceSelector": {}, "taint": {"key": "broken", "effect": "NoExecute"}}
    rule = resource("resource.k8s.io/v1alpha3", "DeviceTaintRule", "all", spec=spec)
    assert verdict([class_json(), *gpu_node("a", 2)], [rule]) == "unknown"


def test_status_counts_a_gpu_once_that_both_a_device_plugin_and_a_slice_offer():
    cluster = [
        class_json(),
        *gpu_node("a", 4, extra={"example.com/gpu": 4}),
        pod_json("p", on="a", extra={"example.com/gpu": 1}),
    ]
    assert ask("status", cluster)["total"]["gpus"] == {"allocatable": 4, "requested": 1, "free": 3}


def test_a_quota_on_the_number_of_claims_counts_those_made_from_templates():
    quota = resource("v1", "ResourceQuota", "few", spec={"hard": {"count/resourceclaims.resource.k8s.io": "1"}})
    cluster = [class_json(), *gpu_node("a", 4), template_json("one"), quota]
    jobs = (workload_json("Job", "j", pod_json("", **from_template("one")), parallelism=count) for count in (1, 2))
    assert [verdict(cluster, [job]) for job in jobs] == ["pass", "fail"]


@pytest.mark.parametrize("name", [QUOTA, "x.io/gpu"])
def test_a_guarantee_of_a_class_is_taken_back_from_claims(name):
    queues = [resource("berth.dev/v1", "Queue", team, spec={"guaranteed": {name: 2}}) for team in "xy"]
    theirs, ours = ({"berth.dev/queue": team} for team in "xy")
    borrowers = [obj for i in range(4) for obj in running_with(f"x-{i}", "a", f"gpu-{i}", labels=theirs, priority=9)]
    claimants = replicas_json(3, "y", labels=ours, **from_template("one"))
    answer = ask("simulate", [*BASICS, *queues, *gpu_node("a", 4), *borrowers, *claimants])
    assert (sorted(homes(answer)), len(answer["preempted"])) == (["y-0", "y-1"], 2)
