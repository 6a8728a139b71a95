"""Dynamic Resource Allocation on a real API server, with Kubernetes' own claim controller."""

import asyncio
import json

import pytest

from berth.cluster.client import connect
from berth.cluster.kubernetes import Kubernetes
from berth.model import writes
from berth.model.resource_claims import ALLOCATING_ANNOTATION, CLAIM_FINALIZER, AllocationResult, Consumer, DeviceResult
from tests.support.control_plane import PODS
from tests.support.live_devices import (
    API,
    CLAIMS,
    DRIVER,
    audited,
    gpu_claim,
    gpu_class,
    gpu_slice,
    pod_using,
    results_of,
    shared_memory,
    with_own_claims,
)
from tests.support.objects import GPU, container, node_json, parse, pod_json, resource
from tests.support.platform import Platform
from tests.support.programs import eventually

NOW = {"gracePeriodSeconds": 0}


@pytest.fixture(scope="module", autouse=True)
def claim_controller(control_plane):
    with control_plane.controllers("resourceclaim-controller"):
        yield


def up(cluster, folder, *flags):
    return Platform(folder, "--kubeconfig", cluster.kubeconfig, *flags)


def claim(cluster, name):
    return cluster.call("GET", f"{CLAIMS}/{name}")


def node_of(cluster, name):
    return eventually(lambda: cluster.homes().get(name))


def pin_to(node):
    return {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}


def set_condition(cluster, name, condition):
    (result,) = eventually(lambda: results_of(claim(cluster, name)))
    true = {"type": condition, "status": "True", "reason": "Test", "lastTransitionTime": "2026-01-01T00:00:00Z"}
    device = {field: result[field] for field in ("driver", "pool", "device")}
    cluster.call("PATCH", f"{CLAIMS}/{name}/status", {"status": {"devices": [{**device, "conditions": [true]}]}})


def opaque(mode):
    return {"opaque": {"driver": DRIVER, "parameters": {"mode": mode}}}


def a_share_gets_all_that_the_kubelet_and_the_driver_need(cluster):
    taint = {"key": "old", "effect": "NoExecute"}
    tolerations = [{"key": "old", "operator": "Exists", "tolerationSeconds": 0}]
    device = shared_memory("16Gi", default="4Gi", validRange={"min": "4Gi", "step": "4Gi"})
    asked = {"deviceClassName": "configured", "capacity": {"requests": {"memory": "5Gi"}}, "tolerations": tolerations}
    cluster.create(gpu_claim("share", config=[opaque("of the claim")], **asked), pod_using("share"))
    assert "device class configured does not exist" in cluster.condition("share")[1]
    cluster.create(gpu_class("configured", config=[opaque("of the class")]), gpu_slice("a", taints=[taint], **device))
    assert node_of(cluster, "share") == "a"

    written, uid = claim(cluster, "share"), cluster.call("GET", f"{PODS}/share")["metadata"]["uid"]
    assert written["metadata"]["finalizers"] == [CLAIM_FINALIZER]
    assert written["status"]["reservedFor"] == [{"resource": "pods", "name": "share", "uid": uid}]
    assert written["status"]["allocation"]["nodeSelector"] == pin_to("a")
    assert written["status"]["allocation"]["devices"]["config"] == [
        {"source": "FromClass", "requests": ["gpu"], **opaque("of the class")},
        {"source": "FromClaim", **opaque("of the claim")},
    ]
    (result,) = results_of(written)
    assert (result["consumedCapacity"], result["tolerations"]) == ({"memory": "8Gi"}, tolerations)


def pods_share_a_claim_and_its_device_comes_free_with_the_last(cluster):
    template = resource(API, "ResourceClaimTemplate", "one", spec={"spec": gpu_claim("one")["spec"]})
    cluster.create(gpu_slice("b"), gpu_claim("common"), *(pod_using("common", f"user-{index}") for index in range(5)))
    assert {node_of(cluster, f"user-{index}") for index in range(5)} == {"b"}
    assert len(claim(cluster, "common")["status"]["reservedFor"]) == 5
    cluster.create(template, pod_using("one", "next", "resourceClaimTemplateName"))
    eventually(lambda: "cannot allocate all claims" in cluster.condition("next")[1])
    for index in range(5):
        cluster.call("DELETE", f"{PODS}/user-{index}", NOW)
    assert node_of(cluster, "next") == "b"


def a_claim_on_a_node_of_no_use_is_allocated_again(cluster):
    cluster.create(gpu_slice("small"), gpu_claim("stranded"))
    results = [{"request": "gpu", "driver": DRIVER, "pool": "small", "device": "gpu-0"}]
    allocation = {"devices": {"results": results}, "nodeSelector": pin_to("small")}
    cluster.call("PATCH", f"{CLAIMS}/stranded/status", {"status": {"allocation": allocation}})
    cluster.create(gpu_slice("c"), pod_using("stranded", cpu=3))
    assert node_of(cluster, "stranded") == "c"
    cluster.call("DELETE", f"/apis/{API}/resourceslices/small")


def extended_resources_get_a_claim_that_is_shared_out_among_the_containers(cluster):
    def asking(name, count):
        return container(name, {GPU: str(count)}, {GPU: str(count)})

    cluster.create(gpu_slice("d", 3))
    spec = {"initContainers": [asking("init", 2)], "containers": [asking("main", 2), asking("helper", 1)]}
    cluster.create(pod_json("legacy", schedulerName="berth", **spec))
    assert f"Insufficient {GPU}" in cluster.condition("legacy")[1]
    cluster.create(gpu_class("plain", extendedResourceName=GPU))
    assert node_of(cluster, "legacy") == "d"
    status = cluster.call("GET", f"{PODS}/legacy")["status"]["extendedResourceClaimStatus"]
    results = results_of(claim(cluster, status["resourceClaimName"]))
    assert {
        mapping["containerName"]: [
            result["device"] for result in results if result["request"] == mapping["requestName"]
        ]
        for mapping in status["requestMappings"]
    } == {"init": ["gpu-0", "gpu-1"], "main": ["gpu-0", "gpu-1"], "helper": ["gpu-2"]}


def a_pod_waits_for_its_binding_conditions_and_holds_up_no_other(cluster):
    cluster.create(gpu_slice("e", bindingConditions=["Attached"], bindingFailureConditions=["Broken"]))
    cluster.create(*with_own_claims("slow"))
    eventually(lambda: cluster.events("BindingConditionsPending") == ["slow"])
    cluster.create(pod_json("plain", schedulerName="berth"))
    node_of(cluster, "plain")
    set_condition(cluster, "slow", "Broken")
    eventually(lambda: not claim(cluster, "slow")["status"].get("devices"))
    assert "slow" not in cluster.homes()
    set_condition(cluster, "slow", "Attached")
    assert node_of(cluster, "slow") == "e"


def test_claims_are_allocated_as_kubernetes_expects(cluster, tmp_path):
    """The steps share one platform. Each brings its own devices, and leaves none free that the next could use."""
    cluster.create(gpu_class(), node_json("small", 1), *map(node_json, "abcde"))
    with audited(cluster, "16Gi"), up(cluster, tmp_path, "--workers", 1):
        a_share_gets_all_that_the_kubelet_and_the_driver_need(cluster)
        pods_share_a_claim_and_its_device_comes_free_with_the_last(cluster)
        a_claim_on_a_node_of_no_use_is_allocated_again(cluster)
        extended_resources_get_a_claim_that_is_shared_out_among_the_containers(cluster)
        a_pod_waits_for_its_binding_conditions_and_holds_up_no_other(cluster)


def test_no_device_is_given_twice_through_a_kill_and_the_loss_of_redis(cluster, tmp_path, redis):
    cluster.create(
        gpu_class(),
        *map(node_json, "abcd"),
        *(gpu_slice(node, 8) for node in "abc"),
        gpu_slice("d", **shared_memory("8Gi", default="1Gi")),
    )
    with audited(cluster, "8Gi"), up(cluster, tmp_path, "--workers", 2, "--redis", redis.url) as platform:
        cluster.create(*with_own_claims(*(f"first-{index}" for index in range(12))))
        platform.children()["binder"].kill()
        cluster.create(*with_own_claims(*(f"second-{index}" for index in range(28))))
        cluster.bound(13)
        redis.client.flushall()
        nodes = cluster.bound(32)
        pools = {
            held["metadata"]["name"]: result["pool"] for held in cluster.items(CLAIMS) for result in results_of(held)
        }
        assert pools == nodes


def send(cluster, write):
    async def main():
        async with connect(cluster.kubeconfig) as api:
            return await Kubernetes(api, "test").write_claim(write)

    return asyncio.run(main())


def test_consumers_come_and_go_in_an_allocation_whose_parameters_no_patch_would_keep(cluster):
    """Python writes JSON with spaces, and kube-scheduler copies parameters into an allocation as they are."""
    (made,) = cluster.create(gpu_claim("spaced"))
    results = [{"request": "gpu", "driver": DRIVER, "pool": "a", "device": "gpu-0"}]
    made["status"] = {
        "allocation": {"devices": {"results": results, "config": [{"source": "FromClass", **opaque("secret")}]}}
    }
    cluster.call("PUT", f"{CLAIMS}/spaced/status", made)
    first, second = (
        Consumer(name, cluster.create(pod_json(name))[0]["metadata"]["uid"]) for name in ("first", "second")
    )
    for consumer in (first, second):
        before = parse(claim(cluster, "spaced"))
        assert send(cluster, writes.ReserveClaim(before, consumer)).ok
    assert send(cluster, writes.ReleaseClaim(before, (), deallocate=False)).status == 409
    both = parse(claim(cluster, "spaced"))
    assert both.reserved_for == (first, second)
    assert send(cluster, writes.ReleaseClaim(both, (second,), deallocate=False)).ok
    assert parse(claim(cluster, "spaced")).reserved_for == (second,)


def test_an_announcement_that_nobody_carries_out_is_withdrawn_which_fences_its_allocation(cluster, tmp_path):
    """As if a binder had died with the allocation on its way, and Redis had been lost, and the pod deleted."""
    cluster.create(
        gpu_class(),
        node_json("a"),
        gpu_slice("a"),
        gpu_claim("orphan", config=[opaque("any")]),
        *with_own_claims("next"),
    )
    result = AllocationResult((DeviceResult("gpu", DRIVER, "a", "gpu-0"),))
    announced = parse(
        json.loads(send(cluster, writes.AnnounceAllocation(parse(claim(cluster, "orphan")), result)).body)
    )
    assert announced.allocating == result
    with up(cluster, tmp_path, "--workers", 1):
        node_of(cluster, "next")
    assert send(cluster, writes.AllocateClaim(announced, Consumer("gone", "uid"))).status == 409
    metadata = claim(cluster, "orphan")["metadata"]
    assert not metadata.get("finalizers")
    assert ALLOCATING_ANNOTATION not in metadata.get("annotations", {})
