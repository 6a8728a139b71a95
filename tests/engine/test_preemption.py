import random

import pytest
from msgspec.structs import replace

from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.plugin import Cycle
from berth.engine.framework.timeslice import Timeslice
from berth.engine.placement.preemption import find_preemption
from berth.model.decision import Placed, Preemption, Unschedulable
from berth.model.queues import FairQueue
from berth.model.reservation import Reservation
from tests.support.asking import NOW, engine_with, placed, plan
from tests.support.objects import apart, budget_json, node, parse, pod, replicas, taint


def victims(decision):
    return decision.reservation.node, sorted(victim.name for victim in decision.reservation.victims)


def reserved(for_pod, on, purpose="scale-up"):
    return Reservation(name=for_pod.uid, pod=for_pod, node=on, purpose=purpose, expires=NOW + 60)


def test_as_few_and_as_unimportant_victims_as_will_do():
    low = [pod("a1", 2, on="a", priority=1), pod("a5", 2, on="a", priority=5), pod("b3", 4, on="b", priority=3)]
    assert victims(plan(engine_with(node("a"), node("b"), *low), [pod("p", 2, priority=9)])["p"]) == ("a", ["a1"])


def test_a_budget_is_broken_only_if_it_must_be():
    guarded = pod("guarded", 4, labels={"app": "db"}, on="a")
    engine = engine_with(
        node("a"), node("b"), guarded, pod("other", 4, on="b", priority=5), parse(budget_json("db", 0))
    )
    decisions = plan(engine, [pod("first", 4, priority=9), pod("second", 4, priority=9)])
    assert [victims(decision) for decision in decisions.values()] == [("b", ["other"]), ("a", ["guarded"])]


def test_a_polite_pod_preempts_no_one():
    decision = plan(engine_with(node("a"), pod("low", 4, on="a")), [pod("p", 1, priority=9, preemptionPolicy="Never")])[
        "p"
    ]
    assert decision.reservation is None
    assert decision.message.endswith("preemption: not eligible due to preemptionPolicy=Never.")


def test_a_pod_is_evicted_for_its_rule_as_well_as_for_its_room():
    engine = engine_with(node("a"), pod("repeller", on="a", affinity=apart("web")), pod("bystander", on="a"))
    assert victims(plan(engine, replicas(1, priority=9))["web-0"]) == ("a", ["repeller"])


def test_the_room_is_held_until_the_victim_has_gone():
    engine, high = engine_with(node("a"), low := pod("low", 3, on="a")), pod("high", 4, priority=9)
    plan(engine, [high])
    decisions = plan(engine, [high, pod("sneak", 1)])
    assert placed(decisions) == {}
    assert "terminating pod on the nominated node" in decisions["high"].message
    engine.cluster.remove_pod(low.uid)
    assert placed(plan(engine, [pod("sneak", 1)])) == {}
    assert (plan(engine, [high])["high"].ends, engine.cluster.reservations) == ((high.uid,), {})


def test_a_nomination_is_held_again_after_the_store_was_lost():
    leaving = replace(pod("low", 3, on="a"), terminating=True, preempted=True)
    engine = engine_with(node("a"), node("b"), leaving, pod("innocent", 3, on="b", priority=-1))
    assert victims(plan(engine, [replace(pod("high", 4, priority=9), nominated_node="a")])["high"]) == ("a", ["low"])


def test_a_higher_priority_takes_only_the_reservations_that_it_needs_before_it_preempts():
    waiting = replicas(3, cpu=1)
    engine = engine_with(node("a"), pod("running", 1, on="a"), *(reserved(entry, "a") for entry in waiting))
    decisions = plan(engine, [pod("peer", 1), pod("high", 1, priority=9)])
    assert isinstance(decisions["high"], Placed)
    assert (len(decisions["high"].ends), len(engine.cluster.reservations)) == (1, 2)
    assert isinstance(decisions["peer"], Unschedulable)


def test_a_pod_goes_to_its_reservation_though_another_node_scores_better():
    waiting = pod("p", 1)
    assert placed(plan(engine_with(node("roomy", 64), node("tight", 1), reserved(waiting, "tight")), [waiting])) == {
        "p": "tight"
    }


def test_any_pod_of_the_owner_may_use_a_rebalancers_reservation():
    old, new = replicas(2, cpu=4)
    engine = engine_with(node("a"), replace(reserved(old, "a", "rebalance"), name="for its replacement"))
    assert placed(plan(engine, [pod("stranger", 4), new])) == {"web-1": "a"}


@pytest.mark.parametrize("seed", range(30))
def test_the_vectorised_dry_run_agrees_with_the_one_through_the_filters(seed):
    rng = random.Random(seed)
    residents = [
        replace(
            pod(
                f"p{i}",
                rng.choice(["500m", 1]),
                rng.choice(["1Gi", "4Gi"]),
                labels={"app": rng.choice("xyz")},
                on=f"n{i % 6}",
            ),
            priority=rng.randint(-1, 3),
            started=float(rng.randint(1, 10**6)),
        )
        for i in range(26)
    ]
    engine = engine_with(*(node(f"n{i}") for i in range(6)), *residents, parse(budget_json("x", rng.randint(0, 2))))
    slow = replace(engine.profiles.first, only_own_filters=False)
    for priority in (1, 4, 4):
        new = pod("new", rng.choice([2, 3]), rng.choice(["1Gi", "9Gi"]), priority=priority)
        if not engine.evaluate(new, NOW).feasible.any():
            room = find_preemption(engine.evaluate(new, NOW))
            assert room == find_preemption(Evaluation(Cycle(new, engine.cluster, NOW), slow))
            if isinstance(room, Preemption):
                engine.cluster.remove_pod(room.victims[0].uid)


def victims_named(engine):
    return sorted(victim.name for held in engine.cluster.reservations.values() for victim in held.victims)


def test_a_pod_preempts_elsewhere_when_its_nominated_node_becomes_unreachable():
    engine = engine_with(node("a"), node("b"), pod("low", 4, on="a"), pod("higher", 4, on="b", priority=1))
    urgent = pod("urgent", 4, priority=10)
    plan(engine, [urgent])
    engine.cluster.apply(node("a", taints=[taint("node.kubernetes.io/unreachable")]))
    plan(engine, [urgent])
    assert victims_named(engine) == ["higher"]


def test_preemptors_share_their_queues_quota():
    running = [pod(f"on-{name}", 4, on=name, namespace="other") for name in "abc"]
    queue = FairQueue(name="q", quota={"cpu": 4000}, namespaces=("default",))
    engine, urgent = engine_with(*map(node, "abc"), *running, queue), replicas(3, cpu=4, priority=10)
    plan(engine, urgent)
    assert victims_named(engine) == ["on-a"]
    engine.cluster.apply(replace(queue, quota={"cpu": 1000}))
    plan(engine, urgent)
    assert victims_named(engine) == []


@pytest.mark.parametrize(
    ("change", "victims"),
    [
        (lambda cluster: cluster.apply(parse(budget_json("db", 0))), ["batch"]),
        (lambda cluster: cluster.remove_pod("default/peer"), ["db-0"]),
    ],
)
def test_victims_are_chosen_again_after_a_conflict_that_bears_on_them(change, victims):
    on_a = [*replicas(2, "db", on="aa", cpu=1), *(pod(name, 1, on="a", priority=99) for name in ("peer", "stays"))]
    engine = engine_with(*map(node, "ab"), *on_a, pod("batch", 4, on="b", priority=1), parse(budget_json("db", 2)))
    urgent, notes = pod("urgent", 2, priority=9), {}
    with engine.cluster.what_if():
        plan(engine, [urgent], timeslice=Timeslice(lambda: 0.0, 1, notes, "before"))
        assert victims_named(engine) == ["db-0", "db-1"]
    change(engine.cluster)
    plan(engine, [urgent], timeslice=Timeslice(lambda: 0.0, 1, notes, "after"))
    assert victims_named(engine) == victims
