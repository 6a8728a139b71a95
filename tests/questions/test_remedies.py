"""A remedy, followed to the letter, works. These tests read its words, and share no code with what wrote them."""

import copy
import random
import re
from collections import Counter

import pytest

from berth.model.quantity import amount
from berth.model.selectors import HOSTNAME, ZONE
from tests.support.asking import ask, homes
from tests.support.objects import (
    GPU,
    REQUIRED,
    apart,
    gang,
    near,
    node_affinity,
    node_json,
    pod_json,
    replicas_json,
    spread,
    taint,
    workload_json,
)

BOTH_EFFECTS = "NoSchedule", "NoExecute"
DEATHS = "not ready", "unreachable", "only the condition", "deleted", "scaled down"


def killed(node, how):
    if how in ("not ready", "unreachable", "only the condition"):
        node["status"]["conditions"] = [{"type": "Ready", "status": "Unknown" if how == "unreachable" else "False"}]
    taints = node["spec"].setdefault("taints", [])
    if how in ("not ready", "unreachable"):
        taints += [taint(f"node.kubernetes.io/{how.replace(' ', '-')}", effect=effect) for effect in BOTH_EFFECTS]
    elif how == "scaled down":
        taints.append(taint("ToBeDeletedByClusterAutoscaler", "1700000000"))
    elif how == "deleted":
        node["metadata"]["deletionTimestamp"] = "2027-01-15T07:00:00Z"
    return node


def remedies(objects, **request):
    return {remedy["change"]: remedy["fits"] for remedy in ask("why", objects, pod="p", **request)["remedies"]}


def random_nodes(rng):
    nodes = []
    for index in range(rng.randint(1, 6)):
        taints = [
            taint(key, value, effect)
            for key, value in (("team", "a"), ("team", "b"), ("spot", ""))
            for effect in BOTH_EFFECTS
        ]
        node = node_json(
            f"n{index}",
            rng.choice([1, 2, 4, 8]),
            rng.choice(["2Gi", "3900M", "16Gi"]),
            zone=rng.choice("abc"),
            labels={"disk": rng.choice(["ssd", "hdd"])},
            extra={GPU: rng.randint(1, 2)} if rng.random() < 0.3 else None,
            taints=rng.sample(taints, rng.choice([0, 0, 0, 1, 2])),
            unschedulable=rng.random() < 0.2,
        )
        if node["spec"]["unschedulable"]:
            node["spec"]["taints"].append(taint("node.kubernetes.io/unschedulable"))
        nodes.append(node)
    dead = {node["metadata"]["name"] for node in nodes if rng.random() < 0.25}
    return [killed(node, rng.choice(DEATHS)) if node["metadata"]["name"] in dead else node for node in nodes], dead


def with_port(pod):
    pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    return pod


def random_pod(rng):
    def sometimes(chance, value):
        return value if rng.random() < chance else {}

    affinity = sometimes(0.2, node_affinity(ZONE, rng.choice("abc"))) | sometimes(0.1, near("db", ZONE))
    if rng.random() < 0.3:
        key = rng.choice([HOSTNAME, ZONE])
        affinity["podAntiAffinity"] = {
            REQUIRED: [apart(app, key)["podAntiAffinity"][REQUIRED][0] for app in ("web", "db")]
        }
    rules = [spread(**sometimes(0.3, {"minDomains": 4}))] if rng.random() < 0.5 else []
    rules += [spread(hard=False)] if rng.random() < 0.15 else []
    pod = pod_json(
        "p",
        rng.choice(["500m", "500m", "2", "4500m"]),
        rng.choice(["1Gi", "1Gi", "3Gi", "5G"]),
        labels={"app": "web"},
        extra=sometimes(0.2, {GPU: rng.randint(1, 3)}),
        nodeSelector=sometimes(0.3, {"disk": "ssd"}) | sometimes(0.1, {ZONE: "a"}),
        affinity=affinity,
        topologySpreadConstraints=rules,
    )
    return with_port(pod) if rng.random() < 0.15 else pod


def random_residents(rng, nodes):
    residents = []
    for index in range(rng.randint(0, 8)):
        labels, on = {"app": rng.choice(["web", "web", "db"])}, rng.choice(nodes)["metadata"]["name"]
        pod = pod_json(f"r{index}", rng.choice(["100m", "700m"]), "300Mi", labels=labels, on=on)
        residents.append(with_port(pod) if rng.random() < 0.3 else pod)
    return residents


def follow(words, spec, nodes):  # noqa: C901 - one case for each kind of remedy
    """Do what one part of a remedy says. Returns the kind of the change."""
    resources, affinity = spec["containers"][0]["resources"], spec["affinity"]
    rules = spec["topologySpreadConstraints"]

    def hard_rule(key):
        (rule,) = (rule for rule in rules if (rule["topologyKey"], rule["whenUnsatisfiable"]) == (key, "DoNotSchedule"))
        return rule

    match words.split():
        case [less, "less", resource]:
            name = resource.lower()
            left = amount(name, resources["requests"][name]) - amount(name, less)
            assert left > 0
            resources["requests"][name] = f"{left}m" if name == "cpu" else str(left)
            resources.get("limits", {}).pop(name, None)
            return f"less {name}"
        case ["not", "asking", "for", resource]:
            del resources["requests"][resource], resources["limits"][resource]
            return "not asking"
        case ["tolerating", spelt] | [spelt] if ":" in spelt:
            key, value, effect = re.fullmatch(r"([^=:]+)=?(.*):(\w+)", spelt).groups()
            spec.setdefault("tolerations", []).append({"key": key, "value": value, "effect": effect})
            return "tolerating"
        case ["uncordoning", *names]:
            for node in nodes:
                if node["metadata"]["name"] in [name.rstrip(",") for name in names] or not names:
                    taints = [other for other in node["spec"]["taints"] if "unschedulable" not in other["key"]]
                    node["spec"] = {"taints": taints}
            return "uncordoning"
        case ["dropping", "the", "nodeSelector", pair]:
            assert spec["nodeSelector"].pop(pair.partition("=")[0]) == pair.partition("=")[2]
            return "nodeSelector"
        case ["dropping", "the", "required", "node", "affinity"]:
            del affinity["nodeAffinity"]
        case ["dropping", "the", "host", "ports"]:
            del spec["containers"][0]["ports"][0]["hostPort"]
        case ["making", "the", "pod", "affinity", "preferred"]:
            affinity.update(near("db", ZONE, weight=1))
        case ["making", "the", "anti-affinity", "on", key, "preferred"]:
            assert {term["topologyKey"] for term in affinity["podAntiAffinity"][REQUIRED]} == {key}
            affinity.update(apart("web", key, weight=1))
            return "anti-affinity"
        case ["maxSkew", skew, "on", key]:
            hard_rule(key)["maxSkew"] = int(skew)
            return "maxSkew"
        case ["nodeTaintsPolicy", "Honor", "on", key]:
            hard_rule(key)["nodeTaintsPolicy"] = "Honor"
        case ["dropping", "minDomains", "on", key]:
            del hard_rule(key)["minDomains"]
        case ["dropping", "the", "DoNotSchedule", "constraint", "on", key]:
            rules.remove(hard_rule(key))
        case ["ScheduleAnyway", "on", key]:
            assert len(rules) == 1, "the API server refuses two constraints with one key and one action"
            hard_rule(key)["whenUnsatisfiable"] = "ScheduleAnyway"
        case _:
            raise AssertionError(f"nobody could follow this: {words}")
    return words


def check_remedies(seed):
    """Returns the kinds of change that it followed."""
    rng = random.Random(seed)
    nodes, dead = random_nodes(rng)
    residents, pod = random_residents(rng, nodes), random_pod(rng)
    only = rng.choice(nodes)["metadata"]["name"] if rng.random() < 0.2 else ""
    wanted = ({only} if only else {node["metadata"]["name"] for node in nodes}) - dead

    def fitting(nodes, pod):
        return wanted & set(ask("explain", [*nodes, *residents, pod])["pods"][0]["feasible"])

    given = ask("why", [*nodes, *residents, pod], pod="p", node=only)["remedies"]
    assert len({remedy["change"] for remedy in given}) == len(given), seed
    assert not (given and fitting(nodes, pod)), seed
    kinds = []
    for remedy in given:
        assert not re.search("|".join(["node.kubernetes.io/", "ToBeDeleted", *dead]), remedy["change"]), (seed, remedy)
        changed_nodes, changed = copy.deepcopy((nodes, pod))
        parts = [follow(words, changed["spec"], changed_nodes) for words in remedy["change"].split(" and ")]
        assert len(fitting(changed_nodes, changed)) == remedy["fits"] > 0, (seed, remedy)
        kinds += [*parts, *(["several"] if len(set(parts)) > 1 else [])]
    return kinds


def test_on_random_clusters_each_remedy_works_as_written_and_is_given_once():
    followed = Counter(kind for seed in range(200) for kind in check_remedies(seed))
    assert len(followed) == 17, f"the clusters no longer bring about every kind of remedy: {followed}"


@pytest.mark.parametrize("how", DEATHS)
def test_no_remedy_leads_to_a_dead_node(how):
    dead = killed(node_json("dead", 8, labels={"disk": "hdd"}), how)
    small = node_json("small", 1, labels={"disk": "ssd"})
    assert remedies([dead, small, pod_json("p", 2, nodeSelector={"disk": "ssd"})]) == {"1 less CPU": 1}
    assert remedies([dead, small, pod_json("p", 2)]) == {"1 less CPU": 1}
    assert remedies([dead, small, pod_json("p", 9)], node="dead") == {}


def test_a_taint_that_tells_of_a_nodes_condition_is_not_to_be_tolerated():
    keys = "node.kubernetes.io/disk-pressure", "node.cilium.io/agent-not-ready", "karpenter.sh/disrupted"
    assert remedies([*(node_json(f"n{n}", taints=[taint(key)]) for n, key in enumerate(keys)), pod_json("p")]) == {}


def test_a_node_with_two_taints_needs_both_tolerations():
    node = node_json("a", taints=[taint("team", "ml", effect) for effect in BOTH_EFFECTS])
    assert remedies([node, pod_json("p")]) == {"tolerating team=ml:NoExecute and team=ml:NoSchedule": 1}


def test_the_taint_that_helps_is_found_among_many():
    nodes = [node_json(f"n{index:02}", 1, taints=[taint("team", str(index))]) for index in range(40)]
    nodes.append(node_json("z", 8, taints=[taint("team", "z")]))
    assert remedies([*nodes, pod_json("p", 2)]) == {"tolerating team=z:NoSchedule": 1}


def test_uncordoning_names_the_nodes_if_it_does_not_mean_them_all():
    nodes = [node_json("a", unschedulable=True), killed(node_json("b", unschedulable=True), "only the condition")]
    assert remedies([*nodes, pod_json("p")]) == {"uncordoning a": 1}


def test_several_changes_are_joined_only_if_no_one_is_enough():
    node = node_json("a", 2, taints=[taint("spot")])
    pod = pod_json("p", 3, nodeSelector={"disk": "ssd"}, affinity=apart("web"))
    assert remedies([node, pod]) == {
        "1 less CPU and tolerating spot:NoSchedule and dropping the nodeSelector disk=ssd": 1
    }


def test_the_least_skew_that_helps_is_given():
    nodes = [node_json("a", zone="a"), killed(node_json("b", zone="b"), "unreachable")]
    pod = pod_json("p", labels={"app": "web"}, topologySpreadConstraints=[spread()])
    assert list(remedies([*nodes, *replicas_json(3, on="aaa"), pod])) == [
        f"maxSkew 4 on {ZONE}",
        f"nodeTaintsPolicy Honor on {ZONE}",
        f"ScheduleAnyway on {ZONE}",
    ]


def test_a_daemonsets_pod_is_not_sent_to_another_node():
    pod = pod_json("p", 2, owner="DaemonSet/agent", affinity=node_affinity(HOSTNAME, "a"))
    assert remedies([node_json("a", 1), node_json("b", 8), pod]) == {"1 less CPU": 1}


def test_a_running_pod_that_fits_elsewhere_needs_no_remedy():
    nodes = [node_json("a", unschedulable=True), node_json("b"), node_json("c", taints=[taint("spot")])]
    assert remedies([*nodes, pod_json("p", on="a")]) == {}


def test_a_remedy_for_a_gangs_member_places_the_whole_gang():
    nodes = [node_json("a"), node_json("b", taints=[taint("spot")]), node_json("c", 1, taints=[taint("tiny")])]

    def members(**fields):
        return [pod_json(name, 3, **gang("g", 2), **fields) for name in "pq"]

    assert remedies([*nodes, *members()]) == {"tolerating spot:NoSchedule": 2}
    assert homes(ask("simulate", [*nodes, *members(tolerations=[taint("spot")])])).keys() == {"p", "q"}


def test_a_remedy_is_for_the_pod_of_a_workload_too():
    objects = [node_json("a"), workload_json("Deployment", "web", pod_json("", 5))]
    assert ask("why", objects, pod="deploy/web")["remedies"] == [{"change": "1 less CPU", "fits": 1}]
