import random
from collections import Counter

import pytest

from berth.model.errors import BadInput
from berth.model.instance_types import CAPACITY_TYPE, INSTANCE_TYPE
from berth.model.selectors import ZONE
from berth.model.well_known import ARCH
from tests.support.asking import ask, homes
from tests.support.audit import broken_rules
from tests.support.catalog import launched_json, node_pool_json, requirement, type_json
from tests.support.objects import (
    apart,
    node,
    node_json,
    parse,
    pod_json,
    replicas_json,
    resource,
    spread,
    taint,
    toleration,
    workload_json,
)

FAMILY = "karpenter.k8s.aws/instance-family"
TYPES = [
    type_json("small", 2, "8Gi", 0.1, zones="ab", labels={FAMILY: "m", "cores": "2"}),
    type_json("large", 8, "32Gi", 0.3, zones="ab", labels={FAMILY: "m", "cores": "8"}),
    type_json("arm", 4, "16Gi", 0.25, zones="b", labels={FAMILY: "g", "cores": "4", ARCH: "arm64"}),
]
JUST_JOINED = {"creationTimestamp": "2027-01-15T07:58:00Z"}


def bought(objects, left=0, by="instanceType", **request):
    answer = ask("estimate", objects, **request)
    assert len(answer["unschedulable"]) == left
    return dict(Counter(new[by] for new in answer["newNodes"]))


def warnings(objects, **request):
    return "\n".join(ask("estimate", objects, **request)["warnings"])


def why_left_out(objects):
    return ask("estimate", objects)["unschedulable"][0]["groups"]


def test_the_cheapest_mix_is_bought_and_each_node_is_described():
    answer = ask("estimate", [*TYPES, node_pool_json(), *replicas_json(5, cpu=2)])
    assert answer["scaleUp"] == [{"group": "general-large-a", "add": 1}, {"group": "general-small-a", "add": 1}]
    assert (answer["pricePerHour"], answer["lowerBound"], answer["warnings"]) == (0.4, 0.375, [])
    described = {"nodePool": "general", "instanceType": "large", "zone": "a", "capacityType": "on-demand"}
    assert answer["newNodes"][0] == {"name": "general-large-a-new-0", "group": "general-large-a", **described}


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (requirement(ARCH, "arm64"), "arm"),
        (requirement("beta.kubernetes.io/arch", "arm64"), "arm"),
        (requirement(INSTANCE_TYPE, "small", "arm", operator="NotIn"), "large"),
        (requirement("cores", "4", operator="Gt"), "large"),
        (requirement("cores", "4", operator="Gte"), "arm"),
        (requirement("cores", "2", operator="Lte"), "small"),
    ],
)
def test_requirements(rule, expected):
    assert bought([*TYPES, node_pool_json("general", rule), pod_json("p")]) == {expected: 1}


def test_the_bound_counts_on_no_cores_in_machines_that_the_pods_do_not_fit():
    types = [type_json("tiny", 2, "8Gi", 0.01), type_json("large", 8, "32Gi", 0.4)]
    answer = ask("estimate", [*types, node_pool_json(), *replicas_json(4, cpu=4), pod_json("small", 2)])
    assert (answer["pricePerHour"], answer["lowerBound"]) == (0.81, 0.81)


def test_spot_is_bought_where_it_is_allowed_and_available():
    types, fussy = (
        [type_json("m", 4, "8Gi", 1, spot=0.3)],
        pod_json("fussy", 3, nodeSelector={CAPACITY_TYPE: "on-demand"}),
    )
    pods, on_demand = [pod_json("p", 3), fussy], requirement(CAPACITY_TYPE, "on-demand")
    assert bought([*types, node_pool_json(), *pods], by="capacityType") == {"spot": 1, "on-demand": 1}
    assert bought([*types, node_pool_json("general", on_demand), *pods], by="capacityType") == {"on-demand": 2}
    types[0]["spec"]["offerings"][1]["available"] = False
    assert bought([*types, node_pool_json(), *pods], by="capacityType") == {"on-demand": 2}


def test_taints_keep_pods_away_and_startup_taints_do_not():
    pool = node_pool_json(node={"taints": [taint("batch")], "startupTaints": [taint("cni")]})
    pods = [pod_json("web", 2), pod_json("job", 2, tolerations=[toleration("batch")])]
    assert bought([*TYPES, pool, *pods], left=1) == {"small": 1}
    assert "untolerated taint" in why_left_out([*TYPES, pool, *pods])["general"]
    booting = launched_json("booting", "small", 2, taints=[taint("batch"), taint("cni")], metadata=JUST_JOINED)
    answer = ask("estimate", [*TYPES, pool, booting, pods[1]])
    assert (answer["scaleUp"], homes(answer)) == ([], {"job": "booting"})


def test_a_label_of_the_users_own_gets_the_value_that_a_pod_selects():
    pods = [pod_json(team, nodeSelector={"team": team}) for team in ("x", "y", "z")]
    pool = node_pool_json("general", requirement("team", "x", "y"))
    assert bought([*TYPES, pool, *pods], left=1, by="group") == {"general-small-a-x": 1, "general-small-a-y": 1}


def test_the_heavier_pool_is_used_up_to_its_limit_whatever_it_costs():
    pools = [
        node_pool_json("committed", requirement(INSTANCE_TYPE, "small"), weight=50, limits={"cpu": 4}),
        node_pool_json("next", requirement(INSTANCE_TYPE, "arm"), weight=10, limits={"nodes": 1}),
        node_pool_json("rest", requirement(INSTANCE_TYPE, "large")),
    ]
    assert bought([*TYPES, *pools, *replicas_json(2, cpu=2)], by="nodePool") == {"committed": 2}
    assert bought([*TYPES, *pools, *replicas_json(8, cpu=2)], by="nodePool") == {"committed": 2, "next": 1, "rest": 1}


def test_a_limit_counts_the_capacity_of_old_and_new_nodes_of_all_types():
    types = [type_json("s", "1900m", "8Gi", 0.1), type_json("l", "7900m", "32Gi", 0.2)]
    objects = [*types, launched_json("old", "s", "1900m"), *replicas_json(20, cpu=1)]
    assert bought([*objects, node_pool_json(limits={"cpu": 12})], left=11) == {"l": 1, "s": 1}
    assert bought([*objects, node_pool_json(limits={"cpu": "11900m"})], left=12) == {"l": 1}
    assert why_left_out([*objects, node_pool_json(limits={"cpu": 2})]) == {
        "general": "it would be above its limit of cpu"
    }


@pytest.mark.parametrize("limit", [8, 16])
def test_a_limit_is_shared_among_the_zones_of_a_spread(limit):
    pods = replicas_json(40, cpu=1, topologySpreadConstraints=[spread(minDomains=2)])
    assert len(ask("estimate", [*TYPES[:2], node_pool_json(limits={"cpu": limit}), *pods])["placements"]) == limit


def test_min_values_keeps_each_node_within_what_enough_families_hold():
    objects = [*TYPES, node_pool_json("general", requirement(FAMILY, operator="Exists", minValues=2))]
    on_each_node = Counter(homes(ask("estimate", [*objects, *replicas_json(8, cpu=1)])).values())
    assert on_each_node.total() == 8
    assert max(on_each_node.values()) <= 4
    assert bought([*objects, pod_json("only the large one holds it", 6)], left=1) == {}
    assert why_left_out([*objects, pod_json("p", nodeSelector={FAMILY: "m"})]) == {
        "general": f"minValues asks for 2 values of {FAMILY}, and there is 1 for this pod"
    }


@pytest.mark.parametrize(
    ("pool", "expected"),
    [
        (node_pool_json("p", requirement(FAMILY, operator="Exists", minValues=3)), "asks for 3 values"),
        (
            node_pool_json("p", requirement("karpenter.k8s.aws/instance-size", "large")),
            "no instance type has the label",
        ),
        (node_pool_json("p", requirement(FAMILY, "x")), f"no instance type meets its requirement on {FAMILY}"),
        (node_pool_json("p", requirement(ZONE, "z")), "no available offering meets all its requirements"),
        (node_pool_json("p", requirement(CAPACITY_TYPE, "spot")), "they are all on-demand"),
        (node_pool_json("p", requirement("topology.k8s.aws/zone-id", "az1")), "no node shows which zones have which"),
        (node_pool_json("p", replicas=3), "it is static"),
    ],
)
def test_a_pool_that_cannot_grow_says_why(pool, expected):
    assert bought([*TYPES, pool, pod_json("p")], left=1) == {}
    assert expected in warnings([*TYPES, pool])


def test_what_is_not_honoured_is_named():
    pool = node_pool_json("old", requirement("tenant", operator="Exists"), node={"kubelet": {"maxPods": 5}})
    said = warnings([*TYPES, pool])
    assert "NodePool old: spec.template.spec.kubelet is not honoured" in said
    assert "NodePool old: tenant has no list of values" in said
    no_gpus = requirement("karpenter.k8s.aws/instance-gpu-count", operator="DoesNotExist")
    assert "that requirement excludes none" in warnings([*TYPES, node_pool_json("p", no_gpus)])


def test_no_type_is_bought_that_is_too_small_for_the_daemon_sets():
    agent = workload_json("DaemonSet", "agent", pod_json("", 3))
    assert bought([*TYPES, node_pool_json(), agent, pod_json("p")]) == {"arm": 1}


def test_real_nodes_correct_the_catalogue():
    full = [launched_json("real", "small", "1800m"), pod_json("full", "1800m", on="real")]
    assert bought([*TYPES, node_pool_json(), *full, pod_json("p", 2)]) == {"arm": 1}


def test_a_new_node_has_the_zone_labels_and_the_disk_of_real_ones():
    driver_zone = "topology.ebs.csi.aws.com/zone"
    real = launched_json("real", "other", 1, labels={driver_zone: "a"}, extra={"ephemeral-storage": "20Gi"})
    pod = pod_json("p", 2, nodeSelector={driver_zone: "b"}, extra={"ephemeral-storage": "5Gi"})
    assert bought([*TYPES, node_pool_json(), real, pod], by="group") == {"general-small-b": 1}


@pytest.mark.parametrize(
    ("members", "key", "expected"),
    [
        ("small*", "disk", set()),
        ("small* large", "disk", set()),
        ("small* small* small", "disk", set()),
        ("small* small*", "disk", {"small"}),
        ("large* large*", "disk", {"large"}),
        ("arm* large*", "disk", {"small"}),
        ("large*", "eks.amazonaws.com/compute-type", {"large"}),
        ("large* small", "feature.node.kubernetes.io/storage-nonrotationaldisk", {"large"}),
    ],
)
def test_a_new_node_inherits_no_label_that_was_put_on_by_hand(members, key, expected):
    nodes = [
        launched_json(f"n{index}", kind.rstrip("*"), labels={key: "x"} if "*" in kind else {})
        for index, kind in enumerate(members.split())
    ]
    full = [pod_json(f"full{index}", 4, on=f"n{index}") for index in range(len(nodes))]
    objects = [*TYPES, node_pool_json(), *nodes, *full, pod_json("p", 1, nodeSelector={key: "x"})]
    assert bought(objects, left=not expected).keys() == expected


@pytest.mark.parametrize(("labelled", "left"), [("a", 1), ("ab", 0)])
def test_an_inferred_group_is_judged_by_its_whole_pool(labelled, left):
    pool = {"eks.amazonaws.com/nodegroup": "web"}
    nodes = [node_json(zone, zone=zone, labels=pool | ({"disk": "ssd"} if zone in labelled else {})) for zone in "abc"]
    objects = [*nodes, *replicas_json(3, cpu=4, on=list("abc")), pod_json("p", nodeSelector={"disk": "ssd"})]
    assert sum(bought(objects, left, by="group").values()) == 1 - left


def with_node_class(*requirements, group="karpenter.k8s.aws", kind="EC2NodeClass", **fields):
    pool = node_pool_json("general", *requirements, node={"nodeClassRef": {"group": group, "kind": kind, "name": "c"}})
    return [*TYPES, pool, resource(f"{group}/v1", kind, "c", **fields)]


@pytest.mark.parametrize(
    ("kubelet", "pods", "expected"),
    [
        ({"maxPods": 3}, 6, {"small": 2}),
        ({"maxPods": 120}, 120, {"small": 1}),
        ({"podsPerCore": 1}, 8, {"large": 1}),
        ({"maxPods": 2, "podsPerCore": 5}, 4, {"small": 2}),
    ],
)
def test_a_node_class_sets_how_many_pods_a_node_holds(kubelet, pods, expected):
    objects = with_node_class(spec={"role": "nodes", "kubelet": kubelet | {"clusterDNS": ["10.0.0.10"]}})
    assert bought([*objects, *replicas_json(pods, cpu="1m", memory="1Mi")]) == expected
    assert warnings(objects) == ""


def test_nodes_are_bought_only_where_the_node_class_has_a_subnet():
    objects = with_node_class(status={"subnets": [{"id": "subnet-1", "zone": "b"}]})
    assert bought([*objects, pod_json("p")], by="zone") == {"b": 1}


def test_eks_auto_mode_has_karpenters_labels_under_its_own_prefix():
    rule = requirement("eks.amazonaws.com/instance-family", "g")
    objects = with_node_class(rule, group="eks.amazonaws.com", kind="NodeClass")
    assert bought([*objects, pod_json("p")]) == {"arm": 1}
    assert "NodePool general: NodeClass/c is not read" in warnings(objects)


def test_what_is_not_read_of_karpenters_other_objects_is_named():
    objects = with_node_class(spec={"kubelet": {"systemReserved": {"cpu": "1"}}})
    said = warnings([*objects, *(resource("karpenter.sh/v1", "NodeClaim", name) for name in "ab")])
    assert "of EC2NodeClass/c, these count only as far as real nodes show them: kubelet.systemReserved" in said
    assert said.count("NodeClaims are not read") == 1


@pytest.mark.parametrize(("launched", "coming"), [("0", 0), ("1", 0), ("3", 2), ("1k", 999)])
def test_node_claims_that_have_not_joined_are_named(launched, coming):
    node_pool = node_pool_json() | {"status": {"resources": {"cpu": "6", "nodes": launched}}}
    objects = [*TYPES, node_pool, launched_json("n", "small", 2)]
    warning = f"NodePool general: Karpenter has launched {coming} node(s) that count only once they have joined"
    for answer in (ask("estimate", objects), ask("estimate", objects, lose=(f"{ZONE}=a",)), ask("savings", objects)):
        assert [said for said in answer["warnings"] if "launched" in said] == ([warning] if coming else [])


def test_nothing_is_bought_in_a_zone_that_is_lost():
    objects = [*TYPES, node_pool_json(), launched_json("n", "small", 2), *replicas_json(1, on=["n"])]
    assert bought(objects, by="zone", lose=(f"{ZONE}=a",)) == {"b": 1}


def test_without_a_catalogue_the_clusters_own_types_are_priced_by_size():
    nodes = [launched_json("x", "c", 8, "8Gi"), launched_json("y", "r", 4, "64Gi")]
    objects = [*nodes, node_pool_json(), *replicas_json(3, cpu=4, on=["x", "x", "y"]), pod_json("p", 4)]
    assert ask("estimate", objects)["pricePerHour"] == pytest.approx(8 * 0.03 + 8 * 0.004)
    assert "the default rates of 0.03 a core" in warnings(objects)
    assert bought(objects, price="cpu=1,memory=0") == {"r": 1}
    assert "at 1 a core, 0 a GiB" in warnings(objects, price="cpu=1,memory=0")


@pytest.mark.parametrize("price", ["cpus=1", "cpu", "cpu=-1", "cpu=nan", "memory=1Gi"])
def test_bad_rates(price):
    with pytest.raises(BadInput, match="--price"):
        ask("estimate", [], price=price)


def test_without_node_pools_each_pool_of_nodes_may_get_any_type_of_its_architecture():
    labels = {"eks.amazonaws.com/nodegroup": "web", INSTANCE_TYPE: "small", ARCH: "amd64", "role": "web"}
    objects = [*TYPES, node_json("n", 2, zone="b", labels=labels), pod_json("p", 3, nodeSelector={"role": "web"})]
    assert bought(objects, by="group") == {"web-large-b": 1}


def random_types(rng, count):
    sizes = [(rng.choice([4, 8, 16]), rng.choice([2, 4, 8])) for _ in range(count)]
    return [
        type_json(f"t{index}", cpu, f"{cpu * ratio}Gi", round(cpu * (7 + ratio) * rng.uniform(1, 1.3), 2), zones="abc")
        for index, (cpu, ratio) in enumerate(sizes)
    ]


@pytest.mark.parametrize("seed", range(3))
def test_the_shortlist_loses_nothing(seed, monkeypatch):
    rng = random.Random(seed)
    pods = [pod_json(f"p{index}", rng.choice([1, 3]), f"{rng.choice([2, 12])}Gi") for index in range(5)]
    pods.append(pod_json("fussy", nodeSelector={INSTANCE_TYPE: "t3", ZONE: "c"}))
    objects = [*random_types(rng, 8), node_pool_json(), *pods]
    short = ask("estimate", objects)
    monkeypatch.setattr("berth.estimator.answer.shortlist", lambda _, offers, *__: list(offers.free))
    assert (short["pricePerHour"], short["unschedulable"]) == (ask("estimate", objects)["pricePerHour"], [])


@pytest.mark.parametrize(("selector", "zones"), [({}, {"a"}), ({ZONE: "b"}, {"a", "b"})])
def test_a_large_purchase_opens_a_zone_only_for_a_pod_that_needs_it(monkeypatch, selector, zones):
    for name in ("_MANY_POOLS", "_MANY_PODS"):
        monkeypatch.setattr(f"berth.estimator.scale_up.{name}", 2)
    pods = [*replicas_json(12, cpu=2, topologySpreadConstraints=[spread()]), pod_json("p", nodeSelector=selector)]
    assert bought([*TYPES, node_pool_json(), launched_json("n", "small", 2), *pods], by="zone").keys() == zones


def test_more_workloads_than_the_solver_takes_at_once_are_packed_well_and_break_no_rule(monkeypatch):
    for module in ("purchase", "pod_groups"):
        monkeypatch.setattr(f"berth.estimator.{module}.MOST_GROUPS", 20)
    rng, pods = random.Random(0), []
    for app in map("app{}".format, range(60)):
        rules = rng.choice([{}, {"affinity": apart(app)}, {"topologySpreadConstraints": [spread(app, minDomains=3)]}])
        pods += replicas_json(
            rng.randint(2, 6), app, cpu=rng.choice([1, 2]), memory=rng.choice(["2Gi", "6Gi"]), **rules
        )
    types = {made["metadata"]["name"]: made for made in random_types(rng, 20)}
    answer = ask("estimate", [*types.values(), node_pool_json(), *pods])
    nodes = {
        new["name"]: node(new["name"], zone=new["zone"], **types[new["instanceType"]]["spec"]["allocatable"])
        for new in answer["newNodes"]
    }
    where = homes(answer)
    placed = [(pod, where[pod.name]) for pod in map(parse, pods)]
    assert list(broken_rules(list(nodes.values()), placed)) == []
    assert answer["pricePerHour"] < 1.06 * answer["lowerBound"]
