"""Rebalancing comes to rest, and not before it has mended what it can."""

import os
import random

import pytest

from berth.model.config import parse_config
from berth.model.selectors import HOSTNAME, ZONE
from berth.questions.world import World
from berth.rebalancer.measure import Change
from berth.rebalancer.policy import parse_policy
from berth.rebalancer.strategies.base import StrategyContext
from tests.support.asking import NOW, ask, config_json, read
from tests.support.objects import (
    PREFERRED,
    gang,
    node_affinity,
    node_json,
    pod_json,
    policy_json,
    replicas_json,
    spread,
    taint,
)
from tests.support.rebalancing import BOTH_KINDS, SPREAD, Rehearsal, random_rehearsal, with_pending_pods

SEEDS = range(int(os.environ.get("REBALANCE_SEEDS", "50")))
LOW = {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 60}}}


def spread_over(names, counts, constraints):
    """A node's zone is the first letter of its name."""
    on = [name for name, count in zip(names, counts, strict=True) for _ in range(count)]
    nodes = [node_json(name, 64, zone=name[0]) for name in names]
    pods = replicas_json(len(on), on=on, topologySpreadConstraints=constraints)
    return Rehearsal([*nodes, policy_json({SPREAD: BOTH_KINDS})], pods)


def test_random_clusters_and_policies_come_to_rest():
    histories = {seed: random_rehearsal(random.Random(seed)).until_rest() for seed in SEEDS}
    assert {seed: counts for seed, counts in histories.items() if counts[-1]} == {}
    assert sum(counts[0] > 0 for counts in histories.values()) > len(SEEDS) / 2


def test_making_room_comes_to_rest_beside_any_other_strategies():
    generators = {seed: random.Random(seed) for seed in SEEDS}
    rehearsals = {seed: with_pending_pods(random_rehearsal(rng), rng) for seed, rng in generators.items()}
    histories = {seed: rehearsal.until_rest() for seed, rehearsal in rehearsals.items()}
    assert {seed: counts for seed, counts in histories.items() if counts[-1]} == {}
    assert sum(rehearsal.helped > 0 for rehearsal in rehearsals.values()) > len(SEEDS) / 10


@pytest.mark.parametrize("seed", range(25))
def test_a_penalty_depends_on_where_the_pods_are_and_not_on_how_they_got_there(seed):
    rng = random.Random(seed)
    rehearsal = random_rehearsal(rng)
    world = World(read([*rehearsal.others, *rehearsal.pods.values()]), parse_config(config_json()))
    cluster, rows = world.cluster, world.cluster.nodes.rows
    steps = parse_policy(*world.reader.policies[-1]).strategies

    def move(pod, target):
        """Each time with new strategies, as in a new plan."""
        context = StrategyContext(cluster, cluster.nodes.all, [], NOW)
        penalties = [penalty for step in steps for penalty in step.strategy(step.args, context).penalties]
        source = cluster.residents[pod.uid].node
        with Change(cluster, penalties, None) as change:
            costs = change.take_off(pod, source)
        cluster.assume(pod, target)
        return [costs[part][rows[target]] - costs[part][rows[source]] if part in costs else 0 for part in penalties]

    pods = world.input.pods
    away = [move(pod, rng.choice(cluster.nodes.names)) for pod in pods]
    back = [move(pod, pod.node_name) for pod in rng.sample(pods, len(pods))]
    assert not any(map(sum, zip(*away, *back, strict=True)))


@pytest.mark.parametrize("hard", [True, False])
@pytest.mark.parametrize("keys", [(ZONE, HOSTNAME), (HOSTNAME, ZONE)])
def test_a_zone_that_comes_back_is_filled_from_the_fullest_nodes(keys, hard):
    names = [f"{zone}{index}" for zone in "abc" for index in range(3)]
    rehearsal = spread_over(names, [4, 5, 5, 4, 4, 5, 0, 0, 0], [spread(key=key, hard=hard) for key in keys])
    assert (rehearsal.until_rest(), rehearsal.pods_on(names)) == ([9, 0], [3] * 9)


def test_rules_that_no_placement_meets_together_move_nothing():
    rules = [spread(key=ZONE, hard=False), spread(key=HOSTNAME, hard=False)]
    plan = spread_over(["a0", "a1", "b0"], [2, 2, 2], rules).plan()
    assert plan["evictions"] == []
    assert "would be no better" in plan["kept"][0]["why"]


def test_the_victim_is_the_one_whose_move_breaks_no_other_constraint():
    rehearsal = spread_over(["b0", "a0", "a1"], [3, 3, 0], [spread(key=key, hard=False) for key in (ZONE, HOSTNAME)])
    assert (rehearsal.until_rest(), rehearsal.pods_on(["b0", "a0", "a1"])) == ([1, 0], [3, 2, 1])


def test_a_hard_spread_goes_before_a_soft_one():
    rehearsal = spread_over(["a0", "a1", "b0"], [2, 2, 2], [spread(key=ZONE), spread(key=HOSTNAME, hard=False)])
    assert (rehearsal.until_rest(), rehearsal.pods_on(["b0"])) == ([1, 0], [3])


@pytest.mark.parametrize("seed", range(40))
def test_one_constraint_is_met_in_one_plan_with_the_fewest_moves(seed):
    rng = random.Random(seed)
    counts, max_skew = [rng.choice([0, 0, 1, 3, 6, 9]) for _ in range(rng.randint(2, 5))], rng.randint(1, 3)
    names = list("abcde"[: len(counts)])
    rehearsal = spread_over(names, counts, [spread(max_skew=max_skew, hard=rng.random() < 0.5)])
    fewest_moves = min(
        max(sum(max(count - low - max_skew, 0) for count in counts), sum(max(low - count, 0) for count in counts))
        for low in range(10)
        if low * len(counts) <= sum(counts) <= (low + max_skew) * len(counts)
    )
    assert (len(rehearsal.step()), rehearsal.step()) == (fewest_moves, [])
    assert max(rehearsal.pods_on(names)) - min(rehearsal.pods_on(names)) <= max_skew


@pytest.mark.parametrize("seed", range(15))
def test_spreads_by_zone_and_by_host_that_can_both_be_met_are(seed):
    rng = random.Random(seed)
    names = [f"{zone}{index}" for zone in "abc" for index in range(2)]
    hard = rng.choice([ZONE, HOSTNAME, None])  # two hard ones can leave a replacement no node at all
    rules = [spread(key=key, hard=key == hard) for key in rng.sample([ZONE, HOSTNAME], 2)]
    rehearsal = spread_over(names, [rng.choice([0, 1, 4, 7]) for _ in names], rules)
    assert rehearsal.until_rest()[-1] == 0
    hosts = rehearsal.pods_on(names)
    zones = [hosts[index] + hosts[index + 1] for index in (0, 2, 4)]
    assert max(hosts) - min(hosts) <= 1
    assert max(zones) - min(zones) <= 1


def test_low_and_high_utilization_do_not_undo_each_other():
    policy = policy_json(LOW | {"HighNodeUtilization": {"thresholds": {"cpu": 20}}})
    rehearsal = Rehearsal([node_json("a"), node_json("b"), policy], replicas_json(3, cpu=1, on="aaa"))
    assert (rehearsal.until_rest(), rehearsal.pods_on("ab")) == ([1, 0], [2, 1])


def test_a_preference_goes_before_balance_and_the_pod_says_so():
    policy = policy_json({"RemoveDuplicates": {}, "RemovePodsViolatingNodeAffinity": {"nodeAffinityType": [PREFERRED]}})
    pods = replicas_json(2, on="ab", affinity=node_affinity(HOSTNAME, "a", weight=1))
    rehearsal = Rehearsal([node_json("a"), node_json("b"), policy], pods)
    assert (rehearsal.until_rest(), rehearsal.pods_on("ab")) == ([1, 0], [2, 0])
    assert "1 node(s) would be worse for RemovePodsViolatingNodeAffinity" in rehearsal.plan()["kept"][0]["why"]


def test_a_pod_that_could_come_straight_back_stays_even_without_node_fit():
    policy = policy_json({"RemovePodsViolatingNodeTaints": {"includePreferNoSchedule": True}}, {"nodeFit": False})
    objects = [node_json("a", taints=[taint("spot", effect="PreferNoSchedule")]), *replicas_json(1, on="a"), policy]
    plan = ask("rebalance", objects)
    assert (plan["evictions"], plan["kept"][0]["why"]) == (
        [],
        "nodeFit is false, but it could come straight back, and no node would be better",
    )


def test_a_taint_that_the_scheduler_ignores_evicts_no_pod_without_a_target():
    policy = policy_json({"RemovePodsViolatingNodeTaints": {}}, {"nodeFit": False})
    objects = [node_json("a", taints=[taint("old")]), *replicas_json(1, on="a"), policy]
    config = config_json({"plugins": {"filter": {"disabled": [{"name": "TaintToleration"}]}}})
    assert [len(ask("rebalance", objects, given)["evictions"]) for given in (None, config)] == [1, 0]


def test_a_gang_moves_only_if_all_its_moves_together_help():
    members = replicas_json(2, cpu=3, on="aa", **gang("g", 2))
    assert Rehearsal([node_json("a", 8), node_json("b", 8), policy_json(LOW)], members).until_rest() == [2, 0]
    one_zone = replicas_json(2, cpu=3, on="aa", **gang("g", 2, ZONE))
    nodes = [node_json(name, 8, zone=name) for name in "ab"]
    assert Rehearsal([*nodes, policy_json(LOW)], one_zone).until_rest() == [0]


def test_a_terminating_pod_is_not_made_up_for_by_evicting_another():
    leaving = pod_json("leaving", 1, on="a", metadata={"deletionTimestamp": "2027-01-15T07:59:59Z"})
    objects = [node_json("a"), node_json("b"), leaving, *replicas_json(2, cpu=1, on="aa"), policy_json(LOW)]
    assert ask("rebalance", objects)["evictions"] == []
