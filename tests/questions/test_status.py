"""`berth status`."""

import random

import pytest
from msgspec.structs import replace

from berth.model.controls import Controls
from berth.model.outage import Outage
from berth.model.reservation import Reservation
from tests.support.asking import NOW, ask
from tests.support.commands import printed, snapshot_json
from tests.support.objects import GPU, group_json, node_json, pod, pod_json, replicas_json, resource, taint

GI = 2**30
DRA = "resource.k8s.io/v1"


def dead(node):
    node["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    return node


def test_requests_and_free_capacity_are_summed_by_pool_and_zone():
    nodes = [node_json(name, zone=name[0], labels={"pool": "main"}) for name in ("a1", "a2", "b1")]
    nodes.append(node_json("g", 8, zone="b", labels={"karpenter.sh/nodepool": "gpu"}, extra={GPU: 4}))
    pods = [
        pod_json("x", "1500m", "1Gi", on="a1"),
        pod_json("y", 2, "2Gi", on="g", extra={GPU: 3}),
        pod_json("waits", 1),
    ]
    pods.append(pod_json("done", 2, on="a2", status={"phase": "Succeeded"}))
    answer = ask("status", [group_json("main"), *nodes, *pods])
    assert [(row["pool"], row["zone"], row["nodes"], row["cpu"]["free"]) for row in answer["pools"]] == [
        ("gpu", "b", 1, 6),
        ("main", "a", 2, 6.5),
        ("main", "b", 1, 4),
    ]
    assert [(row["zone"], row["memory"]["requested"]) for row in answer["zones"]] == [("a", GI), ("b", 2 * GI)]
    assert answer["total"]["gpus"] == answer["total"]["extended"][GPU] == {"allocatable": 4, "requested": 3, "free": 1}
    assert answer["bound"] == 2


@pytest.mark.parametrize(
    "label",
    [
        "karpenter.sh/nodepool",
        "eks.amazonaws.com/nodegroup",
        "cloud.google.com/gke-nodepool",
        "kubernetes.azure.com/agentpool",
        "node.kubernetes.io/instance-type",
    ],
)
def test_without_node_groups_a_pool_is_known_by_its_label(label):
    node = node_json("a", labels={"node.kubernetes.io/instance-type": "m6a.large", label: "mine"})
    assert [row["pool"] for row in ask("status", [node, node_json("b")])["pools"]] == ["", "mine"]


def test_what_no_pod_can_have_is_not_free():
    nodes = [
        node_json("ok"),
        node_json("full"),
        node_json("cordoned", 64, unschedulable=True),
        dead(node_json("dead", 64)),
    ]
    reserved = snapshot_json(Reservation.of("scale-up", pod("later", 1), "ok", NOW))
    answer = ask("status", [*nodes, reserved, pod_json("x", 5, on="full"), pod_json("y", 2, on="cordoned")])
    assert answer["total"]["cpu"] == {"allocatable": 136, "requested": 7, "free": 3}
    assert answer["total"]["unavailable"] == {"cordoned": 1, "not ready": 1}
    assert {(largest["node"], largest["cpu"]) for largest in answer["largest"]} == {("ok", 3)}


@pytest.mark.parametrize("seed", range(20))
def test_the_largest_pod_fits_and_a_larger_one_does_not(seed):
    rng = random.Random(seed)
    objects = [node_json("small", 1, "1Gi")]
    for index in range(6):
        taints = [taint("special")] if rng.random() < 0.3 else []
        sizes = {"pods": rng.choice([1, 110]), "extra": {GPU: rng.randint(0, 4)}, "unschedulable": rng.random() < 0.2}
        objects.append(node_json(f"n{index}", rng.randint(2, 16), f"{rng.randint(4, 64)}Gi", taints=taints, **sizes))
        objects.append(pod_json(f"p{index}", f"{rng.randint(1, 1900)}m", f"{rng.randint(1, 4000)}Mi", on=f"n{index}"))

    def feasible(largest, requests):
        tolerations = [taint("special")] if largest["by"] == GPU else []
        probe = pod_json(
            "probe", f"{requests['cpu']}m", requests["memory"], extra={GPU: requests[GPU]}, tolerations=tolerations
        )
        return ask("explain", [*objects, probe])["pods"][0]["feasible"]

    found = ask("status", objects)["largest"]
    assert [largest["by"] for largest in found[:2]] == ["cpu", "memory"]
    for largest in found:
        requests = {"cpu": round(largest["cpu"] * 1000), "memory": int(largest["memory"]), GPU: int(largest["gpus"])}
        assert largest["node"] in feasible(largest, requests)
        assert not feasible(largest, {"cpu": 1, "memory": 1, GPU: 0, largest["by"]: requests[largest["by"]] + 1})


def test_gpus_of_resource_slices_count_and_the_largest_pod_leaves_out_a_tainted_one():
    def devices(driver, count):
        listed = [{"name": f"d{index}"} for index in range(count)]
        listed[-1]["taints"] = [{"key": "broken", "effect": "NoSchedule"}]
        pool = {"name": "a", "generation": 1, "resourceSliceCount": 1}
        return resource(
            DRA, "ResourceSlice", driver, spec={"driver": driver, "nodeName": "a", "pool": pool, "devices": listed}
        )

    driver = "gpu.example.com"
    selects = {"selectors": [{"cel": {"expression": f'device.driver == "{driver}"'}}]}
    spec = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": driver}}]}}
    result = {"request": "gpu", "driver": driver, "pool": "a", "device": "d0"}
    objects = [node_json("a"), devices(driver, 4), devices("net.example.com", 2)]
    objects.append(resource(DRA, "DeviceClass", driver, spec=selects))
    allocated = {"allocation": {"devices": {"results": [result]}}}
    objects.append(resource(DRA, "ResourceClaim", "taken", "default", spec=spec, status=allocated))
    answer = ask("status", objects)
    assert answer["total"]["gpus"] == {"allocatable": 4, "requested": 1, "free": 3}
    assert (answer["largest"][-1]["by"], answer["largest"][-1]["gpus"]) == (driver, 2)


def test_nodes_on_their_way_are_ordered_or_starting():
    joined = {"creationTimestamp": "2027-01-15T07:58:00Z"}
    nodes = [
        node_json("old", labels={"pool": "main"}),
        dead(node_json("new", labels={"pool": "main"}, metadata=joined)),
    ]
    objects = [group_json("main", status={"targetSize": 5}), *nodes]
    assert ask("status", objects)["coming"] == [{"pool": "main", "ordered": 3, "starting": ["new"]}]
    assert "Nodes on their way: 3 ordered, 1 starting (4 in main)" in printed(objects, "status")


def troubles(count):
    outages = [Outage(name=f"kind{index}s.example.com", kind="PodGroup", why="403 " * 40) for index in range(count)]
    return snapshot_json(Controls(paused=("binds", "scaling")), replace(pod("unsure"), unfenced=True), *outages)


def test_what_is_paused_or_degraded_is_said_once():
    objects = [node_json("a"), troubles(1), group_json("spot", status={"failure": "out of stock"})]
    answer = ask("status", objects)
    assert answer["paused"] == ["binds", "scaling"]
    assert [cause["reason"] for cause in answer["degraded"]] == ["Unfenced", "Outage", "ScaleUpFailed"]
    text = "\n".join(printed(objects, "status"))
    assert text.count("kind0s.example.com") == text.count("not fenced") == text.count("Paused: binds, scaling") == 1


def test_a_namespace_narrows_the_pods_but_not_the_capacity():
    pods = [pod_json("x", 1, on="a"), pod_json("y", 9), pod_json("z", 9, namespace="lab")]
    answer = ask("status", [node_json("a"), *pods], namespace="lab")
    assert (answer["bound"], [group["pods"] for group in answer["pending"]]) == (0, [["lab/z"]])
    assert answer["total"]["cpu"]["free"] == 3


def test_a_cluster_without_nodes_has_a_status():
    assert printed([pod_json("p")], "status")[0] == "0 nodes, 0 pods on them, 1 pending"


def test_a_large_and_troubled_cluster_takes_one_screen_whose_rows_add_up():
    objects = [troubles(9), *(group_json(f"ordered-{index}", status={"targetSize": 9}) for index in range(30))]
    for index in range(300):
        labels = {"cloud.google.com/gke-nodepool": f"a-pool-with-a-very-long-name-indeed-{'x' * 20}-{index % 100}"}
        extra = {f"vendor{index % 5}.com/gpu": 8000}
        zone = f"northamerica-northeast1-{index % 7}"
        objects.append(
            node_json(
                f"{'n' * 60}{index}", 9600, "900Ti", zone=zone, labels=labels, extra=extra, unschedulable=index < 9
            )
        )
    for index in range(30):
        objects += replicas_json(
            2, f"{'w' * 50}-{index}", cpu=9999, annotations={"berth.dev/min-members": "none"} if index % 2 else None
        )
    lines = printed(objects, "status")
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 100
    table = [line.split() for line in lines if line.endswith("000")]
    by_pool = sum(int(row[-1]) for row in table if row[0] != "all")
    by_zone = sum(int(row[-1]) for row in table[:-1] if row[0] == "all")
    assert by_pool == by_zone == int(table[-1][-1]) == 291 * 8000
