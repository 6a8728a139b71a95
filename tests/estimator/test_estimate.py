import random
from collections import Counter

import pytest

from berth.model.errors import BadInput
from berth.model.selectors import HOSTNAME, ZONE
from tests.support.asking import ask, homes
from tests.support.audit import broken_rules
from tests.support.objects import (
    GPU,
    apart,
    budget_json,
    claim_json,
    claim_volumes,
    gang,
    group_json,
    machine_deployment_json,
    near,
    node_json,
    parse,
    pod_json,
    replicas_json,
    spread,
    storage_class_json,
    taint,
    workload_json,
)
from tests.support.worlds import random_nodes, random_pods, running

ZONAL = [group_json(zone, zone=zone) for zone in "abc"]


def member(pool, index=0, **fields):
    return node_json(f"{pool}{index}", zone=pool, labels={"pool": pool}, **fields)


def growth(objects, left=0, **question):
    answer = ask("estimate", objects, **question)
    assert len(answer["unschedulable"]) == left
    return {increase["group"]: increase["add"] for increase in answer["scaleUp"]}


def test_a_zone_spread_adds_one_node_to_each_zone():
    pods = replicas_json(30, cpu="500m", on=["a0", "b0", "c0"], topologySpreadConstraints=[spread()])
    assert growth([*ZONAL, *map(member, "abc"), *pods]) == {"a": 1, "b": 1, "c": 1}


def test_no_zone_is_opened_if_one_will_do():
    groups = [group_json("a", price=2), group_json("b", zone="b")]
    assert growth([*groups, *replicas_json(4, cpu=2, topologySpreadConstraints=[spread()])]) == {"b": 2}


def test_room_that_a_spread_blocks_is_used_once_the_other_zone_has_grown():
    pods = replicas_json(8, cpu=1, topologySpreadConstraints=[spread()])
    assert growth([*ZONAL[:2], member("a"), member("b"), pod_json("full", 4, on="b0"), *pods]) == {"b": 1}


def test_the_cheapest_mix_of_sizes_with_a_bound_below_it():
    answer = ask(
        "estimate", [group_json("small", 2, price=0.6), group_json("large", 8, price=2), *replicas_json(9, cpu=2)]
    )
    assert (answer["scaleUp"], answer["pricePerHour"]) == (
        [{"group": "large", "add": 2}, {"group": "small", "add": 1}],
        4.6,
    )
    assert answer["lowerBound"] == 4.5


def test_it_packs_better_than_first_fit():
    sizes = [5, 4, 4, 3, 2, 2] * 5
    assert growth([group_json("a", 10), *(pod_json(f"p{i}", cpu) for i, cpu in enumerate(sizes))]) == {"a": 10}


def test_without_prices_the_least_waste_and_on_request_the_higher_priority():
    groups = [group_json("snug", 4, price=None), group_json("vast", 64, price=None, priority=5)]
    assert growth([*groups, pod_json("p", 3)]) == {"snug": 1}
    assert growth([*groups, pod_json("p", 3)], prefer_priority=True) == {"vast": 1}


@pytest.mark.parametrize(
    ("pods", "nodes"),
    [
        (replicas_json(3, affinity=apart("web")), 3),
        (replicas_json(10, topologySpreadConstraints=[spread(key=HOSTNAME, minDomains=3)]), 3),
        (replicas_json(2, cpu=3) + replicas_json(2, "cache", cpu=1, affinity=near("web")), 2),
        (replicas_json(3, cpu=1, affinity=near("web")), 1),
        ([workload_json("DaemonSet", "agent"), *replicas_json(3, cpu=1, affinity=near("agent"))], 1),
        (replicas_json(2, cpu=1) + replicas_json(2, "shy", cpu=1, affinity=apart("web")), 2),
        ([workload_json("DaemonSet", "agent", pod_json("", 1)), *replicas_json(2, cpu=2)], 2),
    ],
)
def test_rules_about_hosts_hold_on_new_nodes(pods, nodes):
    assert growth([ZONAL[0], *pods]) == {"a": nodes}


def test_rules_about_zones():
    assert growth([*ZONAL, *replicas_json(4, affinity=apart("web", ZONE))], left=1) == {"a": 1, "b": 1, "c": 1}
    assert list(growth([*ZONAL, *replicas_json(3, cpu=3, **gang("g", 3, ZONE))]).values()) == [3]
    in_c = storage_class_json(
        "c", "disk", allowedTopologies=[{"matchLabelExpressions": [{"key": ZONE, "values": ["c"]}]}]
    )
    assert growth([*ZONAL, in_c, claim_json("x", "c"), pod_json("p", volumes=claim_volumes("x"))]) == {"c": 1}


def test_present_room_goes_to_the_pods_that_need_it_most():
    gpus = [group_json("gpu", price=10, extra={GPU: 1}), member("gpu", extra={GPU: 1})]
    assert growth([ZONAL[0], *gpus, pod_json("plain", 3), pod_json("picky", 3, extra={GPU: 1})]) == {"a": 1}
    assert growth([ZONAL[0], member("b"), pod_json("free", 4), pod_json("pinned", 4, nodeSelector={ZONE: "b"})]) == {
        "a": 1
    }
    assert growth([ZONAL[0], member("a", 0), member("a", 1), *replicas_json(2, cpu=2), pod_json("large", 4)]) == {}


@pytest.mark.parametrize(
    "rule", [{"topologySpreadConstraints": [spread()]}, {"affinity": near("web", ZONE)}, gang("g", 4, ZONE)]
)
def test_a_cheap_zone_that_cannot_hold_them_all_strands_no_pod(rule):
    assert growth([group_json("a", most=1, price=0.5), ZONAL[1], *replicas_json(4, cpu=3, **rule)]) == {"b": 4}


def test_a_zone_that_only_other_pods_could_use_is_not_opened():
    groups = [group_json("a", 8, price=2), group_json("b", 2, zone="b", price=0.2)]
    assert growth([*groups, *replicas_json(4, cpu=4, topologySpreadConstraints=[spread()]), pod_json("x", 1)]) == {
        "a": 3
    }


def test_many_small_pods_do_not_outweigh_one_of_higher_priority():
    answer = ask(
        "estimate", [group_json("a", most=2), *replicas_json(2, "high", cpu=4, priority=9), *replicas_json(80)]
    )
    assert sorted(homes(answer)) == ["high-0", "high-1"]


def test_a_young_member_that_is_being_deleted_is_not_on_its_way():
    leaving = member(
        "a", metadata={"creationTimestamp": "2027-01-15T07:58:00Z"}, taints=[taint("ToBeDeletedByClusterAutoscaler")]
    )
    assert growth([ZONAL[0], leaving, pod_json("p")]) == {"a": 1}


def test_nothing_is_bought_for_part_of_a_gang():
    assert growth([group_json("a", most=2), *replicas_json(3, cpu=3, **gang("g", 3))], left=3) == {}
    assert growth([group_json("a"), *replicas_json(2, cpu=3, **gang("g", 3))], left=2) == {}


def test_within_a_limit_higher_priority_goes_first():
    answer = ask(
        "estimate", [group_json("a"), *replicas_json(3, cpu=2), pod_json("vip", 4, priority=9)], limits={"cpu": 8}
    )
    assert answer["scaleUp"][0]["add"] == 2
    assert "vip" in homes(answer)
    assert answer["unschedulable"][0]["groups"] == {"a": "it would take the cluster above its limit of cpu"}


def test_each_group_says_why_it_does_not_help():
    groups = [
        group_json("small", 1),
        group_json("gpu", taints=[taint(GPU)]),
        group_json("full", most=0),
        group_json("out", status={"failure": "no quota"}),
    ]
    assert ask("estimate", [*groups, pod_json("p", 2)])["unschedulable"][0]["groups"] == {
        "small": "Insufficient cpu",
        "gpu": "node(s) had untolerated taint(s)",
        "full": "it would be above its maximum size of 0",
        "out": "it cannot grow: no quota",
    }


@pytest.mark.parametrize(("joined", "added"), [("07:50", {}), ("07:40", {"a": 1})])
def test_a_member_that_is_still_starting_is_on_its_way(joined, added):
    starting = member("a", metadata={"creationTimestamp": f"2027-01-15T{joined}:00Z"})
    assert growth([group_json("a", extra={GPU: 1}), starting, pod_json("p", extra={GPU: 1})]) == added


def test_a_lost_zone_gets_no_new_node():
    assert growth([*ZONAL[:2], member("a"), *replicas_json(1, on=["a0"])], lose=(f"{ZONE}=a",)) == {"b": 1}


def test_groups_from_pool_labels_and_from_cluster_api():
    full = [node_json("n", labels={"agentpool": "work"}, zone="1"), pod_json("agent", 3, on="n", owner="DaemonSet/x")]
    assert growth([*full, *replicas_json(3, cpu=1)]) == {"work-1": 2}
    machines = machine_deployment_json("md", 1, version="v1beta1", most=5, cpu="2", memory="8G", labels="x=y")
    assert growth([machines, *replicas_json(3, cpu=2, nodeSelector={"x": "y"})]) == {"md": 2}


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([group_json("a", template=None)], "NodeGroup a: it has no template, and no member"),
        (
            [group_json("a", most=1, minSize=2)],
            "NodeGroup a: spec.maxSize: the maximum size, 1, is below the minimum, 2",
        ),
        ([group_json("a"), group_json("b", nodeSelector={ZONE: "a"})], "selectors overlap"),
    ],
)
def test_bad_groups(groups, message):
    with pytest.raises(BadInput, match=message):
        ask("estimate", groups)


def drained(*objects, **group):
    answer = ask("estimate", [group_json("a", **group), *(member("a", i) for i in range(3)), *objects], scale_down=True)
    return [(drain["node"], [move["to"] for move in drain["moves"]]) for drain in answer["scaleDown"]]


def test_scale_down():
    pods = replicas_json(4, cpu=1, on=["a0", "a1", "a2", "a2"])
    assert drained(*pods) == [("a0", ["a2"]), ("a1", ["a2"])]
    assert drained(*pods, minSize=2) == drained(*pods, budget_json("web", 1)) == [("a0", ["a2"])]
    assert drained(*pods, pod_json("waiting", 3)) == [("a1", ["a2"])]
    assert drained(*replicas_json(3, on=["a0", "a1", "a2"], affinity=apart("web"))) == []
    pair = [*replicas_json(1, cpu=1, on=["a0"], affinity=near("db")), *replicas_json(1, "db", on=["a0"])]
    assert drained(*pair, pod_json("bare", on="a1"), pod_json("bare2", 4, on="a2")) == [("a0", ["a1", "a1"])]
    kept = {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}
    assert drained(*replicas_json(3, on=["a0", "a1", "a2"], **kept)) == []


def test_scale_down_does_not_count_on_a_node_that_is_being_deleted():
    leaving = member("a", 3, metadata={"deletionTimestamp": "2027-01-15T07:00:00Z"})
    assert drained(leaving, *replicas_json(3, cpu=3, on=["a0", "a1", "a2"])) == []
    assert drained(leaving, minSize=2) == [("a0", [])]


def random_case(seed):
    rng = random.Random(seed)
    groups = [
        group_json(
            f"g{i}",
            cpu := rng.choice([2, 4, 8]),
            zone="abc"[i % 3],
            price=cpu * rng.uniform(0.8, 1.2),
            most=rng.choice([2, 50, 50]),
            labels={"disk": rng.choice(["ssd", "hdd"])},
        )
        for i in range(rng.randint(1, 5))
    ]
    return groups, random_nodes(rng, rng.randint(0, 3)), random_pods(rng, 6, 8)


def joined(groups, answer):
    templates = {group["metadata"]["name"]: group["spec"]["template"] for group in groups}
    made = ((new["name"], new["group"], templates[new["group"]]) for new in answer["newNodes"])
    return [
        node_json(name, extra=like["allocatable"], labels=like["labels"] | {"pool": group})
        for name, group, like in made
    ]


@pytest.mark.parametrize("seed", range(30))
def test_a_plan_replays_has_no_node_to_spare_and_is_enough(seed):
    groups, nodes, pods = random_case(seed)
    answer = ask("estimate", [*groups, *nodes, *pods])
    new, placed = joined(groups, answer), homes(answer)
    at_home = [(pod, placed[pod.name]) for pod in map(parse, pods) if pod.name in placed]
    assert list(broken_rules([*map(parse, nodes + new)], at_home)) == []

    for node in new:
        others = [other for other in new if other is not node]
        stay = {name: home for name, home in placed.items() if home != node["metadata"]["name"]}
        moving = [pod for pod in pods if pod["metadata"]["name"] in placed.keys() - stay]
        moved = homes(ask("simulate", [*nodes, *others, *running(pods, stay), *moving]))
        at_home = [(pod, (stay | moved)[pod.name]) for pod in map(parse, pods) if pod.name in stay | moved]
        assert len(moved) < len(moving) or list(broken_rules([*map(parse, nodes + others)], at_home))

    ordered = Counter(node["group"] for node in answer["newNodes"])
    again = ask(
        "estimate",
        [*(group | {"status": {"targetSize": ordered[group["metadata"]["name"]]}} for group in groups), *nodes, *pods],
    )
    assert again["scaleUp"] == []
    assert len(again["placements"]) >= len(placed)
