"""`berth compare`."""

import json
import random

import pytest

from berth.model.errors import BadInput
from berth.questions.requests import ConfigFile
from tests.support.asking import ask, config_json
from tests.support.commands import run_here
from tests.support.objects import (
    apart,
    claim_json,
    claim_volumes,
    gang,
    local_volume_json,
    near,
    node_json,
    pod_json,
    replicas_json,
    resource,
    storage_class_json,
)

SPREAD = {}
PACK = {
    "plugins": {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeResourcesFit"}]}},
    "pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}],
}
NODES = [node_json(name, zone=name[0]) for name in ("a1", "a2", "b1", "b2")]
WEB = replicas_json(4, cpu=1, on=["a1", "a1", "a2", "a2"])


def config_file(name, *profiles, **top):
    return ConfigFile(name, json.dumps(config_json(profiles=list(profiles), **top)))


def compare(objects, first=SPREAD, second=PACK, **request):
    return ask("compare", objects, first=config_file("a.yaml", first), second=config_file("b.yaml", second), **request)


def nodes_used(answer):
    return [layout["nodesUsed"] for layout in answer["layouts"]]


def left_out(answer):
    return [[entry["pod"] for entry in layout["leftOut"]] for layout in answer["layouts"]]


def test_packing_saves_nodes_and_costs_spread():
    answer = compare([*NODES, *WEB])
    assert [layout["name"] for layout in answer["layouts"]] == ["today", "a.yaml", "b.yaml"]
    assert nodes_used(answer) == [2, 4, 1]
    zones, nodes = zip(*(layout["spread"] for layout in answer["layouts"]), strict=True)
    assert [(spread["inOne"], spread["largestShare"]) for spread in zones] == [(1, 1), (0, 0.5), (1, 1)]
    assert [(spread["inOne"], spread["largestShare"]) for spread in nodes] == [(0, 0.5), (0, 0.25), (1, 1)]
    assert (nodes[2]["examples"], answer["warnings"]) == (["ReplicaSet/default/web"], [])


def test_what_is_free_beside_a_used_up_resource_is_stranded():
    nodes = [node_json(name, extra={"example.com/gpu": 2}) for name in ("full", "half", "empty")]
    pods = [
        pod_json("build", 3, "1Gi", on="full"),
        pod_json("train-0", 1, "1Gi", extra={"example.com/gpu": 1}, on="full"),
        pod_json("train-1", 1, "1Gi", extra={"example.com/gpu": 1}, on="half"),
    ]
    today = compare([*nodes, *pods])["layouts"][0]["resources"]
    assert [(entry["resource"], entry["free"], entry["stranded"]) for entry in today] == [
        ("cpu", "3", "0"),
        ("memory", "29Gi", "14Gi"),
        ("example.com/gpu", "2", "1"),
    ]
    assert (today[2]["strandedShare"], today[2]["typicalPod"]["cpu"]) == (0.1667, "1")


def test_daemon_set_and_mirror_pods_stay_and_take_capacity_but_use_no_node():
    daemons = [pod_json(f"log-{name}", 1, on=name, owner="DaemonSet/log") for name in ("a1", "a2", "b1")]
    mirror = pod_json("etcd", 1, on="b2", annotations={"kubernetes.io/config.mirror": "x"})
    answer = compare([*NODES, *WEB, *daemons, mirror])
    assert (answer["pods"], answer["staying"], nodes_used(answer)) == (4, 4, [2, 4, 2])


def test_a_bound_volume_holds_its_pod_even_if_older_pods_would_fill_its_node():
    claim = claim_json("data", "local", metadata={"annotations": {"pv.kubernetes.io/bind-completed": "yes"}})
    claim["spec"]["volumeName"] = "disk"
    database = pod_json("zz", 1, on="b2", volumes=claim_volumes("data"))
    for host in ("a1", "b2"):
        storage = [storage_class_json("local"), local_volume_json("disk", "local", host), claim]
        answer = compare([*NODES, *WEB, *storage, database])
        assert (left_out(answer), nodes_used(answer)[2]) == ([[], [], []], 2)
    gone = [storage_class_json("local"), local_volume_json("disk", "local", "elsewhere"), claim]
    assert left_out(compare([*NODES, *gone, database])) == [[], ["default/zz"], ["default/zz"]]


def test_a_pod_whose_claim_is_not_in_the_input_stays():
    answer = compare([*NODES, *WEB, pod_json("db", on="b2", volumes=claim_volumes("data"))])
    assert (answer["staying"], left_out(answer)) == (1, [[], [], []])
    assert "such as default/db, stay where they are" in answer["warnings"][0]


def test_spreading_can_leave_a_large_pod_out():
    pods = [*WEB, pod_json("zz-large", 4, on="b1")]
    answer = compare([*NODES, *pods])
    assert left_out(answer) == [[], ["default/zz-large"], []]
    assert answer["layouts"][1]["leftOut"][0]["message"].startswith("0/4 nodes are available: 4 Insufficient cpu.")


def test_hard_rules_hold_and_a_pod_may_follow_a_later_one():
    databases = replicas_json(3, "db", on=["a1", "a2", "b1"], affinity=apart("db"))
    answer = compare([*NODES, *databases, pod_json("cache", on="a1", affinity=near("db"))])
    assert (nodes_used(answer)[2], left_out(answer)) == (3, [[], [], []])


@pytest.mark.parametrize("pod_group", [False, True])
def test_a_gang_does_not_wait_for_members_that_have_finished(pod_group):
    members = [pod_json(f"train-{index}", on="a1", **gang("train", 4)) for index in range(2)]
    group = resource("scheduling.x-k8s.io/v1alpha1", "PodGroup", "train", "default", spec={"minMember": 4})
    assert left_out(compare([*NODES, *members, *[group] * pod_group])) == [[], [], []]


def test_a_gang_is_left_out_whole():
    members = [pod_json(f"zz-{index}", 2, on=node, **gang("train", 5)) for index, node in enumerate(["b1", "b2"] * 2)]
    members.append(pod_json("zz-4", 2, on="a1", **gang("train", 5)))
    assert [len(pods) for pods in left_out(compare([*NODES, *WEB, *members]))] == [0, 5, 0]


def test_the_names_of_single_profiles_do_not_matter():
    named = compare([*NODES, *WEB], {"schedulerName": "default-scheduler"}, {"schedulerName": "other", **PACK})
    assert (nodes_used(named), named["warnings"]) == ([2, 4, 1], [])


def test_a_profile_that_no_pod_names_is_reported():
    both = config_file("b.yaml", {"schedulerName": "default-scheduler"}, {"schedulerName": "pack", **PACK})
    answer = ask("compare", [*NODES, *WEB], first=config_file("a.yaml", SPREAD), second=both)
    assert answer["layouts"][2]["profiles"] == {"default-scheduler": 4, "pack": 0}
    assert answer["warnings"] == ["b.yaml: no pod used the profile pack; to try it, make it the only one"]


def test_the_order_of_the_input_does_not_matter():
    chance = random.Random(1)
    pods = [
        pod_json(
            f"p{index}", f"{chance.randint(1, 15)}00m", f"{chance.randint(1, 6)}Gi", on="a1", owner=f"w{index % 3}"
        )
        for index in range(20)
    ]
    objects = [*NODES, *pods]
    assert compare(objects) == compare(chance.sample(objects, len(objects)))


def test_only_the_pods_in_scope_move():
    other = pod_json("other", namespace="lab", on="b2")
    for scope in ({"namespace": "default"}, {"selector": "app=web"}):
        answer = compare([*NODES, *WEB, other], **scope)
        assert (answer["pods"], answer["staying"], nodes_used(answer)) == (4, 1, [3, 4, 2])


def test_pods_that_do_not_run_have_no_part():
    done = pod_json("done", on="b1", status={"phase": "Succeeded"})
    leaving = pod_json("leaving", on="b2", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})
    answer = compare([*NODES, done, leaving, pod_json("pending")])
    assert (answer["pods"], nodes_used(answer), len(answer["warnings"])) == (0, [0, 0, 0], 2)


def test_the_two_replica_sets_of_a_deployment_are_one_workload():
    pods = [
        pod_json(f"web-{revision}", on="a1", owner=f"web-{revision}", labels={"pod-template-hash": revision})
        for revision in ("old", "new")
    ]
    assert compare([*NODES, *pods])["layouts"][0]["spread"][0]["examples"] == ["Deployment/default/web"]


def test_extenders_are_not_asked():
    second = config_file("b.yaml", SPREAD, extenders=[{"urlPrefix": "http://127.0.0.1:1", "filterVerb": "filter"}])
    answer = ask("compare", [*NODES, *WEB], first=config_file("a.yaml", SPREAD), second=second)
    assert answer["warnings"] == ["b.yaml: 1 extender(s) were not asked"]
    with pytest.raises(BadInput, match="--call-extenders"):
        compare([*NODES, *WEB], call_extenders=True)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (None, "No such file"),
        ("", "expected one document"),
        ("kind: Pod", "expected KubeSchedulerConfiguration"),
        (json.dumps(config_json({"plugins": {"score": {"enabled": [{"name": "Nope"}]}}})), 'unknown plugin "Nope"'),
    ],
)
def test_bad_input_names_the_file(tmp_path, text, complaint):
    good, bad, cluster = tmp_path / "good.yaml", tmp_path / "bad.yaml", tmp_path / "cluster.json"
    good.write_text(json.dumps(config_json()))
    cluster.write_text(json.dumps(NODES))
    if text is not None:
        bad.write_text(text)
    result = run_here("compare", good, bad, "-f", cluster)
    assert result.exit_code == 2
    assert result.output.startswith(f"berth: {bad}: ")
    assert complaint in result.output


def test_devices_are_given_back_and_allocated_anew():
    api = "resource.k8s.io/v1"
    objects = [*NODES, resource(api, "DeviceClass", "gpu", spec={})]
    for node, count in (("a1", 2), ("b1", 1)):
        devices = [{"name": f"gpu-{index}"} for index in range(count)]
        pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": "example.com", "nodeName": node, "pool": pool, "devices": devices}
        objects.append(resource(api, "ResourceSlice", node, spec=spec))
    for node in ("a1", "b1"):
        result = {"request": "gpu", "driver": "example.com", "pool": node, "device": "gpu-0"}
        on_its_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        allocation = {"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [on_its_node]}}
        spec = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}
        objects.append(resource(api, "ResourceClaim", node, "default", spec=spec, status={"allocation": allocation}))
        objects.append(pod_json(f"on-{node}", 1, on=node, resourceClaims=[{"name": "gpu", "resourceClaimName": node}]))
    answer = compare(objects)
    assert (nodes_used(answer), left_out(answer)) == ([2, 2, 1], [[], [], []])
