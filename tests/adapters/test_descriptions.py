"""What each adapter says of a manifest."""

import json

import msgspec
import pytest

from berth.controllers.adapters.description import RollingUpdate, Update
from berth.model.errors import BadInput
from berth.model.strict import convert
from tests.support.adapted import (
    BY_KIND,
    describe,
    job_set,
    leader_worker_set,
    manifest,
    pod_sets,
    pods,
    ray_spec,
    replicated_job,
    roles,
    rollout,
    template,
    volcano_job,
)

LWS = "leaderworkerset.sigs.k8s.io"
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
ONE_OF_EACH = [
    job_set(replicated_job("w", 2, 2)),
    leader_worker_set(2, 2),
    manifest("RayCluster", ray_spec(replicas=3)),
    manifest("RayService", {"rayClusterConfig": ray_spec(replicas=3)}),
    manifest("RayJob", {"rayClusterSpec": ray_spec(replicas=3), "submissionMode": "HTTPMode"}),
    manifest("PyTorchJob", {"pytorchReplicaSpecs": roles(Master=None, Worker=3)}),
    manifest("TFJob", {"tfReplicaSpecs": roles(Chief=1, PS=1, Worker=2)}),
    manifest("XGBoostJob", {"xgbReplicaSpecs": roles(Master=1, Worker=3)}),
    manifest("PaddleJob", {"paddleReplicaSpecs": roles(Worker=4)}),
    manifest("JAXJob", {"jaxReplicaSpecs": roles(Worker=4)}),
    manifest("MXJob", {"mxReplicaSpecs": roles(Scheduler=1, Server=1, Worker=2)}),
    manifest("MPIJob", {"mpiReplicaSpecs": roles(Launcher=1, Worker=3)}),
    volcano_job({"replicas": 1}, {"replicas": 3}),
    rollout(4, {"canary": {}}),
]
every_kind = pytest.mark.parametrize("written", ONE_OF_EACH, ids=lambda written: written["kind"])


def gang_sizes(written):
    return [replica.min_members for replica in describe(written).replicas]


def claims_of(pod_set):
    return [volume.persistent_volume_claim.claim_name for volume in pod_set.template.spec.volumes]


def test_every_kind_with_templates_has_a_sample():
    assert {written["kind"] for written in ONE_OF_EACH} == BY_KIND.keys() - {"TrainJob"}


@every_kind
def test_the_pods_have_distinct_names_and_match_the_selector(written):
    description = describe(written)
    assert (len(pods(description)), list(description.not_understood)) == (4, [])
    assert description.selector
    assert all(description.selector.items() <= labels.items() for labels in pods(description).values())


@every_kind
def test_what_is_read_holds_no_secret_and_describes_the_same_pods(written):
    secret = '"env": [{"name": "TOKEN", "value": "hunter2"}], "args": ["hunter2"], "image":'
    with_secret = json.dumps(written).replace('"image":', secret)
    saved = msgspec.json.encode(convert(json.loads(with_secret), BY_KIND[written["kind"]].schema))
    assert "hunter2" in with_secret
    assert b"hunter2" not in saved
    assert describe(json.loads(saved)) == describe(written)


@pytest.mark.parametrize(
    "written",
    [
        job_set(replicated_job("w"), suspend=True),
        job_set(replicated_job("w"), status={"conditions": [{"type": "Completed", "status": "True"}]}),
        manifest("RayCluster", ray_spec(more={"suspend": True})),
        manifest("RayService", {"rayClusterConfig": ray_spec(), "suspend": True}),
        manifest("RayJob", {"rayClusterSpec": ray_spec(), "suspend": True}),
        manifest("RayJob", {"rayClusterSpec": ray_spec()}, status={"jobDeploymentStatus": "Complete"}),
        manifest("TFJob", {"tfReplicaSpecs": roles(Worker=1), "runPolicy": {"suspend": True}}),
        manifest(
            "TFJob", {"tfReplicaSpecs": roles(Worker=1)}, status={"conditions": [{"type": "Failed", "status": "True"}]}
        ),
        manifest("TrainJob", {"runtimeRef": {"name": "torch"}, "suspend": True}),
        volcano_job({"replicas": 1}, status={"state": {"phase": "Completed"}}),
    ],
)
def test_a_suspended_or_finished_workload_has_no_pods(written):
    description = describe(written)
    assert (pods(description), list(description.not_understood)) == ({}, [])


def test_a_new_workload_for_kueue_is_meant_to_run_and_one_that_waits_is_not():
    queued = {"labels": {"kueue.x-k8s.io/queue-name": "research"}}
    new, waiting = (
        describe(job_set(replicated_job("w"), suspend=True, metadata=queued | stored)) for stored in ({}, {"uid": "1"})
    )
    assert (len(pods(new)), len(pods(waiting))) == (1, 0)
    assert "queue research" in new.not_understood[0]


@pytest.mark.parametrize(
    ("written", "named"),
    [
        (manifest("TrainJob", {"runtimeRef": {"name": "torch"}}), "ClusterTrainingRuntime torch"),
        (job_set(replicated_job("w"), managedBy="example.com/other"), "example.com/other"),
        (volcano_job({"replicas": 1}, networkTopology={"highestTierAllowed": 1}), "networkTopology"),
        (volcano_job({"replicas": 1, "topologyPolicy": "single-numa-node"}), "topologyPolicy"),
        (rollout(1, {"canary": {"steps": [{"experiment": {"duration": "1h"}}]}}), "experiment"),
        (manifest("RayCluster", ray_spec(more={"gcsFaultToleranceOptions": {"backend": "rocksdb"}})), "rocksdb"),
    ],
)
def test_what_is_not_modelled_is_named(written, named):
    (reason,) = describe(written).not_understood
    assert named in reason


@pytest.mark.parametrize(
    ("written", "complaint"),
    [
        (job_set(replicated_job("w", dependsOn=[{"name": "x", "status": "Ready"}])), "w depends on x"),
        (job_set(replicated_job("w", 2**30, 0)), "no cluster holds"),
        (leader_worker_set(10**6, 1), "no cluster holds"),
        (leader_worker_set(2, 1, rolloutStrategy={"rollingUpdateConfiguration": {"maxUnavailable": 0}}), "both 0"),
        (manifest("RayCluster", ray_spec(minReplicas=3, maxReplicas=2)), "above its maxReplicas"),
        (manifest("RayJob", {"suspend": False}), "rayClusterSpec or clusterSelector"),
        (manifest("PyTorchJob", {"tfReplicaSpecs": roles(Worker=1)}), "spec.pytorchReplicaSpecs"),
        (volcano_job({"replicas": 2}, minAvailable=3), "only 2 replicas"),
        (rollout(1, {}), "canary or blueGreen"),
        (rollout(1, {"canary": {}}, template=None), "template or workloadRef"),
    ],
)
def test_what_the_project_would_refuse_is_bad_input(written, complaint):
    with pytest.raises(BadInput, match=complaint):
        describe(written)


def test_a_job_runs_no_more_pods_than_it_needs_completions():
    assert list(pods(describe(job_set(replicated_job("w", 2, parallelism=5, completions=1))))) == [
        "job-w-0-0",
        "job-w-1-0",
    ]


def test_a_replicated_job_comes_after_all_that_its_dependencies_waited_for():
    jobs = [
        replicated_job("fetch"),
        replicated_job("serve", dependsOn=[{"name": "fetch", "status": "Complete"}]),
        replicated_job("train", dependsOn=[{"name": "serve", "status": "Ready"}]),
    ]
    assert [replica.after for replica in describe(job_set(*jobs)).replicas] == [[], ["job-fetch"], ["job-fetch"]]
    fetched = job_set(*jobs, status={"replicatedJobsStatus": [{"name": "fetch", "succeeded": 1}]})
    assert {replica.name: replica.after for replica in describe(fetched).replicas} == {"job-serve": [], "job-train": []}


def test_a_job_set_can_select_the_nodes_that_were_set_aside():
    annotations = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack", "alpha.jobset.sigs.k8s.io/node-selector": ""}
    (pod_set,) = pod_sets(describe(job_set(replicated_job("w"), metadata={"annotations": annotations})))
    assert pod_set.template.spec.node_selector == {"alpha.jobset.sigs.k8s.io/namespaced-job": "default_job-w-0"}
    assert pod_set.template.spec.affinity is None


def test_a_leader_has_its_own_template_and_every_member_its_own_claim():
    group = {"leaderTemplate": template(2), "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": CLAIM}]}
    description = describe(leader_worker_set(2, 2, group=group))
    members = pod_sets(description)
    assert list(pods(description)) == ["job-0", "job-0-1", "job-1", "job-1-1"]
    assert [member.template.spec.containers[0].resources.requests["cpu"] for member in members] == ["2", "1"] * 2
    assert [claims_of(member) for member in members] == [[f"data-{name}"] for name in pods(description)]
    assert [claim.metadata.name for claim in description.claims] == [f"data-{name}" for name in pods(description)]


@pytest.mark.parametrize(
    ("size", "kind", "subgroups"),
    [(4, "LeaderWorker", "0011"), (5, "LeaderWorker", "00011"), (5, "LeaderExcluded", "-0011")],
)
def test_subgroups(size, kind, subgroups):
    written = leader_worker_set(1, size, group={"subGroupPolicy": {"subGroupSize": 2, "subGroupPolicyType": kind}})
    assert "".join(labels.get(f"{LWS}/subgroup-index", "-") for labels in pods(describe(written)).values()) == subgroups


def test_groups_roll_one_at_a_time_unless_told_otherwise():
    settings = {"rollingUpdateConfiguration": {"maxSurge": "25%", "maxUnavailable": "25%", "partition": 2}}
    assert describe(leader_worker_set(6, 1)).update == RollingUpdate(0, 1)
    assert describe(leader_worker_set(6, 1, rolloutStrategy=settings)).update == RollingUpdate(2, 1, 2)


def test_gangs():
    volcano = template(schedulerName="volcano")
    own_gang = template(labels={"scheduling.x-k8s.io/pod-group": "mine"}, schedulerName="volcano")
    assert gang_sizes(leader_worker_set(2, 3)) == [0, 0]
    assert gang_sizes(leader_worker_set(2, 3, volcano)) == [3, 3]
    assert gang_sizes(leader_worker_set(2, 3, volcano, startupPolicy="LeaderReady")) == [0, 0]
    assert gang_sizes(leader_worker_set(2, 3, own_gang)) == [0, 0]

    for policy, size in ((None, 0), ({"queue": "research"}, 4), ({"minAvailable": 2}, 2)):
        spec = {"mpiReplicaSpecs": roles(Launcher=1, Worker=3), "runPolicy": {"schedulingPolicy": policy}}
        assert gang_sizes(manifest("MPIJob", spec)) == [size]

    assert gang_sizes(volcano_job({"replicas": 1}, {"replicas": 4, "minAvailable": 2})) == [3]
    assert gang_sizes(volcano_job({"replicas": 4}, minAvailable=2)) == [2]

    labels = {"ray.io/gang-scheduling-enabled": "true"}
    autoscaled = ray_spec(replicas=3, minReplicas=1, more={"enableInTreeAutoscaling": True})
    assert gang_sizes(manifest("RayCluster", autoscaled, labels=labels)) == [2]
    assert gang_sizes(manifest("RayJob", {"rayClusterSpec": ray_spec(replicas=3)}, labels=labels)) == [4, 0]


@pytest.mark.parametrize(
    ("group", "workers"),
    [
        ({}, 0),
        ({"replicas": 1, "minReplicas": 2}, 2),
        ({"replicas": 9, "maxReplicas": 3}, 3),
        ({"replicas": 2, "numOfHosts": 4}, 8),
        ({"replicas": 2, "suspend": True}, 0),
    ],
)
def test_the_size_of_a_ray_worker_group(group, workers):
    assert [pod_set.count for pod_set in pod_sets(describe(manifest("RayCluster", ray_spec(**group))))] == [1, workers]


def test_rays_autoscaler_runs_beside_the_head_and_may_add_workers():
    description = describe(manifest("RayCluster", ray_spec(maxReplicas=5, more={"enableInTreeAutoscaling": True})))
    head = pod_sets(description)[0].template.spec
    assert [container.resources.requests["cpu"] for container in head.containers] == ["1", "500m"]
    assert description.warnings == ["Ray's autoscaler may grow group w to 5; it was tried with 0 pods"]


@pytest.mark.parametrize(
    ("spec", "status", "containers"),
    [
        ({}, {}, {"job-raycluster-head": 1, "job": 1}),
        ({"submissionMode": "SidecarMode"}, {}, {"job-raycluster-head": 2}),
        ({"submissionMode": "HTTPMode"}, {}, {"job-raycluster-head": 1}),
        ({"clusterSelector": {"ray.io/cluster": "shared"}}, {}, {"job": 1}),
        ({}, {"rayClusterName": "job-x7k2p"}, {"job": 1}),
    ],
)
def test_how_a_ray_job_is_submitted(spec, status, containers):
    made = pod_sets(describe(manifest("RayJob", {"rayClusterSpec": ray_spec(), **spec}, status=status)))
    assert {pod_set.name: len(pod_set.template.spec.containers) for pod_set in made if pod_set.count} == containers


def test_a_ray_service_is_upgraded_beside_its_active_cluster():
    status = {"activeServiceStatus": {"rayClusterName": "job-x7k2p"}}
    description = describe(manifest("RayService", {"rayClusterConfig": ray_spec()}, status=status))
    assert (description.selector, description.update) == ({"ray.io/cluster": "job-x7k2p"}, RollingUpdate(1, 0))


def test_the_two_mpi_operators_differ_in_labels_and_defaults():
    written = manifest("MPIJob", {"mpiReplicaSpecs": roles(Launcher=None, Worker=None)})
    newer, older = pods(describe(written)), pods(describe(written | {"apiVersion": "kubeflow.org/v1"}))
    assert [labels["training.kubeflow.org/job-role"] for labels in newer.values()] == ["launcher"]
    assert [labels["training.kubeflow.org/replica-type"] for labels in older.values()] == ["launcher", "worker"]


def test_a_volcano_job_hands_its_settings_to_its_tasks():
    volumes = [{"mountPath": "/in", "volumeClaimName": "input"}, {"mountPath": "/out", "volumeClaim": CLAIM}]
    description = describe(volcano_job({"replicas": 1}, priorityClassName="high", volumes=volumes))
    (task,) = pod_sets(description)
    spec = task.template.spec
    assert (task.name, spec.scheduler_name, spec.priority_class_name) == ("job-default0", "volcano", "high")
    assert claims_of(task) == ["input", "job-pvc-1"]
    assert [claim.metadata.name for claim in description.claims] == ["job-pvc-1"]
    assert description.update is Update.IMMUTABLE


def test_a_canary_without_a_traffic_router_rolls_as_a_deployment_does():
    assert describe(rollout(10, {"canary": {"steps": [{"setWeight": 50}]}})).update == RollingUpdate(3, 2)
    assert describe(rollout(3, {"canary": {"maxSurge": 0}})).update == RollingUpdate(0, 1)


@pytest.mark.parametrize(
    ("strategy", "stages"),
    [
        ({"blueGreen": {}}, [(10, 0)]),
        ({"blueGreen": {"previewReplicaCount": 1}}, [(1, 10), (10, 0)]),
        ({"canary": {"trafficRouting": {}, "steps": [{"setWeight": 25}, {"pause": {}}]}}, [(3, 10), (10, 0)]),
        (
            {"canary": {"trafficRouting": {}, "dynamicStableScale": True, "steps": [{"setWeight": 25}]}},
            [(3, 8), (10, 0)],
        ),
        (
            {"canary": {"trafficRouting": {}, "steps": [{"setCanaryScale": {"replicas": 2}}, {"setWeight": 50}]}},
            [(2, 10), (2, 10), (10, 0)],
        ),
    ],
)
def test_the_stages_of_a_rollout(strategy, stages):
    assert describe(rollout(10, strategy)).update.stages == stages


def test_a_rollout_takes_its_template_from_its_workload_reference():
    adapter = BY_KIND["Rollout"]
    written = rollout(2, {"canary": {}}, template=None, workloadRef={"kind": "Deployment", "name": "web"})
    alone = describe(written)
    assert (alone.template_from, pods(alone), len(alone.not_understood)) == (("Deployment", "web"), {}, 1)
    given = convert(rollout(2, {"canary": {}}), adapter.schema).spec.template
    resolved = adapter.describe(adapter.with_template(convert(written, adapter.schema), given))
    assert (list(pods(resolved)), resolved.not_understood) == (["job-0", "job-1"], [])
