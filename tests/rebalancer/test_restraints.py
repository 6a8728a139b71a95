"""What a running rebalancer holds back, and how it remembers."""

import asyncio
from collections import Counter

import pytest

from berth.disruption.step import workload_of
from berth.model.config import parse_config
from berth.questions.requests import RebalanceRequest
from berth.questions.world import World
from berth.rebalancer.answer import plan_for, rebalance
from berth.rebalancer.history import History
from berth.rebalancer.restraints import Restraints
from berth.rpc.settings import Settings
from berth.store.opening import open_store
from berth.store.store import Actor
from tests.support.asking import NOW, config_json, read
from tests.support.objects import gang, node_json, pod, policy_json, replicas, replicas_json, taint

WEB = "ReplicaSet default/web"
DUPLICATES, TAINTS = {"RemoveDuplicates": {}}, {"RemovePodsViolatingNodeTaints": {}}


def planned(strategies, spent=0, window_seconds=60, pod_fields=None, **more):
    """Four replicas on one tainted node of four. The number of evictions, and the reasons for keeping pods."""
    objects = [node_json("a", taints=[taint("old")]), *map(node_json, "bcde"), policy_json(strategies)]
    objects += replicas_json(4, on="aaaa", **(pod_fields or {}))
    restraints = Restraints(window_seconds=window_seconds, sizes={WEB: 4}, evictions=Counter({WEB: spent}), **more)
    plan = plan_for(World(read(objects), parse_config(config_json()), at=NOW), RebalanceRequest(), restraints)
    return sum(map(len, plan.moves)), {kept.why for kept in plan.kept}


@pytest.mark.parametrize(
    ("owner", "labels", "workload"),
    [
        ("web-5d9c", {"pod-template-hash": "5d9c"}, "Deployment default/web"),
        ("web-77f4", {"pod-template-hash": "77f4"}, "Deployment default/web"),
        ("web-77f4", {}, "ReplicaSet default/web-77f4"),
        ("StatefulSet/db", {}, "StatefulSet default/db"),
        (None, {}, "Pod default/p"),
    ],
)
def test_a_deployment_is_one_workload_across_its_replica_sets(owner, labels, workload):
    assert workload_of(pod("p", owner=owner, labels=labels)) == workload


def test_the_limit_counts_the_plans_own_evictions_and_only_those_for_balance():
    assert planned(DUPLICATES, spent=1) == (3, set())
    assert planned(DUPLICATES, spent=2) == (2, {f"{WEB} has reached its limit of 4 evictions for balance in 60 s"})
    assert planned(DUPLICATES, spent=4, window_seconds=0) == (3, set())
    assert planned(TAINTS, spent=4) == (4, set())


def test_a_pod_that_is_only_assumed_stays_and_so_does_its_gang():
    unbound, why = frozenset({"default/web-2"}), {"default/web-2 is not bound yet"}
    assert planned(TAINTS, unbound=unbound) == (3, why)
    assert planned(TAINTS, unbound=unbound, pod_fields=gang("g", 4)) == (0, why)


def test_a_served_answer_gives_no_place_to_a_pod_that_is_held_back():
    objects = [node_json("a", taints=[taint("old")]), node_json("b"), policy_json(TAINTS)]
    objects += replicas_json(2, cpu=3, on="aa", schedulerName="berth")
    world = World(read(objects), parse_config(config_json({"schedulerName": "berth"})), at=NOW)
    answer = rebalance(world, RebalanceRequest(served=True, unbound=("default/web-0",)))
    assert [(eviction.pod, eviction.target) for eviction in answer.evictions] == [("default/web-1", "b")]
    assert [kept.why for kept in answer.kept] == ["default/web-0 is not bound yet"]


def test_each_copy_of_the_history_restores_the_other(redis):
    async def scenario():
        async with open_store(Settings(redis_url=redis.url)) as store:
            actor, (early, refused, late) = Actor("me", "rebalancer"), replicas(3)

            async def after_a_restart(now):
                await (successor := History(store, 60)).load(now)
                return successor.by_workload()

            await store.lead(actor, 30)
            history = History(store, 60)
            history.add([early, refused], NOW)
            history.add([late], NOW + 30)
            await history.save(actor, NOW + 30)
            assert await after_a_restart(NOW + 30) == {WEB: 3}

            history.withdraw(refused)
            await history.save(actor, NOW + 30)
            assert await after_a_restart(NOW + 30) == {WEB: 2}

            redis.client.flushall()
            await store.lead(actor, 30)
            await history.save(actor, NOW + 30)
            assert [await after_a_restart(NOW + seconds) for seconds in (59, 61, 91)] == [{WEB: 2}, {WEB: 1}, {}]

    asyncio.run(scenario())
