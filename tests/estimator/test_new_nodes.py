"""A new node is like a real one."""

import pytest
from msgspec.structs import replace

from berth.estimator.catalog.prices import Prices, Rates
from berth.model.instance_types import INSTANCE_TYPE
from berth.model.selectors import HOSTNAME
from berth.model.well_known import ARCH, OS
from tests.support.asking import ask, engine_with
from tests.support.objects import (
    GPU,
    apart,
    claim_json,
    claim_volumes,
    group_json,
    machine_deployment_json,
    machine_json,
    node_json,
    parse,
    pod_json,
    replicas_json,
    resource,
    storage_class_json,
    taint,
)

LIKE_MEMBERS = resource("berth.dev/v1", "NodeGroup", "a", spec={"maxSize": 10, "nodeSelector": {"pool": "a"}})
DISK_HOST = "topology.disk.example/host-id"


def growth(*objects):
    return {increase["group"]: increase["add"] for increase in ask("estimate", objects)["scaleUp"]}


def full(name, cpu=4, labels=None, **fields):
    """A member of the group a, and the pod that fills it."""
    return node_json(name, cpu, labels={"pool": "a", **(labels or {})}, **fields), pod_json(f"on-{name}", cpu, on=name)


@pytest.mark.parametrize(("cpu", "expected"), [(3, {}), (4, {"b": 1})])
@pytest.mark.parametrize("has_its_own", [True, False])
def test_a_starting_member_has_each_static_pod_once(cpu, expected, has_its_own):
    def static(node):
        owner = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node, "controller": True}
        return pod_json(f"proxy-{node}", 1, on=node, metadata={"ownerReferences": [owner]})

    old = [node_json("old", labels={"pool": "a"}), static("old"), pod_json("full", 3, on="old")]
    just_joined = {"creationTimestamp": "2027-01-15T07:58:00Z"}
    new = node_json("new", labels={"pool": "a"}, taints=[taint("node.kubernetes.io/not-ready")], metadata=just_joined)
    objects = [LIKE_MEMBERS, *old, new, *[static("new")] * has_its_own, pod_json("p", cpu)]
    assert growth(*objects, group_json("b", 8)) == expected
    why = ask("why", objects, pod="p")
    assert ("NodesOnTheirWay" in {cause["reason"] for cause in why["causes"]}) == (not expected)


@pytest.mark.parametrize("names", ["xy", "yx"])
def test_a_pool_of_mixed_types_whatever_its_nodes_are_called(names):
    def members(labels):
        return [part for name, cpu in zip(names, (4, 8), strict=True) for part in full(name, cpu, labels(cpu))]

    pool = {"karpenter.sh/nodepool": "p"}
    assert growth(*members(lambda cpu: pool | {INSTANCE_TYPE: f"c{cpu}"}), *replicas_json(2, cpu=6)) == {"p-c8": 2}
    assert growth(*members(lambda _: pool), *replicas_json(2, cpu=6)) == {"p-8cpu-16gi": 2}
    declared = ask("estimate", [LIKE_MEMBERS, *members(lambda _: {}), *replicas_json(2, cpu=4)])
    assert declared["scaleUp"] == [{"group": "a", "add": 2}]
    assert "a new one counts as the smallest" in declared["warnings"][0]


@pytest.mark.parametrize("group", [group_json("md"), machine_deployment_json(cpu="4", memory="16Gi")])
def test_every_node_has_an_operating_system_and_an_architecture(group):
    assert growth(group, pod_json("p", nodeSelector={OS: "linux", "beta.kubernetes.io/arch": "amd64"})) == {"md": 1}
    assert growth(group, pod_json("p", nodeSelector={OS: "windows"})) == {}
    on_arm = pod_json("p", 2, nodeSelector={ARCH: "arm64"})
    assert growth(group, node_json("other", 1, labels={ARCH: "arm64"}), on_arm) == {"md": 1}


@pytest.mark.parametrize("values", [{"m0": "m0"}, {"m0": "id-7", "m1": "id-9"}], ids=["its name", "all different"])
def test_a_label_of_one_node_gets_a_new_value(values):
    group = [LIKE_MEMBERS, *(part for name, value in values.items() for part in full(name, labels={DISK_HOST: value}))]
    assert growth(*group, pod_json("p", nodeSelector={DISK_HOST: values["m0"]})) == {}
    assert growth(*group, *replicas_json(2, affinity=apart("web", DISK_HOST))) == {"a": 2}


@pytest.mark.parametrize("odd", ["m0", "m2"])
def test_one_odd_member_does_not_shape_the_template(odd):
    def member(name):
        if name == odd:
            return full(name, labels={"debug": "true"}, extra={GPU: 0}, taints=[taint("quarantine")])
        return full(name, extra={GPU: 1})

    group = [LIKE_MEMBERS, *member("m0"), *member("m1"), *member("m2")]
    assert growth(*group, pod_json("p", extra={GPU: 1})) == {"a": 1}
    assert growth(*group, pod_json("p", nodeSelector={"debug": "true"})) == {}


def test_members_show_how_much_of_the_capacity_is_allocatable():
    described = [
        machine_deployment_json(replicas=1, cpu="4", memory="16Gi"),
        machine_json("m0", "3800m", labels={"role": "web"}),
    ]
    assert growth(*described, pod_json("p", "3900m")) == {}
    assert growth(*described, *replicas_json(2, cpu=3, nodeSelector={"role": "web"})) == {"md": 1}
    answer = ask("estimate", [group_json("a"), *full("m0", "3800m"), pod_json("p", "3900m")])
    assert answer["scaleUp"] == []
    assert "has 4 of cpu, and its nodes at most 3800m: a new one counts as 3800m" in answer["warnings"][0]


def test_a_template_for_a_larger_machine_than_the_members_is_believed():
    assert growth(
        machine_deployment_json(replicas=1, cpu="16", memory="64Gi"), machine_json("m0"), pod_json("p", 12)
    ) == {"md": 1}


@pytest.mark.parametrize("key", [HOSTNAME, DISK_HOST])
@pytest.mark.parametrize(("size", "expected"), [("100Gi", {"a": 1}), ("900Gi", {})])
def test_a_new_node_will_report_its_own_storage(key, size, expected):
    reported = {"storageClassName": "disk", "capacity": "500Gi", "nodeTopology": {"matchLabels": {key: "m0"}}}
    storage = [
        storage_class_json("disk", "disk.example"),
        resource("storage.k8s.io/v1", "CSIDriver", "disk.example", spec={"storageCapacity": True}),
        resource("storage.k8s.io/v1", "CSIStorageCapacity", "m0", "default", **reported),
        claim_json("data", "disk", size),
    ]
    pod = pod_json("db", volumes=claim_volumes("data"))
    assert growth(LIKE_MEMBERS, *full("m0", labels={DISK_HOST: "m0"}), *storage, pod) == expected


@pytest.mark.parametrize(
    "key", ["startup-taint.cluster-autoscaler.kubernetes.io/cni", "node.cilium.io/agent-not-ready"]
)
def test_a_startup_taint_passes(key):
    booting = node_json(
        "m0", labels={"pool": "a"}, taints=[taint(key)], metadata={"creationTimestamp": "2027-01-15T07:58:00Z"}
    )
    assert growth(LIKE_MEMBERS, booting, *replicas_json(2, cpu=3)) == {"a": 1}


@pytest.mark.parametrize(
    ("nodes", "ready", "expected"),
    [
        ([machine_json("m0", cluster="here")], 0, {"md": 2}),
        ([machine_json("m0")], 0, {"md": 2}),
        ([], 1, {"md": 2}),  # one of its own is on its way
        ([], 0, {}),
    ],
    ids=["named by a node", "owning a node", "ready elsewhere", "unknown"],
)
def test_another_clusters_machines_are_neither_bought_nor_awaited(nodes, ready, expected):
    size = {"cpu": "4", "memory": "16Gi"}
    groups = [
        machine_deployment_json("md", 1, "here", **size),
        machine_deployment_json("theirs", 1, "tenant", "tenant", ready, **size),
    ]
    objects = [*groups, *nodes, *replicas_json(3, cpu=3)]
    assert growth(*objects) == expected
    assert "is left out" in ask("estimate", objects)["warnings"][0]


@pytest.mark.parametrize(("cluster", "is_awaited"), [("here", True), ("tenant", False)])
def test_why_awaits_only_this_clusters_machines(cluster, is_awaited):
    objects = [
        machine_deployment_json("coming", 1, cluster, cpu="4", memory="16Gi"),
        machine_json("m0", 1, "here"),
        pod_json("p", 3),
    ]
    assert ("coming" in str(ask("why", objects, pod="p"))) == is_awaited


@pytest.mark.parametrize(("cluster", "reasons"), [("here", ["ScaleUpFailed"]), ("tenant", [])])
def test_only_this_clusters_failed_machines_degrade_it(cluster, reasons):
    failed = machine_deployment_json(cluster=cluster) | {"status": {"phase": "Failed"}}
    assert [cause["reason"] for cause in ask("status", [failed, machine_json("m0", 4, "here")])["degraded"]] == reasons


@pytest.mark.parametrize(("cluster", "price"), [("here", 7), ("tenant", 4)])
def test_only_this_clusters_machines_price_its_nodes(cluster, price):
    group, node = (
        replace(parse(machine_deployment_json(cluster=cluster)), price=7),
        parse(machine_json("m0", 4, "here")),
    )
    assert Prices(engine_with(group, node).cluster, Rates(cpu=1, memory=0)).of(node) == price
