"""Racks within blocks. A node's name is its block, its rack and a number; every block has racks of the same names."""

import itertools
import random
from collections import Counter

import pytest

from berth.model.outage import Outage
from berth.model.selectors import HOSTNAME
from berth.moves.gangs import domains_for
from tests.support.asking import ask, engine_with, homes, placed, plan
from tests.support.device_objects import class_json, from_template, gpu_node, resource_claim_json, template_json, using
from tests.support.objects import (
    gang,
    group_json,
    node_json,
    parse,
    pod_json,
    policy_json,
    replicas_json,
    resource,
    taint,
)

REQUIRED, PREFERRED = "kueue.x-k8s.io/podset-required-topology", "kueue.x-k8s.io/podset-preferred-topology"
RACK_IN_BLOCK = {"berth.dev/gang-topology": "block", "berth.dev/gang-preferred-topology": "rack"}
BOTH_PREFERRED = {"berth.dev/gang-preferred-topology": "block, rack"}


def racks(**sizes):
    labels = {name: {"block": name[0], "rack": name[1]} for name in sizes}
    return [node_json(f"{name}{i}", labels=labels[name]) for name, size in sizes.items() for i in range(size)]


def topology(*levels, version="v1beta2"):
    spec = {"levels": [{"nodeLabel": level} for level in levels]}
    return resource(f"kueue.x-k8s.io/{version}", "Topology", "default", spec=spec)


def members(count, annotations, size=None, name="w", cpu=4, **fields):
    membership = gang("g", size or count)
    labels, annotations = (
        membership["labels"] | {"kueue.x-k8s.io/podset": name},
        membership["annotations"] | annotations,
    )
    return replicas_json(count, name, cpu=cpu, labels=labels, annotations=annotations, **fields)


def racks_used(*objects, name="w"):
    nodes = homes(ask("simulate", list(itertools.chain(*objects))))
    return dict(Counter(node[:2] for pod, node in nodes.items() if pod.startswith(name)))


CLUSTER = racks(Ap=4, Aq=2, Ar=1, Bp=3, Bq=3, Br=2, Bs=1)


@pytest.mark.parametrize(
    ("count", "used"),
    [
        (1, {"Ar": 1}),
        (3, {"Bp": 3}),
        (4, {"Ap": 4}),
        (5, {"Ap": 4, "Ar": 1}),
        (8, {"Bp": 3, "Bq": 3, "Br": 2}),
    ],
)
@pytest.mark.parametrize("asked", [RACK_IN_BLOCK, BOTH_PREFERRED, {REQUIRED: "block", PREFERRED: "rack"}])
def test_the_tightest_rack_or_else_the_fewest_racks_of_the_tightest_block(asked, count, used):
    assert racks_used(CLUSTER, members(count, asked)) == used


def test_only_a_preferred_block_may_be_left():
    assert racks_used(CLUSTER, members(11, BOTH_PREFERRED)) == {"Bp": 3, "Bq": 3, "Br": 2, "Bs": 1, "Aq": 2}
    refused = ask("simulate", [*CLUSTER, *members(11, RACK_IN_BLOCK)])["unschedulable"]
    assert "7 node(s) were outside the gang's block" in refused[0]["message"]
    assert "only 9 of the 11 members that it needs fit in one block." in refused[0]["message"]


@pytest.mark.parametrize("version", ["v1beta2", "v1beta1"])
def test_kueues_topology_gives_the_other_levels(version):
    levels = [topology("block", "rack", HOSTNAME, version=version)]
    assert racks_used(CLUSTER, levels, members(5, {PREFERRED: "rack"})) == {"Ap": 4, "Ar": 1}
    assert racks_used(CLUSTER, levels, members(5, {REQUIRED: "rack"})) == {}
    small = homes(ask("simulate", [*CLUSTER, *levels, *members(8, {REQUIRED: "block"}, cpu=1)]))
    assert Counter(small.values()) == {"Aq0": 4, "Aq1": 4}


def test_neighbouring_ranks_share_a_rack():
    nodes = homes(ask("simulate", [*racks(Ap=6, Aq=6), *members(12, RACK_IN_BLOCK)[::-1]]))
    assert "".join(nodes[f"w-{rank}"][1] for rank in range(12)) == "ppppppqqqqqq"


def test_a_node_without_the_label_is_a_last_resort_for_a_preference_and_no_use_for_a_requirement():
    nodes = [node_json("--"), *racks(Ap=1, Aq=1)]
    assert racks_used(nodes, members(2, {PREFERRED: "rack"})) == {"Ap": 1, "Aq": 1}
    assert racks_used(nodes, members(3, {PREFERRED: "rack"})) == {"Ap": 1, "Aq": 1, "--": 1}
    assert racks_used(nodes[:1], members(1, {REQUIRED: "rack"})) == racks_used(members(1, {REQUIRED: "rack"})) == {}


@pytest.mark.parametrize("nodes", [[], [node_json("--")]])
def test_two_levels_where_no_node_has_a_label(nodes):
    assert racks_used(nodes, members(1, RACK_IN_BLOCK, 2), members(1, RACK_IN_BLOCK, 2, "leader", cpu=1)) == {}


def test_later_members_join_those_that_run():
    assert racks_used(CLUSTER, members(2, RACK_IN_BLOCK, on=["Bq0"])) == {"Bq": 1}
    assert racks_used(CLUSTER, members(4, RACK_IN_BLOCK, on=["Aq0"])) == {"Aq": 1, "Ap": 2}


def test_a_launcher_that_asks_for_no_topology_may_go_anywhere():
    objects = [node_json("--"), *racks(Ap=2), *members(2, {REQUIRED: "rack"}, 3), *members(1, {}, 3, "launcher")]
    assert homes(ask("simulate", objects))["launcher-0"] == "--"


@pytest.mark.parametrize(("group", "count"), [({}, 4), ({"kueue.x-k8s.io/podset-group-name": "both"}, 0)])
def test_each_pod_set_has_its_own_domain_unless_they_are_grouped(group, count):
    asked = {REQUIRED: "rack"} | group
    objects = [*racks(Ap=2, Aq=2), *members(2, asked, 4, "x"), *members(2, asked, 4, "y")]
    assert len(homes(ask("simulate", objects))) == count


@pytest.mark.parametrize(("racks_in_block", "count"), [("pqrstuvw", 16), ("pqrstuv", 0)])
def test_pod_sets_take_a_rack_each_in_the_gangs_block(racks_in_block, count):
    nodes = racks(Az=9, **{f"B{rack}": 3 for rack in racks_in_block})
    asked = {"berth.dev/gang-topology": "block", REQUIRED: "rack"}
    pods = [pod for name in "abcdefgh" for pod in members(2, asked, 16, name)]
    used = homes(ask("simulate", [*nodes, *pods]))
    assert (len(used), len({(pod[0], node[:2]) for pod, node in used.items()})) == (count, count // 2)


def test_nobody_is_preempted_for_a_preference():
    answered = ask(
        "simulate", [*racks(Ap=2, Aq=1), pod_json("low", 4, on="Ap0"), *members(2, RACK_IN_BLOCK, priority=9)]
    )
    assert (len(homes(answered)), answered["preempted"]) == (2, [])


def test_it_preempts_where_most_is_free_already():
    low = replicas_json(4, "low", cpu=4, on=["Ap0", "Ap1", "Ap2", "Bp0"])
    answered = ask("simulate", [*racks(Ap=3, Bp=3), *low, *members(3, RACK_IN_BLOCK, priority=9)])
    assert [victim["pod"] for victim in answered["preempted"]] == ["default/low-3"]


def test_new_nodes_are_bought_in_one_domain_for_each_pod_set():
    groups = [group_json(rack, labels={"rack": rack}, most=most) for rack, most in (("p", 2), ("q", 3))]
    pods = [*members(3, {REQUIRED: "rack"}, 5, "x"), *members(2, {REQUIRED: "rack"}, 5, "y")]
    assert {entry["group"]: entry["add"] for entry in ask("estimate", [*groups, *pods])["scaleUp"]} == {"p": 2, "q": 3}


def test_why_gives_the_domain_as_the_cause():
    [cause] = ask("why", [*CLUSTER, *members(11, RACK_IN_BLOCK)], pod="default/w-0")["causes"]
    assert "only 9 of the 11 members that it needs fit in one block" in cause["message"]


@pytest.mark.parametrize("seed", range(30))
def test_no_fewer_racks_of_its_block_would_hold_it(seed):
    rng = random.Random(seed)
    sizes = {block + rack: rng.randint(1, 4) for block in "AB" for rack in "pqr"}
    count, engine = rng.randint(1, 9), engine_with(*map(parse, racks(**sizes)))
    used = {node[:2] for node in placed(plan(engine, list(map(parse, members(count, RACK_IN_BLOCK))))).values()}
    choices = (set(some) for length in (1, 2, 3) for some in itertools.combinations(sizes, length))
    enough = [some for some in choices if sum(map(sizes.get, some)) >= count and len({rack[0] for rack in some}) == 1]
    assert used in enough or not (used or enough)
    rivals = [some for some in enough if len(some) == 1 or min(some)[0] == min(used)[0]]
    assert len(used) == min(map(len, rivals), default=0)


@pytest.mark.parametrize(("free", "targets"), [({"Bp": 1, "Bq": 2}, {"Bq"}), ({"Bp": 1, "Bq": 1}, set())])
def test_the_rebalancer_does_not_scatter_a_gang_that_has_the_rack_it_prefers(free, targets):
    broken = [node_json(f"Ap{i}", labels={"block": "A", "rack": "p"}, taints=[taint("broken")]) for i in range(2)]
    objects = [*broken, *racks(**free), *members(2, RACK_IN_BLOCK, on=["Ap0", "Ap1"])]
    answered = ask("rebalance", [*objects, policy_json({"RemovePodsViolatingNodeTaints": {}})])
    assert {eviction["to"][:2] for eviction in answered["evictions"]} == targets


def test_kueues_annotation_on_a_pod_in_no_gang_is_named():
    [warning] = ask("simulate", [*racks(Ap=1), pod_json("alone", annotations={REQUIRED: "rack"})])["warnings"]
    assert warning.startswith(f"{REQUIRED} has no effect on 1 pod(s), such as default/alone")


def test_the_tightest_rack_is_that_with_the_fewest_devices_to_spare():
    objects = [class_json(), template_json("one")]
    for name, gpus in {"p0": 1, "p1": 1, "q0": 8}.items():
        objects += gpu_node(name, gpus, labels={"rack": name[0]})
    for name, size in ("a", 2), ("b", 8):
        objects += replicas_json(size, name, **from_template("one"), **gang(name, size, "rack"))
    assert sorted(homes(ask("simulate", objects)).values()) == ["p0", "p1", *["q0"] * 8]


def test_members_that_share_a_claim_need_its_device_once():
    objects = [class_json(), template_json("one"), resource_claim_json("shared"), *gpu_node("a", 2)]
    objects += replicas_json(1, "a", **from_template("one"), **gang("g", 4, HOSTNAME))
    objects += replicas_json(3, "b", **using("shared"), **gang("g", 4, HOSTNAME))
    assert len(homes(ask("simulate", objects))) == 4


def test_new_nodes_are_not_bought_in_racks_that_only_share_a_name():
    groups = [
        group_json(block, labels={"block": block, "rack": "p"}, most=most, price=price)
        for block, most, price in (("a", 2, 1), ("b", 3, 5))
    ]
    answered = ask("estimate", [*groups, topology("block", "rack"), *members(3, {REQUIRED: "rack"})])
    assert {entry["group"]: entry["add"] for entry in answered["scaleUp"]} == {"b": 3}


def test_a_basic_group_keeps_out_of_a_rack_that_only_shares_its_name():
    spec = {"schedulingPolicy": {"basic": {}}, "schedulingConstraints": {"topology": [{"key": "rack"}]}}
    group = resource("scheduling.k8s.io/v1beta1", "PodGroup", "g", spec=spec)
    pods = replicas_json(3, "w", cpu=4, schedulingGroup={"podGroupName": "g"})
    assert racks_used(racks(Ap=2, Bp=1), [topology("block", "rack"), group], pods) == {"Ap": 2}


@pytest.mark.parametrize(
    ("on", "domains"), [([], [["Ap0"], ["Bp0"]]), (["Bp0"], [["Bp0"]]), (["--"], [["Ap0"], ["Bp0"]])]
)
def test_moves_make_way_for_a_gang_in_the_domains_that_the_scheduler_would_try(on, domains):
    pods = list(map(parse, members(2, {REQUIRED: "rack"}, on=on)))
    cluster = engine_with(*map(parse, [node_json("--"), *racks(Ap=1, Bp=1), topology("block", "rack")]), *pods).cluster
    assert list(map(cluster.nodes.names_of, domains_for(pods[len(on) :], cluster))) == domains


@pytest.mark.parametrize("order", [1, -1])
def test_of_domains_that_tie_the_first_by_name_wins_whichever_was_seen_first(order):
    names = [block + rack for block in "AB" for rack in "pqr"][::order]
    cluster = racks(**dict.fromkeys(names, 1))
    assert racks_used(cluster, members(1, {REQUIRED: "rack"}), [topology("block", "rack")]) == {"Ap": 1}
    assert racks_used(cluster, members(2, RACK_IN_BLOCK)) == {"Ap": 1, "Aq": 1}


def test_while_topologies_are_out_only_a_pod_set_waits_and_a_gang_keeps_to_those_last_read():
    outage = Outage(name="topologies.kueue.x-k8s.io", kind="KueueTopology", why="500: broken")
    engine = engine_with(*map(parse, [*racks(Ap=1, Bp=1, Bq=2), topology("block", "rack")]), outage)
    assert plan(engine, [*map(parse, members(2, {REQUIRED: "rack"}))])["w-0"].reason == "WaitingForKind"
    decisions = plan(engine, [*map(parse, members(2, {"berth.dev/gang-topology": "rack"}))])
    assert sorted(placed(decisions).values()) == ["Bq0", "Bq1"]
