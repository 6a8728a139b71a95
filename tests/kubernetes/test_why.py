"""`why` reads what Kubernetes' own controllers write."""

from tests.support.commands import answered
from tests.support.objects import node_json, pod_json, resource, workload_json
from tests.support.programs import eventually


def test_a_deployment_that_a_quota_holds_back(cluster):
    quota = resource("v1", "ResourceQuota", "one-pod", "default", spec={"hard": {"pods": "1"}})
    cluster.create(node_json("a"), quota)
    # The test plays the quota controller, which is slow to start.
    counted = quota | {"status": {"hard": {"pods": "1"}, "used": {"pods": "0"}}}
    cluster.call("PUT", "/api/v1/namespaces/default/resourcequotas/one-pod/status", counted)
    with cluster.controllers("deployment-controller", "replicaset-controller"):
        cluster.create(workload_json("Deployment", "web", pod_json("", 5), replicas=3))
        eventually(lambda: "ReplicaFailure" in str(cluster.items("/apis/apps/v1/replicasets")), 60)
        answer = answered("why", "deploy/web", "--kubeconfig", cluster.kubeconfig)
    (cause,) = answer["workload"]["causes"]
    assert (cause["reason"], answer["workload"]["pending"]) == ("ReplicaFailure", 1)
    assert "exceeded quota: one-pod" in cause["message"]
    assert answer["pod"].startswith("default/web-")
    assert "1 less CPU" in answer["remedies"][0]["change"]
