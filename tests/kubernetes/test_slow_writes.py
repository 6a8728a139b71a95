"""Admission webhooks that delay or refuse berth's writes, on a real API server."""

import asyncio

import pytest
from msgspec.structs import replace

from berth.cluster.client import connect
from berth.cluster.kubernetes import Kubernetes
from tests.support.control_plane import PODS
from tests.support.objects import OURS, node_json, parse, pod_json, replicas_json, resource
from tests.support.platform import Platform
from tests.support.programs import eventually
from tests.support.webhook import Webhook


def pods_in(cluster, namespace):
    return {pod["metadata"]["name"]: pod for pod in cluster.items(f"/api/v1/namespaces/{namespace}/pods")}


def bound_in(cluster, namespace):
    return sum("nodeName" in pod["spec"] for pod in pods_in(cluster, namespace).values())


def messages_in(cluster, namespace):
    return [event["message"] for event in cluster.items(f"/api/v1/namespaces/{namespace}/events")]


def degraded(platform, cause):
    return platform.metric(f'berth_degraded{{cause="{cause}"')


def test_slow_and_refusing_webhooks_delay_only_their_own_namespaces(cluster, tmp_path):
    verdicts = {
        ("slow-binds", "binding"): 11,
        ("slow-status", "status"): 25,
        ("slow-events", "event"): 25,
        ("no-binds", "binding"): "no binds",
        ("no-status", "status"): "no status",
        ("guarded", "delete"): "no deletes",
    }
    cluster.ensure(*(resource("v1", "Namespace", namespace) for namespace, _ in verdicts))
    cluster.ensure(resource("scheduling.k8s.io/v1", "PriorityClass", "above-the-guarded", value=9))
    cluster.create(node_json("a", pods=200), node_json("b", 8, pods=1))
    cluster.create(pod_json("low", 8, on="b", namespace="guarded"))
    with (
        Webhook(cluster, lambda *write: verdicts.get(write, 0)) as webhook,
        Platform(tmp_path, "--kubeconfig", cluster.kubeconfig) as platform,
    ):
        for namespace, cpu in (("slow-binds", "1m"), ("slow-events", "1m"), ("slow-status", 99)):
            cluster.create(*replicas_json(24, cpu=cpu, memory=None, namespace=namespace, **OURS))
        cluster.create(
            pod_json("denied", namespace="no-binds", **OURS),
            pod_json("large", 99, namespace="no-status", **OURS),
            pod_json("high", 8, priorityClassName="above-the-guarded", **OURS),
        )
        eventually(lambda: ("slow-binds", "binding") in webhook.reviewed)

        cluster.create(pod_json("small", **OURS), pod_json("large", 99, **OURS))
        eventually(lambda: cluster.events("Scheduled") == ["small"] and "large" in cluster.events("FailedScheduling"))
        assert cluster.condition("large")[0] == "Unschedulable"
        assert bound_in(cluster, "slow-binds") == 0, "the ordinary pods had to wait for a slow bind"

        eventually(lambda: all(degraded(platform, cause) for cause in ("binds", "conditions", "events", "preemptions")))
        assert not platform.metric("berth_cannot_schedule")
        assert "no binds" in pods_in(cluster, "no-binds")["denied"]["status"]["conditions"][0]["message"]
        assert ["Insufficient cpu" in message for message in messages_in(cluster, "no-status")] == [True]
        assert any("cannot preempt guarded/low" in message for message in messages_in(cluster, "default"))

        del verdicts["guarded", "delete"], verdicts["no-binds", "binding"]
        eventually(lambda: bound_in(cluster, "slow-binds") == 24 and bound_in(cluster, "no-binds") == 1)
        assert webhook.reviewed.count(("slow-binds", "binding")) == 24
        assert webhook.reviewed.count(("no-status", "status")) < 8
        eventually(lambda: "deletionTimestamp" in pods_in(cluster, "guarded")["low"]["metadata"])
        platform.kill()  # a clean stop would wait for the slow events


@pytest.mark.parametrize("meanwhile", ["it is released", "it finishes"])
def test_a_preemption_spares_a_victim_that_no_longer_holds_room(cluster, meanwhile):
    async def main():
        async with connect(cluster.kubeconfig) as api:
            port, on = Kubernetes(api, "test"), "a" if meanwhile == "it finishes" else None
            spared, doomed = map(parse, cluster.create(pod_json("spared", on=on), pod_json("doomed", on=on)))
            if on:
                cluster.call("PATCH", f"{PODS}/spared/status", {"status": {"phase": "Succeeded"}})
            else:
                await port.fence(spared)
            preemptor = replace(doomed, name="high")
            return [(await port.preempt(victim, preemptor)).status for victim in (spared, doomed)]

    assert asyncio.run(main()) == [409, 200]
    left = [name for name, pod in pods_in(cluster, "default").items() if "deletionTimestamp" not in pod["metadata"]]
    assert left == ["spared"]
