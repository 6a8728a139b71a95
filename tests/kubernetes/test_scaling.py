"""Growing and shrinking a cluster, with the real controllers."""

import contextlib
import threading

from berth.estimator.providers import externalgrpc_pb2 as pb
from berth.estimator.providers.external_grpc import template_of
from berth.model.draining import TAINT_KEY
from berth.model.node import Taint
from tests.support.cloud import OUT_OF_STOCK, Cloud, Group, Kubelet
from tests.support.objects import budget_json, node_json, pod_json, taint, workload_json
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
