"""MakeRoomForPending, and the same moves in `why` and `estimate`."""

import os
import random

import pytest

from berth.model.errors import BadInput
from berth.model.selectors import ZONE
from tests.support.asking import ask
from tests.support.device_objects import (
    allocated,
    class_json,
    exactly,
    from_template,
    gpu_node,
    resource_claim_json,
    running_with,
    shareable,
    slice_json,
    template_json,
    using,
)
from tests.support.fragments import MAKE_ROOM, random_case
from tests.support.objects import (
    GPU,
    apart,
    budget_json,
    gang,
    group_json,
    near,
    node_json,
    pod_json,
    policy_json,
    replicas_json,
    resource,
    spread,
    taint,
)

SEEDS = range(int(os.environ.get("MAKE_ROOM_SEEDS", "40")))


def hosts(names, **fields):
    return [node_json(name, 64, extra={GPU: 8}, **fields) for name in names]


def notebooks(on, app="notebook", gpus=1, **fields):
    return replicas_json(len(on), app, on=on, extra={GPU: gpus}, **fields)


def train(name="train", gpus=8, **fields):
    return pod_json(name, extra={GPU: gpus}, **fields)


def moves(plan):
    return sorted((move["pod"].partition("/")[2], move["from"], move["to"]) for move in plan["evictions"])


def reserved(plan):
    return {held["pod"].partition("/")[2]: held["node"] for held in plan.get("reservations", ())}


@pytest.mark.parametrize("with_devices", [False, True])
def test_the_moves_are_sound_and_as_few_as_brute_force_finds(with_devices):
    counts = set()
    for seed in SEEDS:
        case = random_case(random.Random(seed))
        plan, fewest = ask("rebalance", case.objects(with_devices=with_devices)), case.fewest_moves(4)
        found = len(plan["evictions"])
        assert (found if 0 < found <= 4 else None) == fewest, seed
        nodes = {job.name: job.node for job in case.running} | {name: target for name, _, target in moves(plan)}
        assert not found or case.holds(nodes | reserved(plan)), seed
        counts.add(fewest)
    assert counts >= {None, 1, 2, 3}


def test_one_small_pod_moves_to_the_fullest_node_and_its_node_is_reserved():
    plan = ask("rebalance", [*hosts("abc"), *notebooks("aabccc"), train(), MAKE_ROOM])
    eviction = {"pod": "default/notebook-2", "from": "b", "to": "c", "strategy": "MakeRoomForPending"}
    assert plan["evictions"] == [eviction | {"forPod": "default/train"}]
    assert (reserved(plan), plan["kept"], plan["warnings"]) == ({"train": "b"}, [], [])


def test_two_pods_swap_if_nothing_less_will_do():
    running = [*notebooks("a", "large", 4), *notebooks("b", "fixed", 4, owner=None), *notebooks("b", "small", 2)]
    plan = ask("rebalance", [*hosts("ab"), *running, train(gpus=6), MAKE_ROOM])
    assert moves(plan) == [("large-0", "a", "b"), ("small-0", "b", "a")]


def test_a_pod_that_fits_keeps_its_place_and_causes_no_move():
    objects = [*hosts("ab"), *notebooks("ab"), train("fits", 7), MAKE_ROOM]
    assert ask("rebalance", objects) == {"evictions": [], "kept": [], "warnings": []}
    plan = ask("rebalance", [*objects, train()])
    assert (plan["evictions"], [kept["pod"] for kept in plan["kept"]]) == ([], ["default/train"])
    assert plan["kept"][0]["why"].endswith(f"all nodes together have too little free of {GPU}")


def test_a_pod_that_is_larger_than_any_node_is_told_so():
    (kept,) = ask("rebalance", [*hosts("ab"), *notebooks("ab"), train(gpus=9), MAKE_ROOM])["kept"]
    assert kept["why"].endswith(f"no node that suits default/train has enough {GPU}, even when empty")


def test_a_search_ends_as_soon_as_no_plan_could_be_shorter():
    names = [f"n{index}" for index in range(120)]
    members = [train(f"worker-{index}", **gang("job", 30)) for index in range(30)]
    plan = ask("rebalance", [*hosts(names), *notebooks(names), *members, MAKE_ROOM])
    assert (len(plan["evictions"]), plan["warnings"]) == (30, [])


def test_pending_pods_take_turns_by_priority_and_share_the_budgets():
    objects = [*hosts("abc"), *notebooks("abc"), train("low"), train("high", priority=5), MAKE_ROOM]
    assert sorted(reserved(ask("rebalance", objects))) == ["high", "low"]
    plan = ask("rebalance", [*objects, budget_json("notebook", 1)])
    assert (list(reserved(plan)), len(plan["evictions"])) == (["high"], 1)
    assert "PodDisruptionBudget default/notebook allows no further disruption" in plan["kept"][0]["why"]


@pytest.mark.parametrize(
    ("fields", "policy", "why"),
    [
        ({"owner": None}, MAKE_ROOM, "it has no controller"),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, MAKE_ROOM, "karpenter.sh/do-not-disrupt"),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "8h"}}, MAKE_ROOM, "karpenter.sh/do-not-disrupt"),
        ({"volumes": [{"name": "scratch", "emptyDir": {}}]}, MAKE_ROOM, "it has local storage"),
        ({"priority": 9}, policy_json({"MakeRoomForPending": {}}, {"priorityThreshold": {"value": 9}}), "threshold"),
        ({}, policy_json({"MakeRoomForPending": {"namespaces": {"exclude": ["default"]}}}), "leave it out"),
        ({}, policy_json({"MakeRoomForPending": {"maxMoves": 1}}), "no 1 moves or fewer"),
        ({}, MAKE_ROOM | {"maxNoOfPodsToEvictTotal": 1}, "maxNoOfPodsToEvictTotal is reached"),
    ],
)
def test_what_is_protected_stays_for_the_rebalancer_and_for_why(fields, policy, why):
    objects = [*hosts("ab"), *notebooks("aabb", **fields), train(), policy]
    plan = ask("rebalance", objects)
    assert plan["evictions"] == []
    assert why in plan["kept"][0]["why"]
    assert not any("moves" in remedy for remedy in ask("why", objects, pod="default/train")["remedies"])


def test_no_moves_for_a_pod_that_waits_for_something_else():
    cluster = [*hosts("ab"), *notebooks("ab")]
    young = train(metadata={"creationTimestamp": "2027-01-15T07:59:30Z"})
    patient = policy_json({"MakeRoomForPending": {"minPendingSeconds": 60}})
    assert len(ask("rebalance", [*cluster, young, MAKE_ROOM])["evictions"]) == 1
    for waiting, policy in (
        (young, patient),
        (train(schedulingGates=[{"name": "g"}]), MAKE_ROOM),
        (train(**gang("g", 2)), MAKE_ROOM),
    ):
        assert ask("rebalance", [*cluster, waiting, policy])["evictions"] == []


def test_no_moves_while_a_terminating_pod_is_about_to_free_a_node():
    leaving = notebooks("a", "leaving", metadata={"deletionTimestamp": "2027-01-15T07:59:59Z"})
    assert ask("rebalance", [*hosts("abc"), *leaving, *notebooks("bc"), train(), MAKE_ROOM])["evictions"] == []


def test_a_gang_gets_the_zone_that_takes_fewest_moves_and_only_its_minimum():
    nodes = [*hosts("abc", zone="x"), *hosts("def", zone="y")]
    members = [train(f"worker-{index}", **gang("job", 2, ZONE)) for index in range(3)]
    plan = ask("rebalance", [*nodes, *notebooks("abbbcccddeefff"), *members, MAKE_ROOM])
    assert (len(plan["evictions"]), sorted(reserved(plan).values())) in [(4, ["a", "b"]), (4, ["d", "e"])]
    plan = ask("rebalance", [*nodes, *notebooks("abbbcccdeefff"), *members, MAKE_ROOM])
    assert (len(plan["evictions"]), sorted(reserved(plan).values())) == (3, ["d", "e"])


def test_a_member_that_has_succeeded_needs_no_room():
    done = train("done", on="a", status={"phase": "Succeeded"}, owner="Job/job", **gang("job", 2))
    members = [train(name, owner="Job/job", **gang("job", 2)) for name in ("second", "third")]
    assert len(ask("rebalance", [*hosts("abc"), *notebooks("abc"), done, *members, MAKE_ROOM])["evictions"]) == 1


def test_a_gang_gets_room_for_the_minimum_of_each_task():
    spec = {"minMember": 2, "minTaskMember": {"leader": 1, "worker": 1}}
    group = resource("scheduling.volcano.sh/v1beta1", "PodGroup", "job", "default", spec=spec)
    members = [
        train(name, gpus, annotations={"scheduling.k8s.io/group-name": "job", "volcano.sh/task-spec": task})
        for name, task, gpus in [("leader", "leader", 8), *((f"worker-{index}", "worker", 6) for index in range(6))]
    ]
    plan = ask("rebalance", [*hosts("abcd"), *notebooks("aaabbbcccddd"), group, *members, MAKE_ROOM])
    assert (len(plan["evictions"]), sorted(name[:6] for name in reserved(plan))) == (4, ["leader", "worker"])


def pod_set(name, gang_size):
    """Two members that must share a zone."""
    fields = gang("job", gang_size)
    fields["labels"]["kueue.x-k8s.io/podset"] = name
    fields["annotations"]["kueue.x-k8s.io/podset-required-topology"] = ZONE
    return [train(f"{name}-{index}", **fields) for index in range(2)]


@pytest.mark.parametrize(
    "members",
    [[*pod_set("prefill", 4), *pod_set("decode", 4)], [train("leader", **gang("job", 3)), *pod_set("decode", 3)]],
)
def test_each_pod_set_of_a_gang_gets_a_domain_of_its_own(members):
    nodes = [*hosts("ab", zone="x"), *hosts("cd", zone="y"), *hosts("e", zone="z")]
    plan = ask("rebalance", [*nodes, *notebooks("ace"), *members, MAKE_ROOM])
    assert len(plan["evictions"]) == len(members) - 2
    assert {reserved(plan)["decode-0"], reserved(plan)["decode-1"]} in ({"a", "b"}, {"c", "d"})


def test_why_offers_each_member_the_moves_that_spare_its_gang_a_preemption():
    members = [train(f"worker-{index}", priority=5, **gang("job", 2)) for index in range(2)]
    for member in ("default/worker-0", "default/worker-1"):
        remedies = ask("why", [*hosts("abc"), *notebooks("ab"), *members], pod=member)["remedies"]
        assert [len(remedy["moves"]) for remedy in remedies if "moves" in remedy] == [1]


def test_why_names_first_the_members_that_change_nodes():
    objects = [*hosts("ab"), *notebooks("aaaaab", **gang("old", 6)), train()]
    change = ask("why", objects, pod="default/train", node="b")["remedies"][-1]["change"]
    assert change.startswith("moving default/notebook-5 from b to a and ")


def test_a_running_gang_moves_whole_and_costs_as_much():
    running = notebooks("abb", "member", **gang("old", 3))
    plan = ask("rebalance", [*hosts("abc"), *running, *notebooks("cc"), train(), MAKE_ROOM])
    assert [name for name, _, _ in moves(plan)] == ["notebook-0", "notebook-1"]
    plan = ask("rebalance", [*hosts("ab"), *running, train(), MAKE_ROOM])
    assert [name for name, _, _ in moves(plan)] == ["member-0", "member-1", "member-2"]


def test_the_pod_that_repels_is_moved_and_the_one_that_attracts_is_not():
    nodes = [node_json("a"), node_json("b", 1)]
    running = [*replicas_json(1, "cache", on="a"), *replicas_json(1, "noisy", on="a"), *replicas_json(3, on="aaa")]
    plan = ask("rebalance", [*nodes, *running, pod_json("new", 2, affinity=apart("noisy") | near("cache")), MAKE_ROOM])
    assert moves(plan) == [("noisy-0", "a", "b")]


def test_moves_must_lessen_the_skew_that_holds_a_pod_back():
    nodes = [node_json("a", zone="x"), node_json("b", zone="x"), node_json("c", zone="y", taints=[taint("closed")])]
    pending = pod_json("new", labels={"app": "web"}, topologySpreadConstraints=[spread()])
    assert ask("rebalance", [*nodes, *replicas_json(3, on="aaa"), pending, MAKE_ROOM])["evictions"] == []
    tolerant = replicas_json(3, on="aaa", tolerations=[taint("closed")])
    assert [target for _, _, target in moves(ask("rebalance", [*nodes, *tolerant, pending, MAKE_ROOM]))] == ["c", "c"]


def test_devices_that_claims_hold_are_freed_unless_the_claim_is_named():
    cluster = [class_json(), template_json("one"), template_json("two", exactly(count=2)), MAKE_ROOM]
    cluster += [*gpu_node("a", 2), *gpu_node("b", 2), pod_json("train", **from_template("two"))]
    named = [
        allocated(resource_claim_json("own"), "a", "gpu-0", to=["db"]),
        pod_json("db", on="a", owner="db", **using("own")),
    ]
    plan = ask("rebalance", [*cluster, *named, *running_with("notebook", "b", "gpu-1", owner="notebook")])
    assert (moves(plan), reserved(plan)) == ([("notebook", "b", "a")], {"train": "b"})


def test_shares_of_devices_are_gathered():
    cluster = [
        class_json(),
        MAKE_ROOM,
        *(template_json(size.lower(), exactly(memory=size)) for size in ("4Gi", "10Gi")),
    ]
    cluster += [item for name in "ab" for item in (node_json(name), slice_json(name, shareable(1)))]
    running = replicas_json(2, "notebook", on="ab", **from_template("4gi"))
    assert len(ask("rebalance", [*cluster, *running, pod_json("train", **from_template("10gi"))])["evictions"]) == 1


def test_devices_behind_an_extended_resource_are_gathered():
    cluster = [class_json(extendedResourceName=GPU), *gpu_node("a", 8), *gpu_node("b", 8), MAKE_ROOM]
    assert moves(ask("rebalance", [*cluster, *notebooks("aab"), train()])) == [("notebook-2", "b", "a")]


def test_a_search_that_cannot_end_is_cut_short_and_says_so():
    """Enough is free in all, but it is one CPU on each node, and every pod asks for an even number."""
    nodes = [node_json(f"n{index}", 21) for index in range(12)]
    running = [
        pod_json(f"job-{index}-{cpus}", cpus, on=f"n{index}", owner=f"job-{cpus}")
        for index in range(12)
        for cpus in (2, 4, 6, 8)
    ]
    plan = ask("rebalance", [*nodes, *running, pod_json("large", 10), MAKE_ROOM])
    assert (plan["evictions"], len(plan["kept"])) == ([], 1)
    assert "reached its limit for default/large" in plan["warnings"][0]


def test_bad_arguments_are_named():
    with pytest.raises(BadInput, match=r"MakeRoomForPending.*maxMoves"):
        ask("rebalance", [policy_json({"MakeRoomForPending": {"maxMoves": 0}})])
    with pytest.raises(BadInput, match="MakeRoomForPending"):
        ask("rebalance", [policy_json({"MakeRoomForPendin": {}})])


def test_why_offers_the_same_moves_without_a_policy_and_for_a_chosen_node():
    objects = [*hosts("abc"), *notebooks("aabccc"), train()]
    remedy = ask("why", objects, pod="default/train")["remedies"][-1]
    move = {"pod": "default/notebook-2", "from": "b", "to": "c"}
    assert remedy == {"change": "moving default/notebook-2 from b to c", "fits": 1, "moves": [move]}
    remedy = ask("why", objects, pod="default/train", node="a")["remedies"][-1]
    assert [move["from"] for move in remedy["moves"]] == ["a", "a"]


def test_in_a_large_served_cluster_why_moves_pods_only_off_the_nearest_nodes_and_says_so(monkeypatch):
    monkeypatch.setattr("berth.questions.remedies._MOST_PODS_TO_SEARCH_ALL", 0)
    monkeypatch.setattr("berth.questions.remedies._PODS_IN_A_QUICK_SEARCH", 1)

    def why(on_b, **request):
        objects = [*hosts("abc"), *notebooks("aaccc", schedulerName="berth"), on_b, train(schedulerName="berth")]
        answer = ask("why", objects, pod="default/train", **request)
        return [move["from"] for move in answer["remedies"][-1].get("moves", ())], answer["warnings"]

    (movable,), unowned = notebooks("b", "other", schedulerName="berth"), pod_json("own", on="b", extra={GPU: 1})
    assert why(movable, served=True) == (["b"], [])
    assert why(unowned) == (["a", "a"], [])
    sources, (warning,) = why(unowned, served=True)
    assert sources == []
    assert "only from the 1 nearest node(s)" in warning


def test_estimate_says_what_moves_would_spare():
    cluster = [*hosts("ab"), *notebooks("ab"), group_json("gpu", 64, extra={GPU: 8}, price=30)]
    spared = ask("estimate", [*cluster, train()])["withMoves"]
    assert (len(spared["moves"]), spared["pods"], spared["scaleUp"]) == (1, ["default/train"], [])
    answer = ask("estimate", [*cluster, train(), train("second")])
    assert (answer["pricePerHour"], answer["withMoves"]["pricePerHour"]) == (60, 30)
    assert "withMoves" not in ask("estimate", [*cluster, train(), budget_json("notebook", 0)])


def test_estimate_mentions_no_moves_that_spare_nothing():
    cluster = [*hosts("ab"), *notebooks("ab"), group_json("gpu", 64, extra={GPU: 16})]
    assert "withMoves" not in ask("estimate", [*cluster, train(), train("second")])
