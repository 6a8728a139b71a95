"""Kubernetes' own PodGroups: their topology, and the basic policy."""

import pytest

from berth.model.errors import BadInput
from tests.support.asking import ask, engine_with, homes, placed, plan
from tests.support.objects import group_json, node_json, parse, pod_json, policy_json, replicas_json, resource, taint

BASIC = {"basic": {}}
IN_ONE_RACK = {"schedulingConstraints": {"topology": [{"key": "rack"}]}}


def pod_group(policy, version="v1beta1", **spec):
    return resource(f"scheduling.k8s.io/{version}", "PodGroup", "g", spec={"schedulingPolicy": policy, **spec})


def members(count, cpu=4, **fields):
    return replicas_json(count, "g", cpu=cpu, schedulingGroup={"podGroupName": "g"}, **fields)


def racks(**sizes):
    return [node_json(f"{rack}{i}", labels={"rack": rack}) for rack, size in sizes.items() for i in range(size)]


def racks_used(objects):
    return "".join(sorted(node[0] for node in homes(ask("simulate", objects)).values()))


def filled(nodes):
    return [pod_json(f"low-{node['metadata']['name']}", 4, on=node["metadata"]["name"]) for node in nodes]


@pytest.mark.parametrize("version", ["v1alpha2", "v1alpha3", "v1beta1"])
def test_a_gang_keeps_to_one_domain(version):
    group = pod_group({"gang": {"minCount": 3}}, version, **IN_ONE_RACK)
    assert racks_used([*racks(a=2, b=3), group, *members(3)]) == "bbb"
    assert racks_used([*racks(a=2, b=2), group, *members(3)]) == ""


@pytest.mark.parametrize("policy", [BASIC, {"gang": {"minCount": 1}}])
@pytest.mark.parametrize("count", [3, 5])
def test_the_domain_is_the_one_that_takes_most_pods(policy, count):
    assert racks_used([*racks(a=1, b=3, c=2), pod_group(policy, **IN_ONE_RACK), *members(count)]) == "bbb"


def test_a_basic_group_stays_where_it_has_begun_and_needs_the_label():
    group = pod_group(BASIC, **IN_ONE_RACK)
    assert racks_used([*racks(a=2, b=3), group, *members(4, on=["a0"])]) == "a"
    [refused] = ask("simulate", [node_json("n"), group, *members(1)])["unschedulable"]
    assert "1 node(s) were outside the PodGroup's rack" in refused["message"]


def test_every_pod_of_a_basic_group_may_preempt():
    nodes = racks(a=2, b=1)
    assert racks_used([*nodes, *filled(nodes), pod_group(BASIC), *members(4, priority=5)]) == "aab"


def test_a_basic_group_preempts_only_in_the_domain_of_its_first_nomination():
    nodes = [node_json(f"n{i}", labels={"rack": "ab"[i % 2]}) for i in range(4)]
    engine = engine_with(*map(parse, [*nodes, *filled(nodes), pod_group(BASIC, **IN_ONE_RACK)]))
    pods = list(map(parse, members(3, priority=5)))
    for waiting in (pods[:1], pods):
        assert not placed(plan(engine, waiting))
    reserved = sorted(reservation.node for reservation in engine.cluster.reservations.values())
    assert reserved in (["n0", "n2"], ["n1", "n3"])


@pytest.mark.parametrize("policy", [BASIC, {"gang": {"minCount": 1}}])
@pytest.mark.parametrize(("preemption", "used"), [("Never", ""), ("PreemptLowerPriority", "a")])
def test_a_group_may_forbid_its_pods_to_preempt(policy, preemption, used):
    nodes, group = racks(a=1), pod_group(policy, preemptionPolicy=preemption)
    assert racks_used([*nodes, *filled(nodes), group, *members(1, priority=5)]) == used


def test_the_pods_of_a_basic_group_wait_their_turn():
    first, second = members(2)
    first["spec"]["priority"] = 9
    objects = [*racks(a=2), pod_group(BASIC), first, second, pod_json("between", 4, priority=5)]
    assert sorted(homes(ask("simulate", objects))) == ["between", "g-0"]


@pytest.mark.parametrize(("policy", "evicted"), [(BASIC, 1), ({"gang": {"minCount": 2}}, 2)])
def test_the_rebalancer_moves_a_pod_of_a_basic_group_alone(policy, evicted):
    nodes = [node_json("a", taints=[taint("broken")]), *map(node_json, "bcd")]
    strategies = policy_json({"RemovePodsViolatingNodeTaints": {}})
    answered = ask("rebalance", [*nodes, pod_group(policy), *members(2, 1, on=["a", "b"]), strategies])
    assert len(answered["evictions"]) == evicted


@pytest.mark.parametrize("policy", [BASIC, {"gang": {"minCount": 3}}])
def test_new_nodes_for_a_group_are_in_one_domain(policy):
    groups = [group_json(rack, labels={"rack": rack}, most=most) for rack, most in (("a", 2), ("b", 3))]
    answered = ask("estimate", [*groups, pod_group(policy, **IN_ONE_RACK), *members(3)])
    assert [(entry["group"], entry["add"]) for entry in answered["scaleUp"]] == [("b", 3)]


def test_a_priority_that_differs_from_the_groups_is_named():
    assert ask("simulate", [*racks(a=1), pod_group(BASIC, priority=5), *members(1, priority=5)])["warnings"] == []
    [warning] = ask("simulate", [*racks(a=1), pod_group(BASIC, priority=5), *members(2)])["warnings"]
    assert warning.startswith("2 pod(s), such as default/g-0, differ in priority from their PodGroup")


def test_a_group_has_one_policy():
    with pytest.raises(BadInput, match="either basic or gang"):
        ask("simulate", [pod_group(BASIC | {"gang": {"minCount": 2}})])
