import pytest

from berth.model.selectors import ZONE
from tests.support.asking import NOW, ask, engine_with, feasible, homes, placed, plan
from tests.support.objects import (
    claim_json,
    claim_volumes,
    local_volume_json,
    node_json,
    parse,
    pod,
    pod_json,
    resource,
    storage_class_json,
    workload_json,
    zones,
)

LOCAL, CSI = storage_class_json("local"), storage_class_json("csi", "disk.example.com")


def cluster(*objects):
    return engine_with(*zones("a", "b", "c"), *map(parse, objects))


def user(*claims, name="p"):
    return pod(name, volumes=claim_volumes(*claims))


def test_the_smallest_volume_that_will_do_is_held_and_no_other_claim_gets_it():
    volumes = [local_volume_json(f"v{size}", "local", "b0", f"{size}Gi") for size in (9, 1, 3)]
    engine = cluster(LOCAL, *volumes, *(claim_json(name, "local", "2Gi") for name in "xyz"))
    decisions = plan(engine, [user(name, name=name) for name in "xyz"])
    assert placed(decisions) == {"x": "b0", "y": "b0"}
    assert [decisions[name].allocations[0].value for name in "xy"] == ["v3", "v9"]
    assert "didn't find available persistent volumes to bind" in decisions["z"].message


def test_two_claims_of_one_pod_need_two_volumes_on_one_node():
    volumes = [local_volume_json(f"v{i}", "local", host) for i, host in enumerate(["a0", "b0", "b0"])]
    assert feasible(cluster(LOCAL, *volumes, claim_json("x", "local"), claim_json("y", "local")), user("x", "y")) == [
        "b0"
    ]


def test_a_volume_is_made_only_where_the_class_allows():
    allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": ["a", "c"]}]}]
    assert feasible(cluster(CSI | {"allowedTopologies": allowed}, claim_json("x", "csi")), user("x")) == ["a0", "c0"]


def test_and_only_where_there_is_capacity():
    driver = resource("storage.k8s.io/v1", "CSIDriver", "disk.example.com", spec={"storageCapacity": True})
    capacities = [
        resource(
            "storage.k8s.io/v1",
            "CSIStorageCapacity",
            zone,
            storageClassName="csi",
            capacity=size,
            nodeTopology={"matchLabels": {ZONE: zone}},
        )
        for zone, size in (("a", "1Gi"), ("b", "9Gi"))
    ]
    assert feasible(cluster(CSI, driver, *capacities, claim_json("x", "csi", "5Gi")), user("x")) == ["b0"]


def test_pods_that_share_a_claim_that_is_being_made_go_to_one_node():
    nodes = placed(plan(cluster(CSI, claim_json("x", "csi")), [user("x", name="p"), user("x", name="q")]))
    assert nodes["p"] == nodes["q"]


def test_an_attach_limit_counts_volumes_still_to_be_made():
    drivers = [{"name": "disk.example.com", "allocatable": {"count": 1}}]
    limits = [resource("storage.k8s.io/v1", "CSINode", name, spec={"drivers": drivers}) for name in ("a0", "b0", "c0")]
    decisions = plan(
        cluster(CSI, *limits, *(claim_json(name, "csi") for name in "wxyz")), [user(x, name=x) for x in "wxyz"]
    )
    assert sorted(placed(decisions).values()) == ["a0", "b0", "c0"]
    assert "exceed max volume count" in decisions["z"].message


@pytest.mark.parametrize(
    ("objects", "volume", "message"),
    [
        ([], claim_volumes("x")[0], 'persistentvolumeclaim "x" not found'),
        ([claim_json("x", "")], claim_volumes("x")[0], "pod has unbound immediate PersistentVolumeClaims"),
        (
            [],
            {"name": "x", "ephemeral": {}},
            'waiting for ephemeral volume controller to create the persistentvolumeclaim "p-x"',
        ),
        (
            [CSI, claim_json("p-x", "csi")],
            {"name": "x", "ephemeral": {}},
            "PVC default/p-x was not created for pod default/p (pod is not owner)",
        ),
    ],
)
def test_a_claim_that_cannot_be_used(objects, volume, message):
    assert (
        cluster(*objects).evaluate(pod("p", volumes=[volume]), NOW).message() == f"0/3 nodes are available: {message}."
    )


@pytest.mark.parametrize(("read_only", "nodes"), [(True, ["a0", "b0", "c0"]), (False, ["b0", "c0"])])
def test_an_inline_disk_is_shared_only_for_reading(read_only, nodes):
    def disk(read_only):
        return [{"name": "d", "gcePersistentDisk": {"pdName": "d", "readOnly": read_only}}]

    assert feasible(cluster(pod_json("there", on="a0", volumes=disk(True))), pod("p", volumes=disk(read_only))) == nodes


def test_a_stateful_sets_pods_get_claims_of_their_own():
    template = claim_json("data", "local")
    stateful = workload_json("StatefulSet", "db", replicas=3, volumeClaimTemplates=[template])
    volumes = [local_volume_json(f"v-{host}", "local", host) for host in "ab"]
    assert sorted(homes(ask("simulate", [*map(node_json, "abc"), LOCAL, *volumes, stateful])).values()) == ["a", "b"]
