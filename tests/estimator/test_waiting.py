"""The back-off of node groups, and the cooldowns of scale-down."""

import math

from msgspec.structs import replace

from berth.estimator.live.backoff import Orders
from berth.estimator.live.cooldowns import MOST_SETBACKS, Cooldowns
from tests.support.objects import replicas


def test_only_the_machines_that_failed_stop_counting():
    orders = Orders(900)
    assert orders.observe(0, 5, 0, failed=2, error="out of stock") == "failed"
    assert (orders.coming, orders.failure(299), orders.failure(300)) == (3, "out of stock", "")
    assert orders.observe(0, 5, 400, failed=2) is None, "machines that cannot be deleted are no new failure"


def test_orders_are_overdue_only_when_no_node_has_joined_for_the_whole_time():
    orders = Orders(900)
    looks = [(0, 0), (1, 800), (1, 1700), (1, 1701)]
    assert [orders.observe(members, 3, now) for members, now in looks] == [None, None, None, "overdue"]
    orders.observe(1, 4, 5000)
    assert (orders.coming, orders.overdue, orders.failure(5000)) == (1, 2, "")


def test_a_back_off_doubles_to_half_an_hour_and_starts_over_once_the_group_grows():
    orders, now = Orders(900), 0

    def length():
        nonlocal now
        orders.back_off("no", began := now)
        while orders.failure(now):
            now += 100
        return now - began

    assert [length() for _ in range(5)] == [300, 600, 1200, 1800, 1800]
    orders.observe(1, 1, now)
    assert length() == 300


WEB, OTHER = replicas(2, on=["a", "b"]), replicas(2, "other", on=["c", "c"])
PODS = [*WEB, *OTHER]


def test_a_node_is_due_once_every_plan_has_removed_it_for_the_whole_wait():
    cooldowns = Cooldowns(600)
    for now, nodes in ((0, "ab"), (300, "a"), (400, "ab")):
        cooldowns.note_unneeded(nodes, now)
    assert [cooldowns.is_due(node, 600) for node in "abc"] == [True, False, False]


def test_a_drain_that_always_leads_to_a_scale_up_is_given_up_until_the_workload_changes():
    cooldowns, drained_at = Cooldowns(600), []
    for now in range(0, 200_000, 100):
        if "a" not in cooldowns.kept("abc", PODS, now):
            cooldowns.end(cooldowns.begin(["a"], WEB[:1], PODS, now), now)
            cooldowns.note_scale_up(OTHER[:1], PODS, now + 5)  # for a pod that the replacement has preempted
            drained_at.append(now)
    assert drained_at == [0, 1300, 3800][:MOST_SETBACKS]
    assert {node: hold.until for node, hold in cooldowns.kept("abc", PODS, now).items()} == dict.fromkeys(
        "ab", math.inf
    )
    assert cooldowns.kept("abc", [*PODS, replace(WEB[0], uid="third")], now) == {}


def test_a_scale_up_for_more_pods_or_long_after_is_no_setback():
    cooldowns, more = Cooldowns(600), replicas(3, "other")
    cooldowns.end(cooldowns.begin(["a"], WEB[:1], PODS, 0), 10)
    cooldowns.note_scale_up(more, [*WEB, *more], 20)
    cooldowns.note_scale_up(WEB, PODS, 611)
    assert cooldowns.kept("abc", PODS, 612) == {}


def test_a_failure_that_cost_no_pod_holds_only_its_node():
    cooldowns = Cooldowns(600)
    cooldowns.end(cooldowns.begin(["a"], WEB[:1], PODS, 0), 0, "a pod has come")
    assert [list(cooldowns.kept("abc", PODS, now)) for now in (599, 600)] == [["a"], []]
