"""`berth node` and `berth gangs`, and what counts as one GPU."""

import pytest

from berth.model.errors import NotFound
from berth.model.reservation import Reservation
from tests.support.asking import NOW, ask
from tests.support.commands import printed, snapshot_json
from tests.support.device_objects import class_json, device, gpus, partitioned, running_with, shareable, slice_json
from tests.support.objects import GPU, gang, node_json, pod, pod_json, taint


def consuming(name, *counter_sets):
    consumes = [{"counterSet": counter_set, "counters": {"n": {"value": 1}}} for counter_set in counter_sets]
    return device(name, fields={"consumesCounters": consumes})


def with_counters(*devices):
    counter_sets = [{"name": name, "counters": {"n": {"value": 2}}} for name in ("gpu-0", "gpu-1", "power")]
    return {"devices": list(devices), "sharedCounters": counter_sets}


@pytest.mark.parametrize(
    ("published", "held", "expected"),
    [
        ({"devices": gpus(3)}, ["gpu-0"], (3, 1)),
        (partitioned(2), ["gpu-0-a"], (2, 1)),
        (partitioned(2), ["gpu-0-a", "gpu-0-b"], (2, 1)),
        (partitioned(2), ["gpu-0-all", "gpu-1-b"], (2, 2)),
        (
            {"devices": [device(f"mig-{index}", parentUUID=f"GPU-{index // 3}") for index in range(6)]},
            ["mig-4"],
            (2, 1),
        ),
        (
            with_counters(consuming("x", "gpu-0"), consuming("y", "gpu-1"), consuming("xy", "gpu-0", "gpu-1")),
            ["xy"],
            (2, 2),
        ),
        (with_counters(consuming("x", "gpu-0", "power"), consuming("y", "gpu-1", "power")), ["x"], (2, 1)),
    ],
)
def test_a_gpu_counts_once_however_it_is_divided(published, held, expected):
    objects = [
        class_json("gpu.example.com"),
        node_json("a"),
        slice_json("a", **published),
        *running_with("p", "a", *held),
    ]
    answer, (total, requested) = ask("status", objects), expected
    assert answer["total"]["gpus"] == {"allocatable": total, "requested": requested, "free": total - requested}
    assert max(largest["gpus"] for largest in answer["largest"]) == total - requested


def test_a_node_shows_its_pods_and_reservations():
    reserved = snapshot_json(Reservation.of("preemption", pod("next", 1), "a", NOW))
    node = node_json("a", zone="z", extra={GPU: 2}, taints=[taint("special")], labels={"agentpool": "main"})
    pods = [pod_json("small", on="a", namespace="shop", owner="web"), pod_json("large", 2, on="a", extra={GPU: 1})]
    objects = [reserved, node, node_json("b"), *pods, pod_json("elsewhere", on="b")]
    answer = ask("node", objects, name="a")
    assert [(row["pod"], row["state"], row["cpu"], row["extended"]) for row in answer["pods"]] == [
        ("default/large", "Running", 2, {GPU: "1"}),
        ("default/next", "Reserved", 1, {}),
        ("shop/small", "Running", 0.1, {}),
    ]
    assert (answer["usage"]["pool"], answer["usage"]["zone"], answer["taints"]) == ("main", "z", ["special:NoSchedule"])
    assert answer["usage"]["cpu"] == {"allocatable": 4, "requested": 2.1, "free": 0.9}
    assert [row["owner"] for row in ask("node", objects, name="node/a", namespace="shop")["pods"]] == [
        "replicaset/shop/web"
    ]
    assert ["cpu", "4", "2100m", "900m"] in [line.split() for line in printed(objects, "node", "a")]


def test_a_node_shows_who_holds_each_device():
    published = partitioned(1)
    published["devices"] += [device("bad", fields={"taints": [taint("broken")]}), *shareable(1)]
    answer = ask("node", [node_json("a"), slice_json("a", **published), *running_with("p", "a", "gpu-0-a")], name="a")
    assert [(row["device"], row["state"], row["pods"]) for row in answer["devices"]] == [
        ("gpu-0-all", "Overlapped", []),
        ("gpu-0-a", "Allocated", ["default/p"]),
        ("gpu-0-b", "Free", []),
        ("bad", "Tainted", []),
        ("gpu-0", "Free", []),
    ]


def test_an_unknown_node_gets_a_suggestion():
    with pytest.raises(NotFound, match='there is no node "node-l"; did you mean "node-1"'):
        ask("node", [node_json("node-1")], name="node-l")


def test_each_gang_has_a_state_and_says_why_it_waits():
    def members(name, size, count, cpu="100m", bound=0, **fields):
        nodes = ["a"] * bound + [None] * (count - bound)
        return [pod_json(f"{name}-{index}", cpu, on=on, **gang(name, size), **fields) for index, on in enumerate(nodes)]

    objects = [node_json("a"), pod_json("alone"), *members("runs", 2, 2, bound=2), *members("large", 2, 2, cpu=3)]
    objects += [*members("short", 3, 2, namespace="lab"), *members("broken", 3, 1, bound=1)]
    gangs = ask("gangs", objects)["gangs"]
    assert [(row["name"], row["state"], row["minMembers"], row["bound"], row["pending"]) for row in gangs] == [
        ("default/broken", "Partial", 3, 1, 0),
        ("default/large", "Pending", 2, 0, 2),
        ("lab/short", "Incomplete", 3, 0, 2),
        ("default/runs", "Scheduled", 2, 2, 0),
    ]
    assert "Insufficient cpu" in gangs[1]["causes"][0]["message"]
    assert [row["name"] for row in ask("gangs", objects, namespace="lab")["gangs"]] == ["lab/short"]
    assert printed(objects, "gangs")[0] == "4 gangs, 3 not scheduled"
