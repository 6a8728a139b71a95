"""Questions about a real cluster: how the command finds it, and that every way of asking gives one answer."""

import asyncio
import json
from unittest.mock import Mock

import pytest

from berth.cluster.client import connect
from berth.manifests.snapshot import read_snapshot
from berth.watcher.list_workloads import documents_of_cluster
from berth.watcher.workloads import ListedWorkloads
from tests.support.agreement import agreed, through_cli, through_console
from tests.support.api_proxy import HANG, ApiProxy
from tests.support.commands import answered
from tests.support.objects import group_json, node_json, pod_json, resource, workload_json
from tests.support.platform import Platform, written
from tests.support.programs import free_port


def test_without_a_source_the_cluster_and_the_namespace_are_kubectls(cluster, tmp_path):
    cluster.create(node_json("a"), pod_json("p"), pod_json("p", namespace="kube-public"))
    config = json.loads(cluster.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = "kube-public"
    (tmp_path / ".kube").mkdir()
    written(tmp_path / ".kube/config", config)
    new = pod_json("new")
    del new["metadata"]["namespace"]

    def asked(*words):
        return answered(*words, env={"HOME": str(tmp_path), "KUBECONFIG": ""})

    assert asked("why", "p")["pod"] == "kube-public/p"
    explained = asked("explain", "--context", "x", "-f", written(tmp_path / "new", new))["pods"]
    assert sorted(entry["pod"] for entry in explained) == ["default/p", "kube-public/new", "kube-public/p"]


def test_in_a_pod_the_cluster_and_the_namespace_are_the_pods(cluster, tmp_path, monkeypatch):
    cluster.create(node_json("a"), pod_json("p", namespace="kube-public"))
    authority = json.loads(cluster.kubeconfig.read_text())["clusters"][0]["cluster"]["certificate-authority"]
    (tmp_path / "ca.crt").symlink_to(authority)
    (tmp_path / "token").write_text(cluster.token)
    (tmp_path / "namespace").write_text("kube-public")
    monkeypatch.setattr("berth.cluster.credential_sources.SERVICE_ACCOUNT", tmp_path)
    monkeypatch.delenv("POD_NAMESPACE", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", cluster.url.rpartition(":")[2])
    assert answered("why", "p")["pod"] == "kube-public/p"


def test_the_cli_the_rpc_and_the_console_agree_on_workloads_that_redis_never_holds(cluster, redis, tmp_path):
    template = pod_json("", 1)
    template["spec"]["containers"][0]["env"] = [{"name": "PASSWORD", "value": "hunter2"}]
    cluster.create(node_json("a", 4), pod_json("big", 6, schedulerName="berth"))
    console, groups = f"127.0.0.1:{free_port()}", written(tmp_path / "groups", group_json("large", 8))
    flags = "--kubeconfig", cluster.kubeconfig, "--redis", redis.url, "--console", console, "--node-groups", groups
    with Platform(tmp_path, *flags) as platform:
        client = platform.client
        cluster.condition("big")
        cluster.create(workload_json("Deployment", "storefront", template, replicas=0))
        direct = answered("capacity", "deploy/storefront", "--kubeconfig", cluster.kubeconfig)
        served = through_cli(platform, "capacity", "deploy/storefront")
        assert agreed(client.capacity("deploy/storefront"), served, direct)["replicas"] == 4
        answers = through_cli(platform, "estimate"), through_console(console, "Estimate")
        assert agreed(client.estimate(), *answers)["scaleUp"] == [{"group": "large", "add": 1}]
        in_console = through_console(console, "Why", {"pod": "deploy/storefront"})
        agreed(client.why("deploy/storefront"), through_cli(platform, "why", "deploy/storefront"), in_console)
        cluster.create(resource("v1", "ResourceQuota", "few", "default", spec={"hard": {"pods": "2"}}))
        change = workload_json("Deployment", "storefront", template, replicas=3)
        check = "check", "-f", written(tmp_path / "change", change)
        answers = through_cli(platform, *check), answered(*check, "--kubeconfig", cluster.kubeconfig)
        (finding,) = agreed(client.check([change]), *answers)["findings"]
        assert "few" in finding["message"]
        assert "hunter2" not in str(list(client.workloads()))
        hashes = [redis.client.hgetall(key) for key in redis.client.scan_iter(_type="hash")]
        assert "big" in str(hashes)
        assert "storefront" not in str(hashes)


def test_a_kind_that_cannot_be_listed_is_an_outage_and_the_others_arrive(cluster, tmp_path):
    cluster.create(resource("v1", "LimitRange", "limits", "default", spec={"limits": []}))

    async def listed():
        async with ApiProxy(cluster) as proxy, connect(proxy.kubeconfig(tmp_path)) as api:
            proxy.faults |= {"/deployments": 403, "/runtimeclasses": HANG}
            return [read_snapshot(document) for document in await documents_of_cluster(api, patience=2)]

    parts = asyncio.run(listed())
    unread = {outage.name: outage.why for part in parts for outage in part.outages}
    assert sorted(unread) == ["deployments.apps", "runtimeclasses.node.k8s.io"]
    assert "403" in unread["deployments.apps"]
    assert "LimitRange" in {json.loads(bytes(item))["kind"] for part in parts for item in part.items}


@pytest.mark.parametrize(("most", "processes"), [(100, 0), (2, 1)], ids=["small", "large"])
def test_a_listing_for_one_namespace_leaves_out_the_others(cluster, monkeypatch, most, processes):
    cluster.create(workload_json("Deployment", "other"))
    cluster.create(*(workload_json("Deployment", name, namespace="kube-public") for name in "abc"))
    monkeypatch.setattr("berth.watcher.workloads._MOST_DECODED_HERE", most)
    monkeypatch.setattr("asyncio.create_subprocess_exec", start := Mock(wraps=asyncio.create_subprocess_exec))

    async def listed():
        async with connect(cluster.kubeconfig) as api:
            return [read_snapshot(document) async for document in ListedWorkloads(api).documents("kube-public")]

    items = [json.loads(bytes(item)) for part in asyncio.run(listed()) for item in part.items]
    assert [item["metadata"]["name"] for item in items if item["kind"] == "Deployment"] == ["a", "b", "c"]
    assert "PriorityClass" in {item["kind"] for item in items}
    assert start.call_count == processes
