"""What `check` says of other projects' workloads, on two nodes of 4 CPUs."""

import json
import re

import pytest

from tests.support.adapted import (
    describe,
    job_set,
    leader_worker_set,
    manifest,
    pods,
    ray_spec,
    replicated_job,
    roles,
    rollout,
    template,
    volcano_job,
)
from tests.support.asking import ask
from tests.support.checking import about
from tests.support.commands import run_here
from tests.support.objects import HOSTNAME, node_json, pod_json, resource, storage_class_json, workload_json

NODES = [node_json("a", zone="a"), node_json("b", zone="b")]
CLAIM = {"accessModes": ["ReadWriteOnce"], "storageClassName": "disk", "resources": {"requests": {"storage": "1Gi"}}}
REQUIRED = {"requiredDuringSchedulingIgnoredDuringExecution": {}}


@pytest.fixture
def check(tmp_path):
    def run(cluster, *change, nodes=NODES):
        (tmp_path / "cluster").write_text(json.dumps([*nodes, *cluster]))
        (tmp_path / "change").write_text(json.dumps(change))
        files = ["-f", str(tmp_path / "cluster"), "-f", str(tmp_path / "change")]
        result = run_here("check", *files, "-o", "json")
        assert result.exit_code in (0, 1), result.output
        return json.loads(result.output)["verdict"]

    return run


def running(written, on, cpu=1, owner=None):
    """The workload, and its pods on these nodes."""
    made = zip(pods(describe(written)).items(), on, strict=True)
    return [written, *(pod_json(name, cpu, labels=labels, on=node, owner=owner) for (name, labels), node in made)]


def new_image(written):
    return json.loads(json.dumps(written).replace("app:1", "app:2"))


def test_a_job_that_waits_for_another_to_complete_gets_its_nodes(check):
    def steps(status):
        later = replicated_job("train", 2, cpu=4, dependsOn=[{"name": "fetch", "status": status}])
        return job_set(replicated_job("fetch", cpu=4), later)

    assert [check([], steps(status)) for status in ("Complete", "Ready")] == ["pass", "fail"]
    assert len(ask("simulate", [*NODES, steps("Complete")])["placements"]) == 3


def test_a_job_never_starts_if_the_one_before_it_cannot(check):
    later = replicated_job("train", dependsOn=[{"name": "fetch", "status": "Complete"}])
    answer = ask("simulate", [*NODES, job_set(replicated_job("fetch", cpu=5), later)])
    assert (answer["placements"], len(answer["unschedulable"])) == ([], 2)


def test_exclusive_topology_needs_a_domain_for_each_job_or_group(check):
    for_jobs = {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": HOSTNAME}}
    for_groups = {"annotations": {"leaderworkerset.sigs.k8s.io/exclusive-topology": HOSTNAME}}
    for count, size, verdict in ((2, 2, "pass"), (3, 2, "fail"), (1, 5, "fail")):
        assert check([], job_set(replicated_job("w", count, size), metadata=for_jobs)) == verdict
        assert check([], leader_worker_set(count, size, metadata=for_groups)) == verdict


def test_a_job_set_can_be_changed_only_while_it_is_suspended(check):
    started, suspended = job_set(replicated_job("w")), job_set(replicated_job("w"), suspend=True)
    assert check(running(started, "a"), new_image(started)) == "fail"
    assert check([suspended], new_image(job_set(replicated_job("w"), suspend=False))) == "pass"


def test_groups_are_replaced_in_place_beside_a_surge_group(check):
    def groups(**pace):
        exclusive = {"annotations": {"leaderworkerset.sigs.k8s.io/exclusive-topology": HOSTNAME}}
        strategy = {"rollingUpdateConfiguration": pace}
        return leader_worker_set(2, 2, template(2), metadata=exclusive, rolloutStrategy=strategy)

    surging = groups(maxSurge=1, maxUnavailable=0)
    cluster = running(surging, "aabb", 2)
    assert check(cluster, new_image(surging)) == "fail"
    assert check(cluster, new_image(surging), nodes=[*NODES, node_json("c")]) == "pass"
    assert check(cluster, new_image(groups(maxSurge=0, maxUnavailable=1))) == "pass"


def test_a_partition_keeps_the_first_groups_as_they_are():
    old = leader_worker_set(3, 1, rolloutStrategy={"rollingUpdateConfiguration": {"partition": 2}})
    answer = ask("simulate", [*NODES, *running(old, "aab"), new_image(old)])
    assert [placement["pod"] for placement in answer["placements"]] == ["default/job-2"]


def test_the_claims_that_a_controller_makes_are_provisioned(check):
    claim = {"metadata": {"name": "data"}, "spec": CLAIM}
    for written in (
        leader_worker_set(2, 2, group={"volumeClaimTemplates": [claim]}),
        job_set(replicated_job("w", 2), volumeClaimPolicies=[{"templates": [claim]}]),
        volcano_job({"replicas": 2}, volumes=[{"mountPath": "/data", "volumeClaim": CLAIM}]),
    ):
        assert check([storage_class_json("disk", "csi.example.com")], written) == "pass"
        assert check([storage_class_json("disk")], written) == "fail"


@pytest.mark.parametrize(
    ("strategy", "verdict"),
    [
        ({"canary": {"maxSurge": "100%", "maxUnavailable": 0}}, "pass"),
        ({"blueGreen": {}}, "fail"),
        ({"canary": {"trafficRouting": {}, "steps": [{"setWeight": 20}]}}, "fail"),
        ({"canary": {"trafficRouting": {}, "dynamicStableScale": True, "steps": [{"setWeight": 20}]}}, "fail"),
        ({"canary": {"trafficRouting": {}, "dynamicStableScale": True, "steps": [{"setWeight": 40}]}}, "pass"),
    ],
)
def test_five_replicas_with_free_capacity_for_three_more(check, strategy, verdict):
    old = rollout(5, strategy)
    assert check(running(old, "aaabb"), new_image(old)) == verdict


def test_blue_green_passes_if_both_versions_fit_and_may_keep_them_apart(check):
    old, apart = rollout(4, {"blueGreen": {}}), rollout(4, {"blueGreen": {"antiAffinity": REQUIRED}})
    assert check(running(old, "aabb"), new_image(old)) == "pass"
    assert check(running(apart, "aabb"), new_image(apart)) == "fail"
    assert check(running(apart, "aaaa"), new_image(apart)) == "pass"
    assert check([], apart) == "pass"


def test_a_change_of_the_referenced_deployment_rolls_the_rollout(check):
    source = workload_json("Deployment", "job", pod_json("", 1), replicas=0)
    for count, verdict in ((4, "pass"), (5, "fail")):
        inline = rollout(count, {"blueGreen": {}})
        referring = rollout(count, {"blueGreen": {}}, template=None, workloadRef={"kind": "Deployment", "name": "job"})
        own_pods = running(inline, "ababa"[:count], owner="job-5d9f")[1:]
        assert check([source, referring, *own_pods], new_image(source)) == verdict
        assert check([source, referring, *own_pods], source, referring) == "pass"
    assert [check([], referring), check([], source, referring)] == ["unknown", "pass"]


def test_an_autoscalers_minimum_scales_a_rollout(check):
    target = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "job"}
    for least, verdict in ((8, "pass"), (9, "fail")):
        spec = {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": least}
        autoscaler = resource("autoscaling/v2", "HorizontalPodAutoscaler", "job", "default", spec=spec)
        assert check([], rollout(1, {"canary": {}}), autoscaler) == verdict


def test_a_ray_service_needs_a_second_cluster_only_for_a_new_template(check):
    def service(workers, **body):
        return manifest("RayService", {"rayClusterConfig": ray_spec(replicas=workers)}, **body)

    owner = {"apiVersion": "ray.io/v1", "kind": "RayService", "name": "job", "controller": True}
    active = manifest("RayCluster", ray_spec(replicas=4), "job-x7", metadata={"ownerReferences": [owner]})
    stored = service(4, metadata={"uid": "1"}, status={"activeServiceStatus": {"rayClusterName": "job-x7"}})
    cluster = [stored, *running(active, "aaabb", owner="RayCluster/job-x7")]
    assert [check(cluster, change) for change in (service(7), service(8), new_image(service(4)))] == [
        "pass",
        "fail",
        "fail",
    ]


def test_a_job_that_has_ended_does_not_run_again_when_it_is_applied(check):
    spec = {"pytorchReplicaSpecs": roles(Worker=9)}
    done = {"conditions": [{"type": "Succeeded", "status": "True"}]}
    stored = manifest("PyTorchJob", spec, metadata={"uid": "1"}, status=done)
    assert [check(cluster, manifest("PyTorchJob", spec)) for cluster in ([stored], [])] == ["pass", "fail"]


def test_a_train_job_is_unknown(check):
    assert check([], manifest("TrainJob", {"runtimeRef": {"name": "torch"}})) == "unknown"


def test_a_gang_that_does_not_fit_gets_no_node():
    def placed(written):
        return len(ask("simulate", [*NODES, written])["placements"])

    def job(count, **scheduling):
        return workload_json("Job", "job", pod_json("", 1), parallelism=count, scheduling=scheduling)

    gang = {"schedulingPolicy": {"gang": {}}}
    in_one_node = {"schedulingConstraints": {"topology": [{"key": HOSTNAME}]}}
    assert [placed(volcano_job({"replicas": 9}, minAvailable=least)) for least in (8, 9)] == [8, 0]
    assert [placed(job(9)), placed(job(9, **gang)), placed(job(5, **gang, **in_one_node))] == [8, 0, 0]


@pytest.mark.parametrize(
    "written",
    [rollout(2 * 10**9, {"canary": {}}), workload_json("Job", "job", parallelism=2 * 10**9)],
    ids=["Rollout", "Job"],
)
def test_an_absurd_size_is_bad_input(check, written):
    with pytest.raises(AssertionError, match="more than"):
        check([], written)


def scaling(written, kind, **spec):
    """What `check` warns of, with an autoscaler of this kind for the workload."""
    version = "keda.sh/v1alpha1" if kind == "ScaledObject" else "autoscaling/v2"
    target = {"kind": written["kind"], "name": written["metadata"]["name"]}
    change = [written, resource(version, kind, "scaler", spec={"scaleTargetRef": target, **spec})]
    return re.findall(r"may scale \S+ to (\d+), but (\d+) fit", str(about("check", NODES, change)["warnings"]))


def exclusive(replicas):
    annotations = {"leaderworkerset.sigs.k8s.io/exclusive-topology": HOSTNAME}
    return leader_worker_set(replicas, 1, metadata={"annotations": annotations})


@pytest.mark.parametrize("replicas", [0, 1, 2])
@pytest.mark.parametrize(
    ("sized", "fitting"),
    [
        (lambda replicas: leader_worker_set(replicas, 2), "4"),
        (lambda replicas: leader_worker_set(replicas, 2, group={"leaderTemplate": template(3)}), "2"),
        (exclusive, "2"),
        (lambda replicas: rollout(replicas, {"canary": {}}), "8"),
        (lambda replicas: workload_json("ReplicaSet", "web", pod_json("", 1), replicas=replicas), "8"),
        (lambda replicas: workload_json("Deployment", "web", pod_json("", 1), replicas=replicas), "8"),
    ],
    ids=["groups", "large leaders", "exclusive groups", "Rollout", "ReplicaSet", "Deployment"],
)
def test_an_autoscalers_maximum_is_tried_with_whole_replicas_from_any_size(sized, fitting, replicas):
    assert scaling(sized(replicas), "ScaledObject", maxReplicaCount=9) == [("9", fitting)]
    assert scaling(sized(replicas), "HorizontalPodAutoscaler", minReplicas=0, maxReplicas=9) == [("9", fitting)]
    unless_switched_off = [("9", fitting)] if replicas else []
    assert scaling(sized(replicas), "HorizontalPodAutoscaler", maxReplicas=9) == unless_switched_off


def test_trying_a_maximum_is_not_hindered_by_a_strategy_that_is_invalid_at_another_size():
    strategy = {"rollingUpdateConfiguration": {"maxUnavailable": "25%"}}
    assert scaling(leader_worker_set(4, 1, rolloutStrategy=strategy), "ScaledObject") == [("100", "8")]
