"""`why` for a workload, and for all that is pending."""

import pytest

from berth.model.errors import BadInput, NotFound
from tests.support.asking import ask
from tests.support.commands import printed
from tests.support.objects import node_json, pod_json, replicas_json, resource, workload_json

NODE = node_json("a")
QUOTA = 'pods "web-5f-x" is forbidden: exceeded quota: small, requested: cpu=1, used: cpu=2, limited: cpu=2'


def of_deployment(name, revision="5f", app="web", **fields):
    """As a running berth knows it: by its ReplicaSet's name and its labels."""
    return pod_json(name, labels={"app": app, "pod-template-hash": revision}, owner=f"{app}-{revision}", **fields)


def existing(*workloads):
    """From a cluster, where a workload does not stand for the pods that it lacks."""
    return {"apiVersion": "berth.dev/v1", "kind": "Snapshot", "items": workloads}


def explained(objects, name, **request):
    answer = ask("why", [NODE, *objects], pod=name, **request)
    return answer["workload"]["name"] if "workload" in answer else answer["pod"]


OWNED = [
    of_deployment("web-5f-x"),
    pod_json("db-0", owner="StatefulSet/db"),
    pod_json("agent-x", owner="DaemonSet/agent"),
    pod_json("nightly-29999520-x", owner="Job/nightly-29999520"),
    pod_json("head", owner="RayCluster/ray"),
    of_deployment("api-7c-x", "7c", "api", namespace="shop"),
]


@pytest.mark.parametrize(
    ("names", "meant"),
    [
        ("deploy/web deployment/web Deployments/web deployment.apps/web deploy/default/web", "deployment/default/web"),
        ("sts/db statefulsets/db", "statefulset/default/db"),
        ("ds/agent daemonset/agent", "daemonset/default/agent"),
        ("rs/web-5f replicasets.v1.apps/web-5f", "replicaset/default/web-5f"),
        ("job/nightly-29999520 jobs/nightly-29999520", "job/default/nightly-29999520"),
        ("cj/nightly cronjob/nightly", "cronjob/default/nightly"),
        ("raycluster/ray rayclusters.ray.io/ray", "raycluster/default/ray"),
        ("db-0 po/db-0 pods/db-0 default/db-0 pod/default/db-0", "default/db-0"),
        ("deploy/shop/api", "deployment/shop/api"),
    ],
)
def test_names_are_kubectls(names, meant):
    assert {explained(OWNED, name) for name in names.split()} == {meant}


def test_the_namespace_flags_say_where_to_look():
    assert explained(OWNED, "deploy/api", namespace="shop") == "deployment/shop/api"
    assert explained(OWNED, "deploy/api", all_namespaces=True) == "deployment/shop/api"
    assert explained(OWNED, "api-7c-x", all_namespaces=True) == "shop/api-7c-x"
    with pytest.raises(BadInput, match="say which, as in default/db-0 or shop/db-0"):
        explained([*OWNED, pod_json("db-0", namespace="shop")], "db-0", all_namespaces=True)


def test_a_namespace_may_be_called_like_a_kind():
    objects = [*OWNED, pod_json("web", namespace="deploy"), pod_json("x", namespace="job")]
    assert (explained(objects, "deploy/web"), explained(objects, "job/x")) == ("deploy/web", "job/x")
    assert "ask about deployment/default/web" in ask("why", objects, pod="deploy/web")["warnings"][0]
    assert explained(objects, "deploy/web", namespace="default") == "deployment/default/web"


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("deploy/api", NotFound, 'did you mean "deployment/shop/api"'),
        ("deploy/wbe", NotFound, 'did you mean "web"'),
        ("deploy/db", NotFound, 'did you mean "statefulset/default/db"'),
        ("web", NotFound, 'did you mean "deployment/default/web"'),
        ("deplyment/web", NotFound, 'did you mean "deployment"'),
        ("deploy/", BadInput, "is none of"),
        ("a/b/c/d", BadInput, "is none of"),
    ],
)
def test_a_wrong_name_says_what_may_have_been_meant(name, error, message):
    with pytest.raises(error, match=message):
        explained(OWNED, name)


def test_a_workloads_pods_are_counted_and_one_that_waits_is_explained():
    pods = [
        of_deployment("old", "4e", cpu=2, on="a"),
        of_deployment("leaving", "4e", on="a", metadata={"deletionTimestamp": "2027-01-15T07:59:00Z"}),
        of_deployment("evicted", "4e", on="a", status={"phase": "Failed", "reason": "Evicted"}),
        of_deployment("fits"),
        of_deployment("stuck", cpu=3),
        of_deployment("anothers", app="web-canary", cpu=9),
    ]
    lines = printed([NODE, *pods], "why", "deploy/web")
    assert lines[0] == "deployment/default/web: 1 running, 2 pending, 1 terminating, 1 failed"
    assert "default/stuck is pending, and fits 0 of 1 node now" in lines
    assert lines[-1] == "1100m less CPU fits 1 node"


def test_a_workload_that_runs_well_takes_one_line():
    objects = [NODE, workload_json("Deployment", "web", replicas=2), *replicas_json(2, on="aa")]
    assert printed(objects, "why", "deploy/web") == ["deployment/default/web: 2 running"]


def test_with_none_pending_a_pod_in_trouble_is_explained():
    waiting = {"name": "main", "state": {"waiting": {"reason": "ErrImagePull"}}}
    status = {"phase": "Pending", "conditions": [], "containerStatuses": [waiting]}
    answer = ask("why", [NODE, of_deployment("x", on="a"), of_deployment("y", on="a", status=status)], pod="deploy/web")
    assert (answer["pod"], answer["workload"]["running"], answer["workload"]["starting"]) == ("default/y", 1, 1)


def with_status(workload, *conditions):
    return workload | {"status": {"conditions": [{"status": "True", **condition} for condition in conditions]}}


def test_a_quota_that_refuses_the_pods_is_the_cause():
    failure = {"type": "ReplicaFailure", "reason": "FailedCreate", "message": QUOTA}
    assert printed([NODE, existing(with_status(workload_json("Deployment", "web"), failure))], "why", "deploy/web") == [
        "deployment/default/web has no pods",
        f"ReplicaFailure: its controller cannot make its pods: {QUOTA}",
    ]
    replica_set = with_status(workload_json("ReplicaSet", "web-5f"), failure)
    replica_set["metadata"]["ownerReferences"] = [{"kind": "Deployment", "name": "web", "controller": True}]
    answer = ask("why", [NODE, existing(workload_json("Deployment", "web"), replica_set)], pod="deploy/web")
    assert [cause["reason"] for cause in answer["workload"]["causes"]] == ["ReplicaFailure"]


@pytest.mark.parametrize(
    ("workload", "name", "reason"),
    [
        (workload_json("Deployment", "web", replicas=0), "deploy/web", "ScaledToZero"),
        (workload_json("Deployment", "web"), "deploy/web", "NoPods"),
        (workload_json("Job", "train", suspend=True), "job/train", "Suspended"),
        (with_status(workload_json("Job", "train"), {"type": "Failed"}), "job/train", "Failed"),
        (workload_json("DaemonSet", "agent"), "ds/agent", "NoPods"),
    ],
)
def test_a_workload_without_pods_says_why(workload, name, reason):
    heading, cause = printed([NODE, existing(workload)], "why", name)
    assert (heading.endswith(" has no pods"), cause.partition(":")[0]) == (True, reason)


def test_a_resource_quota_is_found_without_a_condition_that_names_it():
    quota = resource("v1", "ResourceQuota", "small", "default", spec={"hard": {"pods": "1"}})
    answer = ask("why", [NODE, quota, workload_json("Deployment", "web", replicas=3)], pod="deploy/web")
    groups = [(group["reason"], len(group["pods"])) for group in answer["pending"]]
    assert groups == [("ResourceQuota", 2), ("Schedulable", 1)]
    assert "exceeded quota: small" in answer["waiting"]["message"]
    in_a_cluster = existing(quota, workload_json("StatefulSet", "db", replicas=2))
    answer = ask("why", [NODE, in_a_cluster, *replicas_json(1, "db", on="a", owner="StatefulSet/db")], pod="sts/db")
    (cause,) = answer["workload"]["causes"]
    assert cause["message"].startswith("its controller cannot make 1 pod(s): exceeded quota: small")


def test_without_a_name_all_that_is_pending_is_listed_by_owner_and_reason():
    objects = [NODE, *(of_deployment(f"web-{index}", cpu=2) for index in range(5)), pod_json("done", on="a", cpu=0)]
    objects += [pod_json("typo", namespace="lab", schedulerName="nobody", labels={"team": "x"})]

    def listed(**request):
        groups = ask("why", objects, **request)["pending"]
        return [(group["owner"], group["reason"], len(group["pods"])) for group in groups]

    typo = ("pod/lab/typo", "UnknownScheduler", 1)
    assert listed() == [
        ("deployment/default/web", "BehindInQueue", 3),
        typo,
        ("deployment/default/web", "Schedulable", 2),
    ]
    assert listed(namespace="lab") == listed(selector="team=x") == [typo]
    assert [explained(objects[1:], owner) for owner, _, _ in listed()[:2]] == ["deployment/default/web", "lab/typo"]
    assert printed([NODE], "why") == ["No pod is pending"]


@pytest.mark.parametrize("request_", [{"node": "a"}, {"pod": "db-0", "selector": "app=web"}])
def test_flags_that_cannot_apply_are_refused(request_):
    with pytest.raises(BadInput, match=r"--node|--selector"):
        ask("why", [NODE, *OWNED], **request_)


def test_capacity_takes_the_same_names():
    objects = [NODE, resource("v1", "Namespace", "shop"), of_deployment("x", cpu=1, on="a", namespace="shop")]
    answer = ask("capacity", objects, pod="deploy/web", namespace="shop")
    assert (answer["of"], answer["replicas"]) == ("deployment/shop/web", 3)
