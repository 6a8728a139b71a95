import pytest

from berth.manifests.assembly import assemble
from tests.support.asking import ask, homes, read
from tests.support.objects import (
    budget_json,
    node_json,
    pod_json,
    replicas_json,
    resource,
    storage_class_json,
    workload_json,
)


def made(*objects):
    return assemble(read(list(objects))).made


def test_a_workload_stands_for_the_pods_that_the_input_lacks():
    assert [pod.name for pod in made(workload_json("Deployment", "web", replicas=4), *replicas_json(2, on="aa"))] == [
        "web-2",
        "web-3",
    ]


def test_another_controllers_pod_is_not_counted():
    assert (
        len(made(workload_json("Deployment", "web", replicas=2), *replicas_json(1, on="a", owner="StatefulSet/db")))
        == 2
    )


def test_a_replica_set_is_not_counted_beside_its_deployment():
    replica_set = workload_json("ReplicaSet", "web", replicas=2)
    replica_set["metadata"]["ownerReferences"] = [{"kind": "Deployment", "name": "web", "controller": True}]
    assert len(made(workload_json("Deployment", "web", replicas=2), replica_set)) == 2


@pytest.mark.parametrize(
    ("spec", "count"),
    [({"parallelism": 3, "completions": 9}, 3), ({"parallelism": 3, "completions": 2}, 1), ({"suspend": True}, 0)],
)
def test_jobs(spec, count):
    assert (
        len(
            made(
                workload_json("Job", "j", **spec),
                pod_json("done", on="a", owner="Job/j", status={"phase": "Succeeded"}),
            )
        )
        == count
    )


def test_pods_get_what_admission_would_give_them():
    rules = [
        resource("scheduling.k8s.io/v1", "PriorityClass", "usual", value=7, globalDefault=True),
        resource("node.k8s.io/v1", "RuntimeClass", "vm", overhead={"podFixed": {"cpu": "250m"}}),
        resource(
            "v1",
            "LimitRange",
            "l",
            "default",
            spec={"limits": [{"type": "Container", "default": {"cpu": 1, "memory": "1Gi"}}]},
        ),
    ]
    (pod,) = made(*rules, workload_json("Deployment", "web", pod_json("", None, "1Mi", runtimeClassName="vm")))
    assert (pod.priority, dict(pod.demand.requests)) == (7, {"cpu": 1250, "memory": 2**20})


def test_an_ephemeral_volume_gets_a_claim_only_if_its_class_waits_for_the_pod():
    template = pod_json("", volumes=[{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}])
    usual = storage_class_json(
        "usual", "disk", metadata={"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    )
    with_class, without = (
        ask("simulate", [node_json("a"), workload_json("Job", "j", template), *more]) for more in ([usual], [])
    )
    assert (homes(with_class), with_class["warnings"]) == ({"j-0": "a"}, [])
    assert (homes(without), without["warnings"]) == (
        {"j-0": "a"},
        ["j: its new volumes are taken to be reachable from any node"],
    )


def test_a_deployments_pods_are_spread_by_default():
    answer = ask("explain", [node_json("a"), workload_json("Deployment", "web")])
    assert answer["pods"][0]["scores"]["a"]["PodTopologySpread"] == 200


@pytest.mark.parametrize(
    ("spec", "allowed"), [({"minAvailable": "50%"}, 1), ({"maxUnavailable": 2}, 1), ({"minAvailable": 3}, 0)]
)
def test_a_budget_without_a_status_allows_what_its_controller_would(spec, allowed):
    assert assemble(read([budget_json("web", **spec), *replicas_json(4, on="aaa")])).objects[0].allowed == allowed


@pytest.mark.parametrize(
    ("strategy", "new_pods"),
    [({}, 4), ({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}, 0), ({"type": "Recreate"}, 4)],
)
def test_a_rollout_on_a_full_node_needs_room_for_its_surge(strategy, new_pods):
    old, new = (
        workload_json("Deployment", "web", pod_json("", 1, memory), replicas=4, strategy=strategy)
        for memory in ("1Gi", "2Gi")
    )
    running = [node_json("a"), *replicas_json(4, cpu=1, on="aaaa"), old]
    answer = ask("simulate", [*running, new])
    assert (len(homes(answer)), len(answer["unschedulable"])) == (new_pods, 4 - new_pods)
    assert homes(ask("simulate", [*running, old])) == {}
