"""Devices and claims for a running platform, and an audit of every version that an API server has had of them."""

import contextlib
import json
import threading
from collections import Counter

from berth.model.quantity import millis
from tests.support.device_objects import API, DRIVER
from tests.support.objects import pod_json, resource

CLAIMS = f"/apis/{API}/namespaces/default/resourceclaims"
GATES = "DRAConsumableCapacity DRADeviceBindingConditions DRADeviceTaints DRAExtendedResource DRAPartitionableDevices"


def gpu_class(name="gpu", **spec):
    return resource(API, "DeviceClass", name, spec=spec)


def gpu_slice(node, count=1, **device):
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    devices = [{"name": f"gpu-{index}", **device} for index in range(count)]
    return resource(
        API, "ResourceSlice", node, spec={"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}
    )


def shared_memory(memory, **policy):
    """The fields of a device."""
    capacity = {"value": memory, **({"requestPolicy": policy} if policy else {})}
    return {"allowMultipleAllocations": True, "capacity": {"memory": capacity}}


def gpu_claim(name, namespace="default", config=(), **exactly):
    devices = {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu", **exactly}}], "config": list(config)}
    return resource(API, "ResourceClaim", name, namespace, spec={"devices": devices})


def pod_using(claim, name=None, source="resourceClaimName", **fields):
    fields = {"schedulerName": "berth", "resourceClaims": [{"name": "gpu", source: claim}], **fields}
    return pod_json(name or claim, **fields)


def with_own_claims(*names, **exactly):
    return [obj for name in names for obj in (gpu_claim(name, **exactly), pod_using(name))]


def results_of(claim):
    return claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])


def overbooked(claims, memory_of_a_shared_device=0):
    """The devices that these claims take more of than there is."""
    used = Counter()
    for result in (result for claim in claims for result in results_of(claim)):
        share = result.get("consumedCapacity", {}).get("memory")
        used[result["pool"], result["device"]] += millis(share) / millis(memory_of_a_shared_device) if share else 1
    return [device for device, part in used.items() if part > 1]


@contextlib.contextmanager
def audited(cluster, memory_of_a_shared_device=0):
    """Fails at the end if any state of the claims in between had a device overbooked."""
    since = cluster.call("GET", CLAIMS)["metadata"]["resourceVersion"]
    reply = cluster.request("GET", f"{CLAIMS}?watch=1&resourceVersion={since}", preload_content=False)
    events = []

    def follow():
        for line in reply:
            events.append(json.loads(line))
            if events[-1]["object"]["metadata"]["name"] == "end-of-the-audit":
                return

    (thread := threading.Thread(target=follow, daemon=True)).start()
    try:
        yield
    finally:
        cluster.create(gpu_claim("end-of-the-audit"))
        thread.join(30)
        reply.close()
    assert events[-1]["object"]["metadata"]["name"] == "end-of-the-audit"
    claims = {}
    for event in events:
        claims[event["object"]["metadata"]["name"]] = {} if event["type"] == "DELETED" else event["object"]
        assert not overbooked(claims.values(), memory_of_a_shared_device)
