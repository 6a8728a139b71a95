"""Growing and shrinking a cluster, with the real controllers."""

import asyncio
import contextlib
import threading

import pytest

from berth.cluster.client import connect
from berth.cluster.nodes import NodeWriter
from berth.cluster.replies import RequestOutcome
from berth.estimator.providers import externalgrpc_pb2 as pb
from berth.estimator.providers.cluster_api import DELETE_FIRST, ClusterApi
from berth.estimator.providers.external_grpc import template_of
from berth.model.draining import TAINT_KEY
from berth.model.node import Taint
from tests.support.cloud import OUT_OF_STOCK, Cloud, Group, Kubelet
from tests.support.control_plane import collection
from tests.support.installing import deployed, kubeconfig_of
from tests.support.objects import budget_json, node, node_json, parse, pod_json, resource, taint, workload_json
from tests.support.platform import Platform
from tests.support.programs import Redis, eventually

NODES, DEPLOYMENTS = "/api/v1/nodes", "/apis/apps/v1/namespaces/default/deployments"
CONTROLLERS = "deployment-controller", "replicaset-controller", "disruption-controller"


def deployment(name, replicas, cpu):
    return workload_json("Deployment", name, pod_json("", cpu, schedulerName="berth"), replicas=replicas)


def test_a_cluster_grows_for_a_burst_and_shrinks_again_through_a_stockout_a_kill_and_the_loss_of_redis(
    cluster, tmp_path
):
    ready, lost_pods, may_delete = [], [], threading.Event()

    def count_ready(pods):
        live = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        ready.append(
            sum(pod["metadata"]["labels"]["app"] == "web" and pod["status"]["phase"] == "Running" for pod in live)
        )

    def leave(name):
        may_delete.wait(60)
        lost_pods.extend(pod for pod, home in cluster.homes().items() if home == name)
        cluster.call("DELETE", f"{NODES}/{name}")

    def marks():
        taints = (taint for node in cluster.items(NODES) for taint in node["spec"].get("taints", ()))
        return [taint["value"] for taint in taints if taint["key"] == TAINT_KEY]

    groups = {"cheap": Group(price=1, new=OUT_OF_STOCK), "next": Group(price=2), "dear": Group(price=3)}
    # Three nodes hold them exactly, each with two pods of web.
    cluster.create(deployment("web", 6, "500m"), deployment("burst", 3, 3), budget_json("web", minAvailable=5))
    with contextlib.ExitStack() as stack:
        stack.enter_context(cluster.controllers(*CONTROLLERS))
        cloud = stack.enter_context(Cloud(groups, cluster.create, leave))
        stack.callback(may_delete.set)
        kubelet, redis = stack.enter_context(Kubelet(cluster, count_ready)), stack.enter_context(Redis(tmp_path))
        eventually(lambda: len(cluster.items("/api/v1/pods")) == 9)
        flags = ["--kubeconfig", cluster.kubeconfig, "--redis", redis.url, "--plan-seconds", "0.2"]
        flags += ["--provider", "externalgrpc", "--provider-address", cloud.address]
        flags += ["--scale-down", "consolidate", "--scale-down-after-seconds", "1"]
        berth = stack.enter_context(Platform(tmp_path, *flags))

        cluster.bound(9)
        eventually(lambda: ready[-1] == 6)
        assert cloud.calls == [("increase", "cheap", 3), ("delete", "cheap", 3), ("increase", "next", 3)]
        assert berth.metric('berth_node_group_backed_off{group="cheap"') == 1

        # The first replacement does not get ready, so the budget holds the drain half way.
        kubelet.starts_pods, since = False, len(ready)
        cluster.call("PATCH", f"{DEPLOYMENTS}/burst", {"spec": {"replicas": 0}})
        eventually(lambda: ready[-1] == 5)
        assert marks() == ["draining"]
        berth.children()["estimator"].kill()
        eventually(lambda: not marks(), 60)

        kubelet.starts_pods = True
        eventually(lambda: len(cloud.calls) == 4, 60)
        assert "removing" in marks()
        redis.client.flushall()
        may_delete.set()
        eventually(lambda: len(cluster.items(NODES)) == 1 and ready[-1] == 6, 90)
        assert marks() == []
        eventually(lambda: berth.metric('berth_price_per_hour{plan="now"') == 2)

    assert (min(ready[since:]), lost_pods) == (5, [])
    assert cloud.calls[3:] == [("delete", "next", 1)] * 2
    assert {name: group.target_size for name, group in groups.items()} == {"cheap": 0, "next": 1, "dear": 0}


def test_a_template_is_read_from_the_api_servers_own_protobuf(cluster):
    cluster.create(node_json("a", "3900m", labels={"pool": "p"}, taints=[taint("dedicated", "ml")]))
    reply = cluster.request("GET", f"{NODES}/a", headers={"Accept": "application/vnd.kubernetes.protobuf"})
    # After four bytes comes an envelope whose second field is the Node, as a provider's answer's is.
    envelope = reply.data[4:]
    answer = pb.NodeGroupTemplateNodeInfoResponse.FromString(envelope[2 + envelope[1] :])
    template = template_of(answer.node_bytes, "g")
    assert template.allocatable == {"cpu": 3900, "memory": 16 * 2**30, "pods": 110}
    assert (template.labels, template.taints) == ({"pool": "p"}, (Taint("dedicated", "NoSchedule", "ml"),))


class MachineDeployment:
    """No controller acts on it, so whatever berth writes stays to be seen."""

    def __init__(self, cluster, crds):
        self._cluster, self.create, self._version = cluster, crds.create, "cluster.x-k8s.io/v1beta2"
        self._path = f"/apis/{self._version}/namespaces/default/machinedeployments/md"
        self._machines = f"/apis/{self._version}/namespaces/default/machines"

    def make(self, replicas, minimum=0, **machines):
        """A machine has the node of its name, unless it is given a status."""
        sizes = {
            f"cluster.x-k8s.io/cluster-api-autoscaler-node-group-{end}-size": str(size)
            for end, size in (("min", minimum), ("max", 9))
        }
        self.create(
            resource(
                self._version, "MachineDeployment", "md", metadata={"annotations": sizes}, spec={"replicas": replicas}
            )
        )
        labels = {"cluster.x-k8s.io/deployment-name": "md"}
        for name, fields in machines.items():
            fields = {"status": {"nodeRef": {"name": name}}, "labels": labels, **fields}
            self.create(resource(self._version, "Machine", name, **fields))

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

    path = collection(resource("cluster.x-k8s.io/v1beta2", "Machine", ""))
    cluster.call("DELETE", f"{path}/a")
    cluster.call("PATCH", f"{path}/stale", annotated("an operator"))
    assert (outcome("remove", "b"), machines.state()) == (RequestOutcome.REFUSED, (2, ["stale"]))
    cluster.call("PATCH", f"{path}/stale", annotated("berth"))
    assert (outcome("withdraw", "stale"), machines.state()) == (RequestOutcome.DONE, (2, []))

    failed = {"labels": {"cluster.x-k8s.io/deployment-name": "md"}, "status": {"failureMessage": "no capacity"}}
    machines.create(resource("cluster.x-k8s.io/v1beta2", "Machine", "failed", **failed))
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
    owner = {"cluster.x-k8s.io/cluster-namespace": "default", "cluster.x-k8s.io/owner-name": "md-x"}
    machines.make(2, a={}, b={})
    cluster.create(*(node_json(name, metadata={"annotations": owner}) for name in "ab"))
    cluster.create(deployment("web", 2, 1))
    monkeypatch.setenv("BERTH_PLAN_SECONDS", "0.2")
    values = {"provider": "cluster-api", "scaleDown": "consolidate", "scaleDownAfterSeconds": 1}
    with (
        cluster.controllers(*CONTROLLERS),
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
