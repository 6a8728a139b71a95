"""A gang as a victim goes whole, or shrinks to its minimum."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from berth.binder.preemptions import removable_victims
from berth.engine.placement.victim_gangs import with_their_gangs
from berth.model.decision import Placed
from berth.model.gang_mark import GangMark
from berth.model.reservation import Reservation
from berth.store.replica import Replica
from tests.support.asking import engine_with, placed, plan
from tests.support.binding import marked
from tests.support.objects import budget_json, gang, near, node, parse, pod, replicas, resource, zones

URGENT = pod("urgent", 4, priority=9)


def running(name, size, on, cpu=4, **fields):
    return replicas(len(on), name, cpu=cpu, on=on, **gang(name, size), **fields)


def victims(objects, preemptor=URGENT):
    """Their names. A simulation and a live nomination must agree."""
    simulated = plan(engine_with(*objects), [preemptor], victims_leave=True)[preemptor.name]
    nomination = plan(engine_with(*objects), [preemptor])[preemptor.name].reservation
    names = sorted(victim.name for victim in simulated.victims) if isinstance(simulated, Placed) else []
    assert names == sorted(victim.name for victim in (nomination.victims if nomination else ()))
    return names


def condemned(engine):
    return sorted({victim.name for held in engine.cluster.reservations.values() for victim in held.victims})


def test_a_gang_at_its_minimum_goes_whole():
    assert victims([*map(node, "abc"), *running("g", 3, "abc")]) == ["g-0", "g-1", "g-2"]


def test_a_gang_above_its_minimum_only_shrinks():
    assert victims([*map(node, "abc"), *running("g", 2, "abc")]) == ["g-0"]


def test_a_gang_that_would_have_to_shrink_too_far_goes_whole():
    assert len(victims([*map(node, "ab"), *running("g", 3, "aabb", cpu=2)])) == 4


def test_of_many_nodes_the_one_with_the_smallest_loss_is_chosen():
    names = [f"n{index:02}" for index in range(60)]
    gangs = [*running("large", 55, names[:55]), *running("small", 2, names[55:57])]
    crowded = [pod(f"{name}-{index}", 1, on=name) for name in names[57:] for index in range(4)]
    assert victims([*map(node, names), *gangs, *crowded]) == ["small-0", "small-1"]


def test_on_one_node_a_single_pod_goes_before_a_younger_member():
    old = replace(pod("old", 2, on="a"), started=1.0)
    objects = [node("a"), node("b", 2), old, *running("g", 2, "ab", cpu=2)]
    assert victims(objects, pod("urgent", 2, priority=9)) == ["old"]


def test_a_pod_of_higher_priority_is_dearer_than_a_whole_gang():
    assert victims([*map(node, "abc"), *running("g", 2, "ab"), pod("lone", 4, on="c", priority=1)]) == ["g-0", "g-1"]


def test_a_gang_with_a_member_that_outranks_the_preemptor_stays():
    leader, worker = running("g", 2, "ab")
    assert victims([*map(node, "ab"), replace(leader, priority=9), worker]) == []


def test_a_budget_counts_the_members_on_other_nodes():
    objects = [*map(node, "abcde"), *running("g", 2, "ab"), *running("h", 3, "cde")]
    assert victims([*objects, parse(budget_json("g", 2))]) == ["g-0", "g-1"]
    assert victims([*objects, parse(budget_json("g", 1))]) == ["h-0", "h-1", "h-2"]


def test_a_gang_is_kept_alive_by_whichever_members_fit():
    large, small, elsewhere = running("g", 2, "aab", cpu=1)
    large = replace(large, demand=pod("", 3).demand)
    objects = [node("a"), node("b", 1), large, small, elsewhere]
    assert victims(objects, pod("urgent", 3, priority=9)) == ["g-0"]


def test_a_succeeded_member_lets_a_gang_shrink():
    done, *rest = running("g", 2, "aab")
    assert victims([*map(node, "ab"), replace(done, phase="Succeeded"), *rest]) == ["g-1"]


def test_nobody_goes_if_the_preemptor_needs_a_member_that_would_go_too():
    leader, worker = running("g", 2, ["z0", "z1"])
    leader = replace(leader, labels={"app": "leader"})
    follower = pod("urgent", 4, priority=9, affinity=near("leader", "topology.kubernetes.io/zone"))
    assert victims([*zones("z", nodes_each=2), leader, worker], follower) == []


@pytest.mark.parametrize(
    ("spec", "lost"),
    [
        ({"schedulingPolicy": {"basic": {}}}, 1),
        ({"schedulingPolicy": {"gang": {"minCount": 2}}}, 1),
        ({"schedulingPolicy": {"gang": {"minCount": 2}}, "disruptionMode": {"all": {}}}, 3),
    ],
)
def test_a_pod_group_may_ask_to_be_disrupted_together(spec, lost):
    group = parse(resource("scheduling.k8s.io/v1beta1", "PodGroup", "g", "default", spec=spec))
    members = replicas(3, cpu=4, on="abc", schedulingGroup={"podGroupName": "g"})
    assert len(victims([*map(node, "abc"), group, *members])) == lost


def test_two_preemptors_cannot_both_take_the_one_spare_member():
    engine = engine_with(*map(node, "abc"), *running("g", 2, "abc"))
    plan(engine, replicas(2, cpu=4, priority=9))
    assert condemned(engine) == ["g-0", "g-1", "g-2"]


def test_the_next_preemptor_takes_what_a_condemned_gang_will_free():
    engine = engine_with(*map(node, "abc"), pod("lone", 4, on="a", priority=1), *running("g", 2, "bc"))
    plan(engine, [URGENT])
    engine.cluster.apply(pod("lone", 4, on="a"))
    assert plan(engine, [pod("second", 4, priority=9)])["second"].reservation.node == "c"
    assert condemned(engine) == ["g-0", "g-1"]


def test_a_replacement_does_not_join_members_that_are_condemned():
    first, *rest = running("g", 2, "ab", cpu=3)
    engine = engine_with(*map(node, "ab"), first, *rest)
    plan(engine, [URGENT])
    engine.cluster.apply(node("small", 3))
    assert placed(plan(engine, [replace(first.replacement(), uid="new")])) == {}


def test_a_replacement_does_not_join_members_whose_marks_doom_them():
    first, second = running("g", 2, "ab")
    engine = engine_with(*map(node, "ab"), first, second)
    engine.cluster.apply(replace(second, annotations=marked(second, GangMark(second.uid, first.uid, "urgent"))))
    engine.cluster.remove_pod(first.uid)
    replacement = replace(first.replacement(), uid="new")
    assert placed(plan(engine, [replacement])) == {}
    engine.cluster.apply(second)
    assert placed(plan(engine, [replacement])) == {"g-0": "a"}


@pytest.mark.parametrize(("preemptors", "whole_gangs"), [(2, ()), (4, (("default", "g"),))])
def test_nominations_say_that_a_gang_goes_whole_even_if_none_names_enough_of_it(preemptors, whole_gangs):
    engine = engine_with(*map(node, "abcd"), *running("g", 2, "abcd"))
    plan(engine, replicas(preemptors, cpu=4, priority=9, **gang("new", preemptors)))
    assert {held.whole_gangs for held in engine.cluster.reservations.values() if held.victims} == {whole_gangs}


@pytest.mark.parametrize("membership", [{}, gang("new", 1)])
def test_a_nomination_lasts_until_the_whole_gang_is_being_deleted(membership):
    first, second = running("g", 2, "ab")
    engine, urgent = engine_with(*map(node, "ab"), first, second), pod("urgent", 4, priority=9, **membership)
    plan(engine, [urgent])
    engine.cluster.remove_pod(first.uid)
    assert "the rest of the gang default/g" in plan(engine, [urgent])["urgent"].message
    assert "g-1" in condemned(engine)
    engine.cluster.apply(replace(second, terminating=True))
    assert placed(plan(engine, [urgent])) == {"urgent": "a"}


def test_a_binder_deletes_a_member_on_another_node_only_while_it_is_there():
    first, second = running("g", 2, "ab")
    nomination = plan(engine_with(*map(node, "ab"), first, second), [URGENT])["urgent"].reservation
    replica = Replica()
    replica.of(Reservation)[URGENT.uid] = nomination
    replica.pods |= {known.uid: known for known in (first, second, replace(URGENT, nominated_node="a"))}
    assert list(removable_victims(replica, URGENT.uid)) == [first.uid, second.uid]
    replica.pods[second.uid] = replace(second, node_name="")
    assert list(removable_victims(replica, URGENT.uid)) == [first.uid]


@pytest.mark.parametrize("victims_leave", [False, True])
def test_no_preemption_leaves_a_gang_below_its_minimum(victims_leave):
    outcomes = Counter()
    for seed in range(60):
        rng = random.Random(seed)
        places = rng.sample(list("abcd" * 4), 16)
        sizes, residents = {name: rng.randint(2, 4) for name in "ghi"}, []
        for name, size in sizes.items():
            on = [places.pop() for _ in range(size + rng.randint(0, 1))]
            residents += running(name, size, on, cpu=1, priority=rng.randrange(3))
        residents += replicas(len(places), cpu=1, on=places, priority=rng.randrange(3))
        engine = engine_with(*map(node, "abcd"), *residents)
        membership = rng.choice([{}, gang("new", 2)])
        preemptors = [pod(f"new-{index}", rng.randint(1, 3), priority=2, **membership) for index in range(2)]
        decisions = plan(engine, preemptors, victims_leave=victims_leave).values()
        lost = {victim.name for decision in decisions for victim in getattr(decision, "victims", ())}
        lost |= set(condemned(engine))
        assert all(resident.priority < 2 for resident in residents if resident.name in lost)
        for name, size in sizes.items():
            members = {resident.name for resident in residents if resident.name.startswith(name)}
            assert not 0 < len(members - lost) < size, seed
            outcomes["whole" if members <= lost else "shrunk" if members & lost else "spared"] += 1
    assert min(outcomes["whole"], outcomes["shrunk"], outcomes["spared"]) > 5


def lost_to_a_gang(objects, size, topology=None):
    members = replicas(size, "urgent", cpu=4, priority=9, **gang("urgent", size, topology))
    decisions = plan(engine_with(*objects), members).values()
    return sorted(victim.name for decision in decisions for victim in decision.reservation.victims)


@pytest.mark.parametrize(
    "dearer",
    [
        running("large", 3, ["a0", "a1", "elsewhere"]),
        replicas(2, "important", cpu=4, on=["a0", "a1"], priority=5),
        [*replicas(2, "guarded", cpu=4, on=["a0", "a1"], priority=-1), parse(budget_json("guarded", 1))],
    ],
)
def test_a_gang_preempts_in_the_domain_where_it_does_least_harm(dearer):
    objects = [*zones("a", "b", nodes_each=2), node("elsewhere"), *dearer, *replicas(2, cpu=4, on=["b0", "b1"])]
    assert lost_to_a_gang(objects, 2, "topology.kubernetes.io/zone") == ["web-0", "web-1"]


def test_a_gang_does_not_preempt_two_gangs_where_one_would_do():
    objects = [*map(node, "abcde"), *running("pair", 2, "ad"), *running("trio", 3, "bce")]
    assert lost_to_a_gang(objects, 3) == ["trio-0", "trio-1", "trio-2"]


def test_a_victims_replacement_cannot_take_the_nomination_of_the_gangs_least_important_member():
    engine = engine_with(*map(node, "ab"), pod("victim", 4, on="a", priority=10))
    members = [pod(name, 4, priority=priority, **gang("g", 2)) for name, priority in (("leader", 100), ("worker", 0))]
    plan(engine, members)
    assert sorted(held.node for held in engine.cluster.reservations.values()) == ["a", "b"]
    engine.cluster.remove_pod("default/victim")
    assert not placed(plan(engine, [pod("replacement", 4, priority=10)]))
    assert len(placed(plan(engine, members))) == 2


def test_a_member_counts_again_once_a_nomination_ends_that_had_stopped_waiting_for_it():
    first, *_ = members = running("g", 2, "abc")
    engine = engine_with(*map(node, "abc"), *members)
    engine.cluster.apply(replace(Reservation.of("preemption", URGENT, "d", 0), victim_nodes={first.uid: "d"}))
    assert len(with_their_gangs(members[1:2], engine.cluster)) == 3
    engine.cluster.delete(Reservation, URGENT.uid)
    assert len(with_their_gangs(members[1:2], engine.cluster)) == 1
