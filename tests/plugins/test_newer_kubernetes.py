"""The filters and settings that came after Kubernetes 1.34."""

import msgspec
import pytest

from berth.model.config import parse_config
from tests.support.asking import ask, config_json, engine_with, feasible, homes
from tests.support.objects import (
    claim_json,
    claim_volumes,
    container,
    group_json,
    node,
    node_json,
    parse,
    pod,
    pod_json,
    resource,
    storage_class_json,
    taint,
)

RESTART_ALL = "RestartAllContainersOnContainerExits"
USER_NAMESPACES = "UserNamespacesHostNetworkSupport"


def restarting(action, name="main"):
    rule = {"action": action, "exitCodes": {"operator": "In", "values": [42]}}
    return [container(name, {"cpu": 3}, restartPolicy="Never", restartPolicyRules=[rule])]


def mounting(**fields):
    return [container(volumeMounts=[{"name": "tmp", "mountPath": "/tmp", **fields}])]


def certificate(key_type):
    return [{"name": "identity", "projected": {"sources": [{"podCertificate": {"keyType": key_type}}]}}]


def declaring(name, *features, **fields):
    written = node_json(name, **fields)
    written["status"]["declaredFeatures"] = features
    return written


@pytest.mark.parametrize(
    ("feature", "needs_it", "does_not"),
    [
        (RESTART_ALL, {"containers": restarting("RestartAllContainers")}, {"containers": restarting("Restart")}),
        (RESTART_ALL, {"initContainers": restarting("RestartAllContainers", "init")}, {}),
        (USER_NAMESPACES, {"hostNetwork": True, "hostUsers": False}, {"hostNetwork": True}),
        (USER_NAMESPACES, {"hostNetwork": True, "hostUsers": False}, {"hostUsers": False}),
        ("VolumeBindMountOptions", {"containers": mounting(bindMountOptions=["noexec"])}, {"containers": mounting()}),
        ("PodCertificateMLDSA", {"volumes": certificate("MLDSA65")}, {"volumes": certificate("ED25519")}),
    ],
)
def test_a_pod_needs_a_node_that_declares_its_features(feature, needs_it, does_not):
    engine = engine_with(node("old"), parse(declaring("other", "Other")), parse(declaring("new", "Other", feature)))
    assert feasible(engine, pod("p", **does_not)) == ["new", "old", "other"]
    assert feasible(engine, pod("p", **needs_it)) == ["new"]
    engine.cluster.apply(parse(declaring("old", feature)))  # its kubelet was upgraded
    assert feasible(engine, pod("p", **needs_it)) == ["new", "old"]


def test_a_pod_needs_all_its_features_unless_the_plugin_is_off():
    needy = pod_json("p", containers=restarting("RestartAllContainers"), hostNetwork=True, hostUsers=False)
    objects = [declaring("a", RESTART_ALL), needy]
    [refused] = ask("simulate", objects)["unschedulable"]
    assert refused["message"].startswith("0/1 nodes are available: 1 node(s) didn't match Pod's required features.")
    config = config_json({"plugins": {"multiPoint": {"disabled": [{"name": "NodeDeclaredFeatures"}]}}})
    assert homes(ask("simulate", objects, config)) == {"p": "a"}


@pytest.mark.parametrize("source", ["member", "template", None])
def test_a_new_node_declares_what_its_template_or_a_member_does(source):
    group = group_json("a")
    objects = [group, pod_json("p", containers=restarting("RestartAllContainers"))]
    if source == "member":
        objects.append(declaring("a0", RESTART_ALL, labels={"pool": "a"}, zone="a"))
        objects.append(pod_json("running", 3, on="a0"))
    if source == "template":
        group["spec"]["template"]["declaredFeatures"] = [RESTART_ALL]
    assert [entry["add"] for entry in ask("estimate", objects)["scaleUp"]] == ([1] if source else [])


@pytest.mark.parametrize(
    ("operator", "value", "tolerated"),
    [("Gt", "950", ["999"]), ("Lt", "950", ["-5", "900"]), ("Gt", "-6", ["-5", "900", "950", "999"]), ("Gt", "x", [])],
)
def test_a_toleration_compares_whole_numbers(operator, value, tolerated):
    values = "-5", "900", "950", "999", "0999", "+999", "99.9", "gold", "9" * 19
    engine = engine_with(*(node(value, taints=[taint("sla", value)]) for value in values))
    assert feasible(engine, pod("p", tolerations=[{"key": "sla", "operator": operator, "value": value}])) == tolerated
    assert feasible(engine, pod("p", tolerations=[{"key": "age", "operator": operator, "value": value}])) == []


def needing_a_driver(prevent):
    spec = {"preventPodSchedulingIfMissing": prevent}
    return [
        resource("storage.k8s.io/v1", "CSIDriver", "disk.example.com", spec=spec),
        storage_class_json("disks", "disk.example.com"),
        claim_json("data", "disks"),
        pod_json("p", volumes=claim_volumes("data")),
    ]


def csi_node(name, driver, **fields):
    return resource("storage.k8s.io/v1", "CSINode", name, spec={"drivers": [{"name": driver, **fields}]})


@pytest.mark.parametrize(("prevent", "nodes"), [(True, ["c", "d"]), (False, ["a", "b", "c", "d"])])
def test_a_driver_may_keep_its_pods_off_nodes_that_lack_it(prevent, nodes):
    installed = [csi_node("b", "other"), csi_node("c", "disk.example.com")]
    installed.append(csi_node("d", "disk.example.com", allocatable={"count": 1}))
    [explained] = ask("explain", [*map(node_json, "abcd"), *installed, *needing_a_driver(prevent)])["pods"]
    assert explained["feasible"] == nodes


@pytest.mark.parametrize(("members", "added"), [([], [1]), (["a0"], [])])
def test_new_and_starting_nodes_are_expected_to_get_the_driver(members, added):
    joined = {"creationTimestamp": "2027-01-15T07:59:00Z"}
    starting = [node_json(name, labels={"pool": "a"}, zone="a", metadata=joined) for name in members]
    answered = ask("estimate", [group_json("a"), *starting, *needing_a_driver(True)])
    assert ([entry["add"] for entry in answered["scaleUp"]], list(homes(answered))) == (added, ["p"])


def test_a_newer_configuration_is_accepted_and_says_what_has_no_effect():
    names = "NodeDeclaredFeatures", "GangScheduling", "PodGroupPodsCount", "DeferredPodScheduling"
    plugins = {
        "multiPoint": {"enabled": [{"name": name} for name in names]},
        "preFilter": {"enabled": [{"name": "NodeDeclaredFeatures"}]},
        "filter": {"disabled": [{"name": "TopologyPlacementGenerator"}]},
        "placementGenerate": {"enabled": [{"name": "TopologyPlacementGenerator"}]},
        "placementScore": {"enabled": [{"name": "NodeResourcesFit", "weight": 2}]},
        "placementFeasible": {},
        "podGroupPostFilter": {"disabled": [{"name": "*"}]},
    }
    warnings = ask("simulate", [node_json("a")], config_json({"plugins": plugins}))["warnings"]
    assert {warning.partition(" has no effect: ")[0] for warning in warnings} == {
        *names[1:],
        "disabling TopologyPlacementGenerator",
        *("plugins.placementGenerate", "plugins.placementScore", "plugins.podGroupPostFilter"),
    }


def test_an_older_client_is_not_sent_extension_points_that_it_would_refuse():
    assert b"placement" not in msgspec.json.encode(parse_config(config_json()).without_secrets())
