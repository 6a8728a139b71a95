"""The Cluster API provider, on a real API server."""

import asyncio

import pytest

from berth.cluster.client import connect
from berth.cluster.nodes import NodeWriter
from berth.cluster.replies import RequestOutcome
from berth.estimator.providers.cluster_api import DELETE_FIRST, ClusterApi
from tests.support.cloud import Kubelet
from tests.support.control_plane import collection
from tests.support.installing import deployed, kubeconfig_of
from tests.support.objects import (
    OURS,
    machine_deployment_json,
    machine_json,
    node,
    parse,
    pod_json,
    resource,
    workload_json,
)
from tests.support.programs import eventually

CLUSTER_API = "cluster.x-k8s.io/v1beta2"


class MachineDeployment:
    """No controller acts on it, so whatever berth writes stays to be seen."""

    def __init__(self, cluster, crds):
        self._cluster, self.create = cluster, crds.create
        self._path = f"/apis/{CLUSTER_API}/namespaces/default/machinedeployments/md"
        self._machines = f"/apis/{CLUSTER_API}/namespaces/default/machines"

    def make(self, replicas, minimum=0, **machines):
        """A machine has the node of its name, unless it is given a status."""
        self.create(machine_deployment_json("md", replicas, least=minimum))
        labels = {"cluster.x-k8s.io/deployment-name": "md"}
        for name, fields in machines.items():
            fields = {"status": {"nodeRef": {"name": name}}, "labels": labels, **fields}
            self.create(resource(CLUSTER_API, "Machine", name, **fields))

    @property
    def group(self):
        return parse(self._cluster.call("GET", self._path))

    def ask(self, method, *arguments, **options):
        async def main():
            async with connect(self._cluster.kubeconfig) as api:
                return await getattr(ClusterApi(api), method)(*arguments, **options)

        return asyncio.run(main())

    def state(self):
        machines = (machine["metadata"] for machine in self._cluster.items(self._machines))
        return self.group.target_size, [
            found["name"] for found in machines if DELETE_FIRST in found.get("annotations", {})
        ]


@pytest.fixture
def machines(cluster, crds):
    for kind in ("MachineDeployment", "Machine"):
        crds.add("cluster.x-k8s.io", kind, "v1beta2")
    return MachineDeployment(cluster, crds)


def annotated(by):
    return {"metadata": {"annotations": {DELETE_FIRST: by}}}


def test_cluster_api_removes_the_named_machine_once_and_no_other(cluster, machines):
    def outcome(method, name):
        return machines.ask(method, machines.group, node(name)).outcome

    # An earlier process died between annotating `stale` and lowering the replicas.
    machines.make(3, minimum=1, a={}, b={}, stale=annotated("berth"))
    for _ in range(2):
        assert (outcome("remove", "a"), machines.state()) == (RequestOutcome.DONE, (2, ["a"]))
    assert outcome("withdraw", "a") is RequestOutcome.REFUSED
    assert outcome("remove", "b") is RequestOutcome.DEFERRED
    assert outcome("remove", "unknown") is RequestOutcome.REFUSED

    path = collection(resource(CLUSTER_API, "Machine", ""))
    cluster.call("DELETE", f"{path}/a")
    cluster.call("PATCH", f"{path}/stale", annotated("an operator"))
    assert (outcome("remove", "b"), machines.state()) == (RequestOutcome.REFUSED, (2, ["stale"]))
    cluster.call("PATCH", f"{path}/stale", annotated("berth"))
    assert (outcome("withdraw", "stale"), machines.state()) == (RequestOutcome.DONE, (2, []))

    failed = {"labels": {"cluster.x-k8s.io/deployment-name": "md"}, "status": {"failureMessage": "no capacity"}}
    machines.create(resource(CLUSTER_API, "Machine", "failed", **failed))
    assert machines.ask("grow", machines.group, 3).ok
    owner = {"cluster.x-k8s.io/cluster-namespace": "default", "cluster.x-k8s.io/owner-name": "md-x"}
    members = [node(name, metadata={"annotations": owner}) for name in ("b", "stale")]
    assert machines.ask("groups", [machines.group], members)[0][1:3] == (1, "no capacity")
    newer = node("newer", metadata={"annotations": owner | {"cluster.x-k8s.io/owner-name": "md-y"}})
    assert machines.ask("groups", [machines.group], [*members, newer])[0].is_changing
    assert machines.ask("cancel", machines.group, [], only_failed=False).ok
    assert machines.state() == (3, []), "with no member here, it may be another cluster's"
    assert machines.ask("cancel", machines.group, members, only_failed=True).ok
    assert machines.state() == (2, ["failed"])


def test_cluster_api_cancels_no_machine_that_may_have_pods(machines):
    def cancel(*members):
        return machines.ask("cancel", machines.group, list(map(node, members)), only_failed=False).outcome

    machines.make(3, a={}, unmatched={"status": {"phase": "Provisioned"}}, slow={"status": {}})
    assert (cancel("a", "restored"), machines.state()) == (RequestOutcome.REFUSED, (3, []))
    assert (cancel("a"), machines.state()) == (RequestOutcome.DONE, (2, ["slow"]))


def test_the_charts_account_may_drain_a_node_and_remove_its_machine(cluster, machines, tmp_path, monkeypatch):
    machines.make(2, a={}, b={})
    cluster.create(*map(machine_json, "ab"))
    cluster.create(workload_json("Deployment", "web", pod_json("", 1, **OURS), replicas=2))
    monkeypatch.setenv("BERTH_PLAN_SECONDS", "0.2")
    values = {"provider": "cluster-api", "scaleDown": "consolidate", "scaleDownAfterSeconds": 1}
    with (
        cluster.controllers("deployment-controller", "replicaset-controller", "disruption-controller"),
        Kubelet(cluster),
        deployed(cluster, tmp_path, "shrinking", estimator=values),
    ):
        eventually(lambda: machines.state()[0] == 1, 60)
        (removed,) = machines.state()[1]
        assert list(cluster.homes().values()) == ["b" if removed == "a" else "a"] * 2
        assert removed in cluster.events("ScaleDown")

    async def pods_on(name):
        async with connect(kubeconfig_of(cluster, "shrinking", "estimator")) as api:
            return len(await NodeWriter(api, "", "").pods_on(name))

    assert {name: asyncio.run(pods_on(name)) for name in "ab"} == {"a": 2, "b": 2} | {removed: 0}
