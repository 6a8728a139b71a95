"""Allocations outlast the bind on a real API server, whoever makes the Binding."""

import json

from berth.model.pod import ALLOCATIONS_ANNOTATION
from tests.support.allocating import install_plugins
from tests.support.control_plane import PODS
from tests.support.objects import OURS, node_json, pod_json
from tests.support.platform import Platform
from tests.support.programs import eventually
from tests.support.web import serving


def annotations_of(cluster, name):
    return cluster.call("GET", f"{PODS}/{name}")["metadata"]["annotations"]


def test_a_device_stays_taken_when_redis_is_lost_and_is_free_when_its_pod_has_gone(cluster, tmp_path, redis):
    def bind_as_extender(_, request):
        binding = {"metadata": {"name": request["PodName"]}, "target": {"name": request["Node"]}}
        cluster.call("POST", f"{PODS}/{request['PodName']}/binding", binding)
        return {}

    cluster.create(*map(node_json, "abc"))
    cluster.create(pod_json("by-berth", **OURS), pod_json("by-plugin", **OURS))
    cluster.create(pod_json("by-extender", extra={"x.io/y": 1}, **OURS))
    with serving(bind_as_extender) as url:
        managed = [{"name": "x.io/y", "ignoredByScheduler": True}]
        extenders = [{"urlPrefix": url, "bindVerb": "bind", "managedResources": managed}]
        config, env = install_plugins(tmp_path, "OneDevice", "OwnBinding", cluster=cluster, extenders=extenders)
        flags = "--kubeconfig", cluster.kubeconfig, "--redis", redis.url, "--config", config, "--workers", 1
        with Platform(tmp_path, *flags, env=env) as platform:
            nodes = cluster.bound(3)
            for name, node in nodes.items():
                record = json.loads(annotations_of(cluster, name)[ALLOCATIONS_ANNOTATION])
                assert record["allocations"] == [{"plugin": "OneDevice", "key": node, "value": "device-0"}]

            redis.client.flushall()
            eventually(lambda: platform.metric("berth_epochs_total") == 2)
            copied = annotations_of(cluster, "by-berth")
            cluster.create(pod_json("late", annotations=copied, **OURS))
            assert "3 the device is taken" in cluster.condition("late")[1]

            # Neither a copied record nor a malformed one takes the device that comes free.
            cluster.create(
                pod_json("copy", on=nodes["by-berth"], annotations=copied),
                pod_json("malformed", on=nodes["by-berth"], annotations={ALLOCATIONS_ANNOTATION: "[{"}),
            )
            cluster.call("DELETE", f"{PODS}/by-berth", {"gracePeriodSeconds": 0})
            assert cluster.bound(5)["late"] == nodes["by-berth"]
            late = cluster.call("GET", f"{PODS}/late")["metadata"]
            assert json.loads(late["annotations"][ALLOCATIONS_ANNOTATION])["uid"] == late["uid"]
