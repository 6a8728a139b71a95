"""A field that berth does not know is named, wherever the object came from."""

import json

import pytest
from kubernetes import client

from berth.manifests.assembly import assemble
from berth.manifests.reader import Reader
from berth.model.config import Config
from berth.model.errors import BadInput
from berth.model.kinds import source_for
from berth.model.versions import newer_server_warning
from berth.model.wire.decoding import spell, unknown_fields
from berth.watcher import lenient_decode
from tests.support.asking import answer, ask, homes, read
from tests.support.commands import run_here
from tests.support.objects import (
    container,
    node_json,
    parse,
    pod,
    pod_json,
    replicas_json,
    resource,
    spread,
    workload_json,
)


def from_a_cluster(*objects):
    reader = Reader()
    for obj in objects:
        reader.add_existing([json.dumps(obj).encode()], obj["apiVersion"], obj["kind"], "a cluster")
    return reader


def from_a_snapshot(*objects):
    return read(run_here("snapshot", "-f", "-", input=json.dumps(objects)).stdout.encode())


def pod_group(**spec):
    return resource("scheduling.k8s.io/v1beta1", "PodGroup", "g", spec=spec)


@pytest.mark.parametrize(
    ("fields", "paths"),
    [
        ({"workloadRef": {"name": "w", "podGroup": "g"}}, ["spec.workloadRef"]),
        ({"affinity": {"rackAffinity": {}}}, ["spec.affinity.rackAffinity"]),
        ({"tolerations": [{"expression": "true"}]}, ["spec.tolerations[].expression"]),
        ({"topologySpreadConstraints": [spread(weight=1)]}, ["spec.topologySpreadConstraints[].weight"]),
        ({"schedulingGroup": {"subgroup": "a"}}, ["spec.schedulingGroup.subgroup"]),
        ({"volumes": [{"name": "v", "tape": {}}]}, ["spec.volumes[].tape"]),
        ({"containers": [container("a", numa=1), container("b", numa=2)]}, ["spec.containers[].numa"]),
        (
            {"initContainers": [container(securityContext={"ulimits": []})]},
            ["spec.initContainers[].securityContext.ulimits"],
        ),
        ({"status": {"borrowedResources": {}}}, ["status.borrowedResources"]),
        ({"later": 1, "nodeSelector": None}, ["spec.later"]),
        ({"later": None}, []),
        ({"status": {"uptime": 1}}, []),
        ({"securityContext": {"readOnlyRootFileSystem": True, "capabilities": {}}}, []),
        ({"containers": [container(livenessProbe={"later": 1}, env=[{"later": 1}])]}, []),
    ],
)
def test_a_pod_keeps_the_paths_that_may_bear_on_scheduling(fields, paths):
    [from_a_file] = assemble(read(pod_json("p", **fields))).pods
    assert list(pod("p", **fields).unknown_fields) == list(from_a_file.unknown_fields) == paths


def nulls(model, **given):
    """Every field that Kubernetes' own client has for a type. A null passes any type check."""
    return dict.fromkeys(model.attribute_map.values()) | given


def test_no_field_of_the_official_client_is_unknown_but_the_documented_ones():
    mounts, context = [nulls(client.V1VolumeMount)], nulls(client.V1SecurityContext)
    resources, ports = nulls(client.V1ResourceRequirements), [nulls(client.V1ContainerPort)]
    spec = nulls(
        client.V1PodSpec,
        containers=[
            nulls(client.V1Container, volumeMounts=mounts, securityContext=context, resources=resources, ports=ports)
        ],
        securityContext=nulls(client.V1PodSecurityContext),
        volumes=[nulls(client.V1Volume)],
        tolerations=[nulls(client.V1Toleration)],
        topologySpreadConstraints=[nulls(client.V1TopologySpreadConstraint)],
        affinity=nulls(client.V1Affinity),
        resourceClaims=[nulls(client.V1PodResourceClaim)],
    )
    metadata = nulls(client.V1ObjectMeta)
    objects = {
        ("v1", "Pod"): {"metadata": metadata, "spec": spec, "status": nulls(client.V1PodStatus)},
        ("v1", "Node"): {"spec": nulls(client.V1NodeSpec), "status": nulls(client.V1NodeStatus)},
        ("scheduling.k8s.io/v1beta1", "PodGroup"): {"spec": nulls(client.V1beta1PodGroupSpec)},
    }
    found = {
        spell((*field.parent, field.name))
        for kind, obj in objects.items()
        for field in unknown_fields(json.dumps(obj).encode(), source_for(*kind).parse.schema)
    }
    assert found == {
        "status.nodeAllocatableResourceClaimStatuses",
        "spec.parentCompositePodGroupName",
        "spec.resourceClaims",
    }


@pytest.mark.parametrize("source", [lambda *objects: read(objects), from_a_cluster, from_a_snapshot])
def test_each_field_is_one_warning_and_one_finding(source):
    template = pod_json("t", later=1)
    objects = [
        node_json("a", fenced=True),
        *replicas_json(30, later=1),
        pod_json("ended", later=1, status={"phase": "Succeeded"}),
        workload_json("Deployment", "idle", template, replicas=0),
        workload_json("DaemonSet", "agent", template),
        pod_group(quorum=2),
    ]
    reader = source(*objects)
    answered, unknown = answer("simulate", reader, Config()), "is unknown to berth, and was not taken into account in"
    assert len(homes(answered)) == 30
    assert sorted(answered["warnings"]) == [
        f"the field spec.fenced {unknown} 1 node(s), such as a",
        f"the field spec.later {unknown} 30 pod(s) and 2 pod template(s), "
        "such as default/web-0, default/web-1, default/web-2",
        f"the field spec.quorum {unknown} 1 PodGroup(s), such as default/g",
    ]
    findings = [finding for finding in answer("doctor", reader, Config())["findings"] if finding["about"] == "objects"]
    named = {finding["problem"].split()[2]: len(finding["examples"]) for finding in findings}
    assert (named, len(findings)) == ({"spec.fenced": 1, "spec.later": 20, "spec.quorum": 1}, 3)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "Job"])
def test_a_pod_that_is_made_from_a_template_has_its_unknown_fields(kind):
    priority = resource("scheduling.k8s.io/v1", "PriorityClass", "usual", value=1, globalDefault=True)
    [made] = assemble(read([priority, workload_json(kind, "web", pod_json("t", later=1))])).made
    assert (made.unknown_fields, made.priority) == (("spec.later",), 1)


@pytest.mark.parametrize(
    ("spec", "paths"),
    [
        ({"disruptionMode": "Pod"}, ()),
        ({"disruptionMode": {"single": {}}}, ()),
        ({"disruptionMode": "PodGroup"}, ()),
        ({"disruptionMode": {"all": {}}}, ()),
        ({"schedulingPolicy": {"elastic": {}}}, ("spec.schedulingPolicy.elastic",)),
        (
            {"schedulingConstraints": {"topology": [{"key": "zone"}, {"key": "rack"}]}},
            ("spec.schedulingConstraints.topology[1]",),
        ),
    ],
)
def test_what_berth_does_not_do_for_a_pod_group_is_named(spec, paths):
    assert parse(pod_group(**spec)).unknown_fields == paths


def test_a_clusters_pods_with_an_unknown_operator_keep_their_capacity_and_give_one_warning():
    newer = replicas_json(5, cpu=1, on=["a"] * 4, tolerations=[{"key": "k", "operator": "SemverGt", "value": "1.2"}])
    answered = answer("simulate", from_a_cluster(node_json("a"), *newer, pod_json("new", 1)), Config())
    [warning] = answered["warnings"]
    assert homes(answered) == {}
    assert warning.startswith("5 pods, such as")
    assert "SemverGt" in warning
    with pytest.raises(BadInput, match="SemverGt"):
        ask("simulate", newer)


def test_the_watcher_counts_each_object_and_logs_each_field_once(caplog):
    counter = lenient_decode.WITH_UNKNOWN_FIELDS.labels("Pod")._value
    before = counter.get()
    for written in [pod_json("plain"), *replicas_json(3, loggedOnce=1)]:
        lenient_decode.read(source_for("v1", "Pod"), json.dumps(written).encode())
    assert counter.get() - before == 3
    assert caplog.messages == [
        "Pod default/web-0 has the field spec.loggedOnce, which berth does not take into account"
    ]


@pytest.mark.parametrize(
    ("version", "is_newer"),
    [("v1.38.9-eks-1", False), ("v1.4.0", False), ("", False), ("v1.39.0-gke.1", True), ("v1.100.0", True)],
)
def test_doctor_says_when_the_server_is_newer(version, is_newer):
    reader = read({"apiVersion": "berth.dev/v1", "kind": "Snapshot", "serverVersion": version})
    findings = answer("doctor", reader, Config())["findings"]
    problems = [finding["problem"] for finding in findings if finding["about"] == "version"]
    assert problems == ([newer_server_warning(version)] if is_newer else [])
    assert all(version in problem for problem in problems)
