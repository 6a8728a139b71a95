import random
from collections import Counter

import pytest

from berth.model.errors import BadInput
from berth.model.selectors import HOSTNAME
from berth.model.telemetry import Metric
from berth.rebalancer.labelling import Labelling
from tests.support.asking import NOW, ask, homes
from tests.support.audit import broken_rules
from tests.support.objects import (
    apart,
    budget_json,
    claim_volumes,
    gang,
    metric_json,
    node,
    node_affinity,
    node_json,
    parse,
    pod_json,
    policy_json,
    replicas_json,
    spread,
    taint,
    telemetry_policy_json,
)
from tests.support.worlds import random_nodes, random_pods, running

TAINTS = {"RemovePodsViolatingNodeTaints": {}}
OLD_AND_NEW = [node_json("old", taints=[taint("old")]), node_json("new")]
LONG_AGO = {"creationTimestamp": "2020-01-01T00:00:00Z"}


def moves(objects, strategies, evictor=None, **limits):
    answer = ask("rebalance", [*objects, policy_json(strategies, evictor, **limits)])
    return [(eviction["from"], eviction["to"]) for eviction in answer["evictions"]]


def kept(objects, evictor=None, strategies=TAINTS, **limits):
    return [
        strategy["why"] for strategy in ask("rebalance", [*objects, policy_json(strategies, evictor, **limits)])["kept"]
    ]


def test_moves_see_each_other_and_the_pod_that_stays_says_why():
    objects = [*OLD_AND_NEW, *replicas_json(2, cpu=3, on=["old"] * 2)]
    assert moves(objects, TAINTS) == [("old", "new")]
    assert kept(objects) == [
        "no better node would take it: 0/2 nodes are available: 1 Insufficient cpu, 1 node(s) had untolerated taint(s)."
    ]


def test_a_nominated_pod_keeps_its_room():
    nominated = pod_json("p", 3, priority=9, status={"nominatedNodeName": "new"})
    assert moves([*OLD_AND_NEW, *replicas_json(1, cpu=3, on=["old"]), nominated], TAINTS) == []


@pytest.mark.parametrize(("policy", "evicted"), [("AlwaysAllow", 1), ("IfHealthyBudget", 0)])
def test_a_budget_may_let_unready_pods_go(policy, evicted):
    budget = budget_json("web", 0, maxUnavailable=1, unhealthyPodEvictionPolicy=policy)
    assert (
        len(moves([*OLD_AND_NEW, *replicas_json(1, on=["old"], status={"conditions": []}), budget], TAINTS)) == evicted
    )


def test_node_fit_false_evicts_without_a_target_and_warns():
    answer = ask("rebalance", [OLD_AND_NEW[0], *replicas_json(1, on=["old"]), policy_json(TAINTS, {"nodeFit": False})])
    assert (answer["evictions"][0]["to"], answer["warnings"]) == (
        "",
        ["default/web-0 is evicted although no node would take its replacement: nodeFit is false"],
    )


def test_duplicates_go_only_as_far_as_an_even_share():
    assert moves([*map(node_json, "abc"), *replicas_json(5, on="aaaab")], {"RemoveDuplicates": {}}) == [
        ("a", "c"),
        ("a", "b"),
    ]


def test_duplicates_are_levelled_over_the_nodes_that_have_room():
    nodes = [node_json("a"), node_json("b"), node_json("c", "50m"), node_json("d", "50m")]
    assert moves([*nodes, *replicas_json(4, on="aaaa")], {"RemoveDuplicates": {}}) == [("a", "b")] * 2


def test_low_utilization_moves_the_one_pod_that_is_enough():
    pods = [pod_json(f"p{cpu}", f"{cpu}m", on="busy", owner="x") for cpu in (100, 200, 1100, 2500)]
    strategy = {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 70}}}
    evictions = ask("rebalance", [node_json("busy"), node_json("idle"), *pods, policy_json(strategy)])["evictions"]
    assert [(eviction["pod"], eviction["to"]) for eviction in evictions] == [("default/p1100", "idle")]


def test_high_utilization_fills_the_fullest_node():
    pods = [*replicas_json(1, on="a"), pod_json("half", 2, on="b"), pod_json("most", 3, on="c")]
    assert moves([*map(node_json, "abcd"), *pods], {"HighNodeUtilization": {"thresholds": {"cpu": 20}}}) == [("a", "c")]


@pytest.mark.parametrize(("kind", "weight"), [("required", None), ("preferred", 1)])
def test_node_affinity(kind, weight):
    objects = [
        node_json("a"),
        node_json("b", 1, labels={"x": "y"}),
        *replicas_json(1, cpu=1, on="a", affinity=node_affinity("x", "y", weight=weight)),
    ]
    types = {"nodeAffinityType": [f"{kind}DuringSchedulingIgnoredDuringExecution"]}
    assert moves(objects, {"RemovePodsViolatingNodeAffinity": types}) == [("a", "b")]


def test_anti_affinity_moves_all_but_one():
    objects = [*map(node_json, "abcd"), *replicas_json(3, on="aaa", affinity=apart("web"))]
    assert moves(objects, {"RemovePodsViolatingInterPodAntiAffinity": {}}) == [("a", "b"), ("a", "c")]


def test_spread_takes_the_fewest_moves():
    objects = [
        *map(node_json, "abc"),
        *replicas_json(9, on="aaaaaabbc", topologySpreadConstraints=[spread(key=HOSTNAME)]),
    ]
    assert sorted(moves(objects, {"RemovePodsViolatingTopologySpreadConstraint": {}})) == [
        ("a", "b"),
        ("a", "c"),
        ("a", "c"),
    ]


@pytest.mark.parametrize(
    ("strategy", "args", "status", "to"),
    [
        (
            "RemovePodsHavingTooManyRestarts",
            {"podRestartThreshold": 5},
            {"containerStatuses": [{"restartCount": 5}]},
            "a",
        ),
        ("PodLifeTime", {"maxPodLifeTimeSeconds": 60, "states": ["Pending"]}, {"phase": "Pending"}, "a"),
        ("RemoveFailedPods", {"reasons": ["Evicted"]}, {"phase": "Failed", "reason": "Evicted"}, ""),
    ],
)
def test_pods_that_are_replaced_or_cleared_need_no_better_home(strategy, args, status, to):
    pods = [
        pod_json(name, on="a", owner="x", metadata=LONG_AGO, status=state)
        for name, state in (("sick", status), ("well", {}))
    ]
    assert moves([node_json("a"), *pods], {strategy: args}) == [("a", to)]


@pytest.mark.parametrize(
    ("fields", "protecting", "lifting", "why"),
    [
        ({"owner": None}, {}, None, "it has no controller"),
        ({"owner": "DaemonSet/x"}, {}, None, "DaemonSet"),
        ({"owner": "DaemonSet/x"}, {"evictDaemonSetPods": True}, None, "no node would be better"),
        ({"priority": 2_000_000_000}, {}, {"podProtections": {"defaultDisabled": ["SystemCriticalPods"]}}, "priority"),
        ({"priority": 10}, {"priorityThreshold": {"value": 10}}, {}, "priority"),
        ({"volumes": [{"name": "x", "emptyDir": {}}]}, {}, {"evictLocalStoragePods": True}, "local storage"),
        ({"volumes": claim_volumes("x")}, {"ignorePvcPods": True}, None, "volume claim"),
        ({}, {"podProtections": {"extraEnabled": ["PodsWithoutPDB"]}}, {}, "no PodDisruptionBudget"),
        ({}, {"minReplicas": 2}, {"minReplicas": 1}, "minReplicas"),
        ({}, {"labelSelector": {"matchLabels": {"x": "y"}}}, {}, "labelSelector"),
        ({"status": {"startTime": "2027-01-15T07:59:00Z"}}, {"minPodAge": "5m"}, {"minPodAge": "30s"}, "minPodAge"),
    ],
)
def test_protections(fields, protecting, lifting, why):
    objects = [*OLD_AND_NEW, *replicas_json(1, on=["old"], **fields)]
    assert why in kept(objects, protecting)[0]
    assert lifting is None or moves(objects, TAINTS, lifting) == [("old", "new")]


@pytest.mark.parametrize("limit", ["PerNode", "PerNamespace", "Total"])
def test_limits(limit):
    objects = [*OLD_AND_NEW, *replicas_json(3, on=["old"] * 3)]
    assert kept(objects, **{f"maxNoOfPodsToEvict{limit}": 2}) == [f"maxNoOfPodsToEvict{limit} is reached"]


def test_a_gang_moves_whole_or_not_at_all():
    members = replicas_json(2, cpu=3, on=["old", "other"], **gang("g", 2))
    objects = [*OLD_AND_NEW, node_json("other"), *members]
    assert [source for source, _ in moves(objects, TAINTS)] == ["old", "other"]
    assert moves([*objects, budget_json("web", 1)], TAINTS) == moves(objects[:1] + objects[2:], TAINTS) == []


def test_pods_of_other_schedulers_move_only_on_request_and_if_scoring_agrees():
    def evictions(spare_cpu, **question):
        objects = [node_json("a", 8), node_json("b", spare_cpu), *replicas_json(2, cpu=1, on="aa")]
        return len(
            ask("rebalance", [*objects, policy_json({"RemoveDuplicates": {}})], served=True, **question)["evictions"]
        )

    assert [evictions(64), evictions(64, other_schedulers=True), evictions(1, other_schedulers=True)] == [0, 1, 0]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (policy_json({"RemoveDuplicate": {}}), 'did you mean "RemoveDuplicates"'),
        (policy_json(TAINTS, {"nodefit": True}), 'DefaultEvictor: unknown field "nodefit"; did you mean "nodeFit"'),
        (policy_json({"PodLifeTime": {}}), "maxPodLifeTimeSeconds"),
        (policy_json({}) | {"apiVersion": "descheduler/v1alpha1"}, "expected descheduler/v1alpha2"),
        (node_json("a"), "there is no DeschedulerPolicy"),
    ],
)
def test_bad_policies(policy, message):
    with pytest.raises(BadInput, match=message):
        ask("rebalance", [policy])


COOL = telemetry_policy_json(
    "cool", deschedule=("heat", "GreaterThan", 50), labeling=("heat", "GreaterThan", 50, ["fan=on"])
)


@pytest.mark.parametrize(
    ("values", "sampled", "labels", "targets"),
    [
        ({"hot": 90, "cool": 10}, None, {}, ["cool"]),
        ({"hot": 90, "cool": 10}, "2027-01-15T07:59:30Z", {"cool": "violating"}, ["cool"]),
        ({"hot": 90, "cool": 10}, "2027-01-15T07:59:30Z", {}, []),
        ({"hot": 90, "cool": 10}, "2027-01-15T07:00:00Z", {"cool": "violating"}, []),
        ({"cool": 10}, None, {"cool": "violating"}, []),
        ({"hot": 90}, None, {}, []),
    ],
)
def test_only_a_fresh_and_lasting_breach_evicts(values, sampled, labels, targets):
    pods = replicas_json(1, on=["hot"], labels={"telemetry-policy": "cool"}, extra={"telemetry/scheduling": 1})
    objects = [node_json("hot", labels=labels), node_json("cool"), *pods, COOL, metric_json("heat", values, sampled)]
    assert [eviction["to"] for eviction in ask("rebalance", objects)["evictions"]] == targets


def test_labels_ignore_a_flapping_metric_and_go_at_once_with_a_missing_one():
    labelling, labels, seen = Labelling(), {}, ""
    for value in "9191919" + "99" + "1919111111" + "999" + "-":
        metrics = {"heat": Metric(name="heat", values={} if value == "-" else {"a": int(value) * 10}, sampled=NOW)}
        changes = labelling.changes([node("a", labels=labels)], [parse(COOL)], metrics, NOW).get("a", {})
        labels = {key: text for key, text in (labels | changes).items() if text}
        seen += "x" if labels == {"cool": "violating", "telemetry.aware.scheduling.cool/fan": "on"} else "."
    assert seen == "......." + ".x" + "xxxxxxxxx." + "..x" + "."


STRATEGIES = {
    "RemoveDuplicates": {},
    "LowNodeUtilization": {"thresholds": {"cpu": 30}, "targetThresholds": {"cpu": 60}},
    "HighNodeUtilization": {"thresholds": {"cpu": 25}},
    "RemovePodsViolatingNodeTaints": {},
    "RemovePodsViolatingNodeAffinity": {"nodeAffinityType": ["requiredDuringSchedulingIgnoredDuringExecution"]},
    "RemovePodsViolatingInterPodAntiAffinity": {},
    "RemovePodsViolatingTopologySpreadConstraint": {"constraints": ["DoNotSchedule", "ScheduleAnyway"]},
}


@pytest.mark.parametrize("seed", range(60))
def test_a_plan_leaves_nothing_to_move_and_overdraws_no_budget(seed):
    rng = random.Random(seed)
    nodes, pods = random_nodes(rng, 8), random_pods(rng, 6, 5)
    before = {pod["metadata"]["name"]: f"n{min(rng.randrange(8), rng.randrange(8))}" for pod in pods}
    policy = policy_json({name: STRATEGIES[name] for name in rng.sample(sorted(STRATEGIES), rng.randint(1, 3))})
    allowed = {f"app{i}": rng.randint(0, 2) for i in range(2)}

    def evictions(homes_now, budgets):
        answer = ask(
            "rebalance",
            [*nodes, *running(pods, homes_now), *(budget_json(*budget) for budget in budgets.items()), policy],
        )
        return homes(
            {"placements": [{"pod": eviction["pod"], "node": eviction["to"]} for eviction in answer["evictions"]]}
        )

    moved = evictions(before, allowed)
    spent = Counter(name.partition("-")[0] for name in moved)
    assert all(spent[app] <= most for app, most in allowed.items())
    assert evictions(before | moved, {app: most - spent[app] for app, most in allowed.items()}) == {}
    after = [(pod, (before | moved)[pod.name]) for pod in map(parse, pods)]
    assert [
        rule
        for rule in broken_rules([*map(parse, nodes)], after, spread=False)
        if rule.split()[0] in {*moved, *moved.values()}
    ] == []
