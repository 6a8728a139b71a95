"""A queue below its guarantee takes back what others have borrowed."""

from collections import Counter

import pytest
from msgspec.structs import replace

from berth.binder.preemptions import removable_victims
from berth.engine.placement.turnover import Turnover
from berth.model.decision import ClusterEvent, Placed
from berth.model.pod import SYSTEM_CRITICAL
from berth.model.reservation import Reservation
from berth.model.resource_claims import QUOTA_SUFFIX
from berth.store.replica import Replica
from tests.support.asking import NOW, placed, plan
from tests.support.device_objects import exactly, from_template, template_json
from tests.support.objects import GPU, budget_json, gang, parse, pod_json, resource
from tests.support.queues import hosts, in_gang, jobs, load, queue_json

HALVES = [*hosts("a"), queue_json("x", 4), queue_json("y", 4)]


def by_app(pods):
    return dict(Counter(pod.labels["app"] for pod in pods))


def outcome(*written, now=NOW):
    """How many pods of each app are placed, and how many preempted. Live, the nominations must come to the same."""
    engine, pending = load(*written)
    simulated = [one for one in plan(engine, pending, now, victims_leave=True).values() if isinstance(one, Placed)]
    result = by_app(one.pod for one in simulated), by_app(victim for one in simulated for victim in one.victims)

    engine, pending = load(*written)
    at_once = [one.pod for one in plan(engine, pending, now).values() if isinstance(one, Placed)]
    nominations = [held for held in engine.cluster.reservations.values() if held.purpose == "preemption"]
    victims = {victim.uid: victim for held in nominations for victim in held.victims}
    assert result == (by_app([*at_once, *(held.pod for held in nominations)]), by_app(victims.values()))
    return result


def test_a_guarantee_is_taken_back_and_no_more():
    assert outcome(*HALVES, *jobs("x", 8, on="a" * 8), *jobs("y", 6)) == ({"y": 4}, {"x": 4})


def test_priority_does_not_keep_what_was_borrowed():
    assert outcome(*HALVES, *jobs("x", 8, on="a" * 8, priority=9), *jobs("y", 2)) == ({"y": 2}, {"x": 2})


def test_priority_takes_what_is_borrowed_and_not_what_is_guaranteed():
    objects = *hosts("a"), queue_json("x", 5), queue_json("y"), *jobs("x", 8, on="a" * 8)
    assert outcome(*objects, *jobs("y", 8, priority=9)) == ({"y": 3}, {"x": 3})


def test_within_a_queue_priority_decides_as_ever():
    running = *jobs("x", 4, on="aaaa"), *jobs("y", 4, on="aaaa")
    assert outcome(*HALVES, *running, *jobs("y", 1, app="urgent", priority=9)) == ({"urgent": 1}, {"y": 1})


def test_a_borrower_goes_before_a_pod_of_the_same_queue():
    running = *jobs("x", 6, on="a" * 6, priority=20), *jobs("y", 2, on="aa")
    assert outcome(*HALVES, *running, *jobs("y", 1, app="urgent", priority=9)) == ({"urgent": 1}, {"x": 1})


def test_the_least_important_borrower_goes_on_whichever_node():
    queues = queue_json("x"), queue_json("y", 8), queue_json("z", 0)
    running = *jobs("x", 1, 8, on="a", priority=5), *jobs("z", 1, 8, on="b", priority=3)
    assert outcome(*hosts("ab"), *queues, *running, *jobs("y", 1)) == ({"y": 1}, {"z": 1})


def test_a_pod_is_not_split_to_reach_the_guarantee():
    assert outcome(*HALVES, *jobs("x", 1, 8, on="a"), *jobs("y", 1)) == ({}, {})


def test_victims_come_from_several_queues_if_none_can_spare_enough():
    queues = queue_json("x", 3), queue_json("y", 4), queue_json("z", 1)
    running = *jobs("x", 4, on="aaaa"), *jobs("z", 4, on="aaaa", priority=5)
    assert outcome(*hosts("a"), *queues, *running, *jobs("y", 1, 4)) == ({"y": 1}, {"x": 1, "z": 3})


def test_a_large_victim_is_found_where_a_small_one_would_use_up_what_can_be_spared():
    queues = queue_json("x", 2), queue_json("y", 5), queue_json("z", 1)
    of_x = *jobs("x", 2, on="aa", app="small"), *jobs("x", 1, 3, on="a", app="large", priority=1)
    running = *of_x, *jobs("z", 3, on="aaa", priority=5)
    assert outcome(*hosts("a"), *queues, *running, *jobs("y", 1, 5)) == ({"y": 1}, {"large": 1, "z": 2})


def test_a_budget_steers_the_choice():
    running = *jobs("x", 4, on="aaaa", app="guarded"), *jobs("x", 4, on="aaaa", priority=5)
    assert outcome(*HALVES, budget_json("guarded", 0), *running, *jobs("y", 2)) == ({"y": 2}, {"x": 2})


def test_a_queue_that_borrows_gpus_is_not_shielded_by_its_idle_cpus():
    queues = [queue_json(name, guaranteed={GPU: 4, "cpu": 32}) for name in "xy"]
    assert outcome(*hosts("a"), *queues, *jobs("x", 8, on="a" * 8), *jobs("y", 8)) == ({"y": 4}, {"x": 4})


def test_a_guarantee_of_gpus_takes_no_pod_that_has_none():
    assert outcome(*HALVES, *jobs("x", 1, 0, on="a", cpu=64), *jobs("y", 1)) == ({}, {})


@pytest.mark.parametrize("fields", [{"priority": SYSTEM_CRITICAL}, {"owner": "DaemonSet/agent"}])
def test_critical_pods_and_daemons_are_not_reclaimed(fields):
    assert outcome(*HALVES, *jobs("x", 8, on="a" * 8, **fields), *jobs("y", 1)) == ({}, {})


def test_a_critical_pod_heeds_no_guarantee():
    running = *jobs("x", 4, on="aaaa"), *jobs("y", 4, on="aaaa", priority=1)
    assert outcome(*HALVES, *running, *jobs("default", 1, priority=SYSTEM_CRITICAL)) == ({"default": 1}, {"x": 1})


def test_a_pod_that_never_preempts_does_not_reclaim():
    assert outcome(*HALVES, *jobs("x", 8, on="a" * 8), *jobs("y", 1, preemptionPolicy="Never")) == ({}, {})


def test_a_volcano_queue_that_is_not_reclaimable_keeps_what_it_has():
    kept = resource("scheduling.volcano.sh/v1beta1", "Queue", "x", spec={"reclaimable": False})
    assert outcome(*hosts("a"), kept, queue_json("y", 4), *jobs("x", 8, on="a" * 8), *jobs("y", 1)) == ({}, {})


def test_one_queues_refusal_is_not_taken_for_anothers():
    queues = queue_json("x", 4), queue_json("y", 4), queue_json("z")
    engine, pending = load(*hosts("a"), *queues, *jobs("x", 8, on="a" * 8), *jobs("z", 1), *jobs("y", 1))
    placer = engine.placer(NOW)
    assert [bool(placer.place(pod).reservation) for pod in pending] == [False, True]


# ---- the tree ----

RESEARCH = queue_json("vision", 4, parent="research"), queue_json("speech", 4, parent="research")


def test_a_team_takes_from_its_own_department_first():
    queues = queue_json("research", 8), *RESEARCH, queue_json("ads")
    running = *jobs("vision", 8, on="a" * 8, priority=5), *jobs("ads", 8, on="b" * 8)
    assert outcome(*hosts("ab"), *queues, *running, *jobs("speech", 6)) == ({"speech": 4}, {"vision": 4})


def test_a_team_takes_from_another_department_if_its_own_can_spare_nothing():
    queues = queue_json("research", 8), *RESEARCH, queue_json("ads")
    running = *jobs("vision", 1, 8, on="a"), *jobs("ads", 8, on="b" * 8)
    assert outcome(*hosts("ab"), *queues, *running, *jobs("speech", 6)) == ({"speech": 4}, {"ads": 4})


def test_a_team_takes_back_what_its_department_is_owed():
    queues = queue_json("research", 8), *RESEARCH, queue_json("ads")
    running = jobs("ads", 16, on="ab" * 8)
    assert outcome(*hosts("ab"), *queues, *running, *jobs("vision", 12)) == ({"vision": 8}, {"ads": 8})


def test_what_a_team_borrows_of_its_department_is_safe_from_others():
    queues = queue_json("research", 8), *RESEARCH, queue_json("ads", 4)
    assert outcome(*hosts("a"), *queues, *jobs("vision", 8, on="a" * 8), *jobs("ads", 1, priority=9)) == ({}, {})


AT_QUOTA = *hosts("abc"), queue_json("research", 8, quota={GPU: 8}), *RESEARCH


def test_a_parents_quota_is_taken_back_although_nodes_are_free():
    assert outcome(*AT_QUOTA, *jobs("vision", 8, on="ab" * 4), *jobs("speech", 6)) == ({"speech": 4}, {"vision": 4})


def test_a_victim_on_the_node_also_counts_for_the_quota():
    objects = *hosts("a"), *AT_QUOTA[3:], *jobs("vision", 8, on="a" * 8)
    assert outcome(*objects, *jobs("speech", 2, 2)) == ({"speech": 2}, {"vision": 4})


def test_no_more_go_for_a_quota_than_it_takes():
    running = *jobs("vision", 1, on="a", app="small"), *jobs("vision", 1, 3, on="a", priority=1)
    objects = *AT_QUOTA, *running, *jobs("vision", 1, 4, on="b", app="main", priority=9)
    assert outcome(*objects, *jobs("speech", 1, 3)) == ({"speech": 1}, {"vision": 1})


def test_no_quota_is_taken_back_for_a_pod_that_fits_no_node():
    engine, pending = load(*AT_QUOTA, *jobs("vision", 8, on="a" * 8), *jobs("speech", 1, cpu=100))
    assert plan(engine, pending)["speech-0"].reason == "OverQuota"
    assert not engine.cluster.reservations


def test_a_victim_for_quota_is_deleted_on_its_own_node_and_its_replacement_waits():
    engine, (claimant,) = load(*AT_QUOTA, *jobs("vision", 8, on="a" * 8), *jobs("speech", 1))
    nomination = plan(engine, [claimant])["speech-0"].reservation
    (victim,) = nomination.victims
    assert nomination.node != victim.node_name
    replica = Replica()
    replica.pods |= {victim.uid: victim, claimant.uid: replace(claimant, nominated_node=nomination.node)}
    replica.of(Reservation)[claimant.uid] = nomination
    assert list(removable_victims(replica, claimant.uid)) == [victim.uid]

    engine.cluster.apply(replace(victim, terminating=True))
    assert [pod.uid for pod in plan(engine, [claimant])["speech-0"].reservation.victims] == [victim.uid]
    engine.cluster.remove_pod(victim.uid)
    assert "promised to pods that have preempted" in plan(engine, [victim.replacement()])[victim.name].message
    assert list(placed(plan(engine, [claimant]))) == ["speech-0"]


# ---- gangs ----


def test_a_gang_takes_back_all_that_it_needs_at_once():
    objects = *hosts("abc"), queue_json("x", 8), queue_json("y", 16), *jobs("x", 24, on="abc" * 8, priority=9)
    assert outcome(*objects, *jobs("y", 2, 8, **in_gang("g", 2))) == ({"g": 2}, {"x": 16})


@pytest.mark.parametrize(("of_x", "of_y"), [(16, 16), (0, 8)])
def test_nothing_is_taken_back_for_half_a_gang(of_x, of_y):
    objects = *hosts("abc"), queue_json("x", of_x), queue_json("y", of_y), *jobs("x", 3, 8, on="abc")
    assert outcome(*objects, *jobs("y", 2, 8, **in_gang("g", 2))) == ({}, {})


@pytest.mark.parametrize(("guaranteed", "lost"), [(0, {"g": 2}), (8, {})])
def test_a_gang_is_reclaimed_whole_if_its_queue_can_spare_all_of_it(guaranteed, lost):
    objects = *hosts("ab"), queue_json("x", guaranteed), queue_json("y", 8)
    assert outcome(*objects, *jobs("x", 2, 8, on="ab", **in_gang("g", 2)), *jobs("y", 1))[1] == lost


def test_a_gang_that_is_larger_than_its_guarantee_takes_nothing_back():
    objects = *hosts("a"), queue_json("x"), queue_json("y", 4), *jobs("x", 1, 8, on="a")
    assert outcome(*objects, *jobs("y", 2, 4, **in_gang("g", 2))) == ({}, {})


def test_a_gang_takes_back_its_parents_quota():
    objects = *AT_QUOTA, *jobs("vision", 8, on="a" * 8)
    assert outcome(*objects, *jobs("speech", 2, 2, **in_gang("g", 2))) == ({"g": 2}, {"vision": 4})


def test_a_gang_that_cannot_take_back_enough_quota_waits_for_it():
    engine, pending = load(*AT_QUOTA, *jobs("vision", 8, on="a" * 8), *jobs("speech", 3, 2, **in_gang("g", 3)))
    assert {decision.reason for decision in plan(engine, pending).values()} == {"OverQuota"}
    assert not engine.cluster.reservations


@pytest.mark.parametrize(("running", "in_use"), [(0, "none"), (1, "1")])
def test_a_gang_over_quota_is_told_what_all_of_it_needs(running, in_use):
    objects = *hosts("a"), queue_json("x", quota={GPU: 2}), *jobs("x", running, on="aa")
    engine, pending = load(*objects, *jobs("x", 3, **in_gang("g", 3)))
    assert {decision.message for decision in plan(engine, pending).values()} == {
        f'Queue "x" has a quota of 2 {GPU}: {in_use} is in use, and the gang default/g needs 3 {GPU} for 3 member(s)'
    }


def test_a_whole_gang_is_reclaimed_where_a_cheaper_victim_would_leave_too_little():
    running = *jobs("x", 3, 8, on="abc", **in_gang("large", 3)), *jobs("x", 1, 8, on="d")
    objects = *hosts("abcd"), queue_json("x", 8), queue_json("y", 16), *running
    assert outcome(*objects, *jobs("y", 2, 8, **in_gang("g", 2))) == ({"g": 2}, {"large": 3})


def test_a_gang_that_only_its_department_covers_takes_nothing_from_a_sibling():
    objects = *hosts("a"), queue_json("research", 16), queue_json("vision", parent="research"), RESEARCH[1]
    assert outcome(*objects, *jobs("vision", 1, 8, on="a"), *jobs("speech", 2, 4, **in_gang("g", 2))) == ({}, {})


# ---- while victims are leaving ----


def test_a_victims_replacement_cannot_take_the_nomination_by_priority():
    engine, (claimant,) = load(*HALVES, *jobs("x", 8, on="a" * 8, priority=9), *jobs("y", 1))
    (victim,) = plan(engine, [claimant])["y-0"].reservation.victims
    engine.cluster.remove_pod(victim.uid)
    assert placed(plan(engine, [victim.replacement()])) == {}
    assert placed(plan(engine, [claimant])) == {"y-0": "a"}


def test_a_borrowers_reservation_is_taken_before_any_pod():
    engine, (borrower, claimant) = load(*HALVES, *jobs("x", 8, on="a" * 7, priority=9), *jobs("y", 1))
    engine.reservations.add(Reservation.of("gang", borrower, "a", NOW))
    assert plan(engine, [claimant])["y-0"].ends == (borrower.uid,)


def test_pods_that_are_terminating_are_waited_for_and_nobody_else_goes():
    running = [parse(written) for written in jobs("x", 8, on="a" * 8)]
    engine, pending = load(
        *HALVES, *(replace(pod, terminating=True) for pod in running[:3]), *running[3:], *jobs("y", 6)
    )
    plan(engine, pending)
    victims = {victim.uid: victim for held in engine.cluster.reservations.values() for victim in held.victims}
    assert (len(engine.cluster.reservations), sum(not victim.terminating for victim in victims.values())) == (4, 1)


# ---- the minimum run time ----


def young_borrowers(**changes):
    queues = queue_json("all", minRuntime="5m"), queue_json("x", 4, parent="all"), queue_json("y", 4)
    return *hosts("a"), *queues, *(replace(parse(pod), **changes) for pod in jobs("x", 8, on="a" * 8))


@pytest.mark.parametrize(("age", "lost"), [(299, {}), (300, {"x": 1})])
@pytest.mark.parametrize("preemptor", [jobs("y", 1), jobs("default", 1, priority=9)])
def test_other_queues_leave_a_pod_alone_for_the_minimum_run_time(age, lost, preemptor):
    assert outcome(*young_borrowers(started=NOW - age), *preemptor)[1] == lost


def test_a_pod_that_has_yet_to_start_has_all_its_time_before_it():
    engine, pending = load(*young_borrowers(phase="Pending", created=NOW - 9000), *jobs("y", 1))
    refusal = plan(engine, pending)["y-0"]
    assert not refusal.reservation
    assert refusal.wake & ClusterEvent.TIME


def test_the_minimum_run_time_does_not_hold_within_a_queue():
    assert outcome(*young_borrowers(started=NOW), *jobs("x", 1, app="urgent", priority=9))[1] == {"x": 1}


def test_a_queue_that_borrows_only_memory_keeps_its_cpus_while_memory_is_plentiful():
    queues = [queue_json(name, guaranteed={"cpu": cpus, "memory": "4Gi"}) for name, cpus in (("x", 32), ("y", 16))]
    borrows_memory = jobs("x", 2, 0, cpu=16, memory="8Gi", on="aa")
    borrows_cpus = jobs("z", 2, 0, cpu=16, on="aa", priority=5)
    cluster = *hosts("a"), *queues, queue_json("z"), *borrows_memory
    claimant = jobs("y", 1, 0, cpu=16)
    assert outcome(*cluster, *borrows_cpus, *claimant) == ({"y": 1}, {"z": 1})


def test_memory_is_taken_back_from_a_queue_that_borrows_no_cpus():
    queues = [queue_json(name, guaranteed={"cpu": 32, "memory": "256Gi"}) for name in "xy"]
    borrows_memory = jobs("x", 2, 0, memory="256Gi", on="aa")
    assert outcome(*hosts("a"), *queues, *borrows_memory, *jobs("y", 1, 0, memory="256Gi")) == ({"y": 1}, {"x": 1})


# ---- what is remembered ----


def test_a_quota_that_is_promised_holds_back_no_like_pod_of_another_queue():
    queues = queue_json("x", quota={GPU: 1}), queue_json("y")
    waiting = *jobs("x", 2, priority=5, owner=None), *jobs("y", 1, priority=5, owner=None)
    engine, pending = load(*hosts("a"), *queues, *jobs("y", 8, app="low", on="a" * 8), *waiting)
    assert sorted(name for name, refusal in plan(engine, pending).items() if refusal.reservation) == ["x-0", "y-0"]


def test_what_is_promised_follows_a_nominated_pods_template_and_pod_group():
    def pod_group(queue):
        return resource("scheduling.volcano.sh/v1beta1", "PodGroup", "g", "default", spec={"queue": queue})

    def promised():
        amounts = engine.cluster.tracker(Turnover).promised(besides=[])
        return {account.name: asked["gpu" + QUOTA_SUFFIX] for account, asked in amounts.items()}

    member = pod_json("p", **gang("g", 1), **from_template("t"))
    engine, (member,) = load(*HALVES, template_json("t"), pod_group("x"), member)
    engine.cluster.apply(Reservation.of("preemption", member, "a", NOW))
    assert promised() == {"x": 1}
    engine.cluster.apply(parse(template_json("t", exactly(count=2))))
    assert promised() == {"x": 2}
    engine.cluster.apply(parse(pod_group("y")))
    assert promised() == {"y": 2}
