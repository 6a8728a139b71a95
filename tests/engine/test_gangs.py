import itertools
from collections import Counter

import pytest
from msgspec.structs import replace

from berth.model.decision import Waiting
from berth.model.node import Node
from berth.model.reservation import Reservation
from berth.model.selectors import ZONE
from tests.support.asking import NOW, engine_with, placed, plan
from tests.support.objects import gang, node, parse, pod, replicas, resource, taint, zones


def members(name, size, count=None, cpu=4, topology=None, **fields):
    return [
        replace(replica, created=NOW)
        for replica in replicas(count or size, name, cpu=cpu, **gang(name, size, topology), **fields)
    ]


def nodes(count):
    return [node(f"n{i}") for i in range(count)]


def test_of_two_interleaved_gangs_one_runs_whole():
    mixed = [twin for pair in zip(members("a", 4), members("b", 4), strict=True) for twin in pair]
    decisions = plan(engine_with(*nodes(6)), mixed)
    assert sorted(placed(decisions)) == ["a-0", "a-1", "a-2", "a-3"]
    assert "only 2 of the 4 members" in decisions["b-0"].message


def test_an_incomplete_gang_waits_and_is_not_unschedulable():
    decision = plan(engine_with(*nodes(6)), members("a", 4, count=3))["a-0"]
    assert isinstance(decision, Waiting)
    assert (decision.reason, decision.message) == (
        "WaitingForGang",
        "gang default/a needs 4 members, and has 3 that can be placed",
    )


def test_bound_members_count_and_the_rest_go_first():
    first, *rest = members("a", 3)
    engine = engine_with(*nodes(3), replace(first, node_name="n0"))
    assert sorted(placed(plan(engine, [replace(pod("older", 4), created=1.0), *rest]))) == ["a-1", "a-2"]


@pytest.mark.parametrize(
    ("version", "spec", "membership"),
    [
        ("scheduling.x-k8s.io/v1alpha1", {"minMember": 3}, {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}),
        ("scheduling.volcano.sh/v1beta1", {"minMember": 3}, {"annotations": {"scheduling.k8s.io/group-name": "g"}}),
        (
            "scheduling.k8s.io/v1alpha2",
            {"schedulingPolicy": {"gang": {"minCount": 3}}},
            {"schedulingGroup": {"podGroupName": "g"}},
        ),
    ],
)
def test_each_form_of_pod_group(version, spec, membership):
    group, pods = parse(resource(version, "PodGroup", "g", "default", spec=spec)), replicas(3, cpu=4, **membership)
    assert [len(placed(plan(engine_with(*nodes(count), group), pods))) for count in (2, 3)] == [0, 3]
    assert "has no size" in plan(engine_with(*nodes(3)), pods)["web-0"].message


def test_one_zone_for_the_whole_gang():
    engine = engine_with(*zones("a", nodes_each=2), *zones("b", nodes_each=3))
    assert Counter(home[0] for home in placed(plan(engine, members("g", 3, topology=ZONE))).values()) == {"b": 3}


def test_it_preempts_only_if_all_of_it_then_fits():
    def victims(unmovable):
        engine = engine_with(*nodes(3), *(pod(f"p{i}", 4, on=f"n{i}", priority=99 * (i < unmovable)) for i in range(3)))
        plan(engine, members("g", 2, count=3, priority=9))
        return [victim.name for reservation in engine.cluster.reservations.values() for victim in reservation.victims]

    assert (len(victims(0)), sorted(victims(1)), victims(2)) == (2, ["p1", "p2"], [])


def test_room_gathers_for_a_large_gang_and_for_one_gang_at_a_time():
    small = replicas(8, "small", cpu=1, on=["n0"] * 4 + ["n1"] * 4)
    engine, large = engine_with(*nodes(2), *small), members("large", 2)
    plan(engine, large, NOW + 10)
    assert not engine.cluster.reservations
    plan(engine, [*large, *members("second", 2)], NOW + 70)
    assert sorted(reservation.pod.name for reservation in engine.cluster.reservations.values()) == [
        "large-0",
        "large-1",
    ]
    for leaver in small:
        assert placed(plan(engine, [*large, pod("newcomer", 1)], NOW + 80)) == {}
        engine.cluster.remove_pod(leaver.uid)
    assert len(placed(plan(engine, large, NOW + 90))) == 2
    assert not engine.cluster.reservations


def test_no_room_gathers_for_a_gang_that_could_never_fit():
    engine = engine_with(*nodes(2), pod("there", 1, on="n0"))
    plan(engine, members("g", 3), NOW + 70)
    assert not engine.cluster.reservations


@pytest.mark.parametrize("order", [1, -1])
def test_a_gang_never_preempts_a_member_that_it_has_just_placed(order):
    pods = [pod("launcher", 3, priority=9, **gang("g", 2)), pod("worker", 3, **gang("g", 2))]
    engine = engine_with(node("a"))
    assert (placed(plan(engine, pods[::order])), dict(engine.cluster.reservations)) == ({}, {})


def test_a_gang_preempts_a_stranger_rather_than_a_lesser_member_of_its_own():
    worker, stranger = pod("worker", 4, on="n0", **gang("g", 2)), pod("stranger", 4, on="n1", priority=5)
    engine = engine_with(*nodes(2), worker, stranger)
    decision = plan(engine, [pod("launcher", 4, priority=9, **gang("g", 2))])["launcher"]
    assert decision.reservation.victims == (stranger,)


def test_a_member_that_is_left_out_keeps_its_reservation():
    first, second = members("g", 1, count=2)
    starting = node("starting", taints=[taint("starting")])
    held = Reservation(name=second.uid, pod=second, node="starting", purpose="scale-up", expires=NOW + 99)
    engine = engine_with(node("a"), starting, held)
    assert placed(plan(engine, [first, second])) == {"g-0": "a"}
    assert list(engine.cluster.reservations.values()) == [held]


def test_the_condition_of_an_incomplete_gang_does_not_change_as_members_arrive():
    decisions = [plan(engine_with(*nodes(6)), members("a", 4, count=count))["a-0"] for count in (1, 2, 3)]
    assert {decision.steady_message for decision in decisions} == {
        "gang default/a needs 4 members, and has fewer that can be placed"
    }


def reserved(engine):
    return {held.pod.name: held.purpose for held in engine.cluster.reservations.values()}


def test_hopeless_gangs_take_turns_at_gathering_and_other_pods_get_in_between():
    engine = engine_with(*map(node, "ab"), pod("on-a", on="a"), pod("on-b", on="b"))
    members = [replace(member, created=NOW) for name in "xyz" for member in replicas(2, name, cpu=4, **gang(name, 2))]
    turns = []
    for now in range(int(NOW), int(NOW) + 4500, 5):
        engine.reservations.lift([held for held in engine.cluster.reservations.values() if held.expires <= now])
        engine.plan(members, now)
        turns.append(next(iter(reserved(engine)), " ")[0])
    phases = [(name, 5 * len(list(steps))) for name, steps in itertools.groupby(turns)]
    assert "".join(name for name, _ in phases).startswith(" x y z x y z")
    assert min(seconds for name, seconds in phases[:-1] if name == " ") >= 60


def test_no_gang_rests_after_a_gathering_that_was_only_on_trial():
    engine, large = engine_with(node("a"), pod("on-a", on="a")), members("large", 1)
    with engine.cluster.what_if():
        expires = plan(engine, large, NOW + 70)["large-0"].reservation.expires
    plan(engine, large, expires + 1)
    assert reserved(engine) == {"large-0": "gang"}


def full_nodes(names):
    return engine_with(*map(node, names), *(pod(f"on-{name}", 4, on=name) for name in names))


def test_spare_members_preempt_nobody_when_a_later_pod_is_placed():
    engine = full_nodes("abcd")
    decisions = plan(engine, [*replicas(4, cpu=4, priority=10, **gang("g", 2)), pod("tiny", None)])
    assert (len(reserved(engine)), len(decisions)) == (2, 5)


@pytest.mark.parametrize(
    "lose", [lambda cluster: cluster.delete(Node, "b"), lambda cluster: cluster.apply(node("b", unschedulable=True))]
)
def test_a_gang_that_has_lost_a_nominated_node_preempts_nobody_else(lose):
    engine, members = full_nodes("ab"), replicas(2, cpu=4, priority=10, **gang("g", 2))
    plan(engine, members)
    lose(engine.cluster)
    plan(engine, members)
    assert "preemption" not in reserved(engine).values()


def test_a_gang_that_loses_a_member_stops_gathering():
    engine, members = full_nodes("ab"), replicas(2, cpu=4, **gang("g", 2))
    plan(engine, members)
    assert reserved(engine)["web-0"] == "gang"
    plan(engine, members[:1])
    assert "web-0" not in reserved(engine)


def test_a_gathering_gang_keeps_nobody_out_until_its_nodes_begin_to_free_up():
    engine, large = engine_with(*map(node, "ab"), *replicas(2, "old", on="ab")), members("large", 2)
    plan(engine, large, NOW + 70)
    assert list(placed(plan(engine, [*large, pod("early")], NOW + 80))) == ["early"]
    assert list(reserved(engine).values()) == ["gang", "gang"]
    engine.cluster.remove_pod("default/old-1")
    assert placed(plan(engine, [*large, pod("late")], NOW + 90)) == {}


def test_a_gang_does_not_wait_for_daemon_sets_to_end():
    engine = engine_with(*map(node, "ab"), *replicas(2, "agent", on="ab", owner="DaemonSet/agent"))
    plan(engine, members("large", 2), NOW + 70)
    assert not reserved(engine)
