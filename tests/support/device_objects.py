"""Short ways to write the objects of Dynamic Resource Allocation, as JSON."""

from tests.support.objects import node_json, pod_json, resource

API = "resource.k8s.io/v1"
DRIVER = "gpu.example.com"
ATTRIBUTES = f'device.attributes["{DRIVER}"]'
_TYPES = {bool: "bool", int: "int", str: "string"}


def device(name, capacity=None, fields=None, **attributes):
    typed = {
        key: value if isinstance(value, dict) else {_TYPES[type(value)]: value} for key, value in attributes.items()
    }
    sizes = {key: size if isinstance(size, dict) else {"value": size} for key, size in (capacity or {}).items()}
    return {"name": name, "attributes": typed, "capacity": sizes, **(fields or {})}


def gpus(count, **attributes):
    return [device(f"gpu-{index}", index=index, numa=index % 2, **attributes) for index in range(count)]


def shareable(count, memory="10Gi"):
    return gpus(count, capacity={"memory": memory}, fields={"allowMultipleAllocations": True})


def partitioned(count):
    """Each GPU as a whole and as two halves. Returns keywords for `slice_json`."""

    def partition(gpu, name, size):
        consumes = [{"counterSet": f"gpu-{gpu}", "counters": {"slices": {"value": size}}}]
        return device(f"gpu-{gpu}-{name}", fields={"consumesCounters": consumes}, size=size)

    return {
        "devices": [partition(gpu, *part) for gpu in range(count) for part in (("all", 2), ("a", 1), ("b", 1))],
        "sharedCounters": [{"name": f"gpu-{gpu}", "counters": {"slices": {"value": 2}}} for gpu in range(count)],
    }


def slice_json(pool, devices, driver=DRIVER, generation=1, **spec):
    """On the node that the pool is named after, unless `spec` says where."""
    where = {} if spec.keys() & {"allNodes", "nodeSelector", "perDeviceNodeSelection"} else {"nodeName": pool}
    pool_json = {"name": pool, "generation": generation, "resourceSliceCount": 1}
    spec = {"driver": driver, "pool": pool_json, "devices": devices, **where, **spec}
    return resource(API, "ResourceSlice", f"{pool}-{driver}-{generation}", spec=spec)


def gpu_node(name, count, **fields):
    return [node_json(name, **fields), slice_json(name, gpus(count))]


def _selectors(expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def class_json(name="gpu", driver=DRIVER, **spec):
    return resource(API, "DeviceClass", name, spec={"selectors": _selectors([f'device.driver == "{driver}"']), **spec})


def exactly(*expressions, name="gpu", of="gpu", memory=None, **fields):
    capacity = {"capacity": {"requests": {"memory": memory}}} if memory else {}
    return {
        "name": name,
        "exactly": {"deviceClassName": of, "selectors": _selectors(expressions), **capacity, **fields},
    }


def first_available(*requests, name="gpu"):
    return {"name": name, "firstAvailable": [{"name": request["name"], **request["exactly"]} for request in requests]}


def resource_claim_json(name, *requests, **devices):
    spec = {"devices": {"requests": list(requests or [exactly()]), **devices}}
    return resource(API, "ResourceClaim", name, "default", spec=spec)


def template_json(name, *requests, **devices):
    spec = resource_claim_json(name, *requests, **devices)["spec"]
    return resource(API, "ResourceClaimTemplate", name, "default", spec={"spec": spec})


def allocated(claim, node, *devices, to=()):
    """`to` are the names of the pods for which it is reserved."""
    results = [{"request": "gpu", "driver": DRIVER, "pool": node, "device": name} for name in devices]
    where = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}
    consumers = [{"resource": "pods", "name": name, "uid": f"default/{name}"} for name in to]
    allocation = {"devices": {"results": results}, "nodeSelector": where}
    return claim | {"status": {"allocation": allocation, "reservedFor": consumers}}


def using(*claims):
    """Keywords for a pod that names these claims."""
    return {"resourceClaims": [{"name": name, "resourceClaimName": name} for name in claims]}


def from_template(template):
    return {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": template}]}


def running_with(name, node, *devices, template="one", **fields):
    """A pod as a cluster has it, and the claim that was made for it from the template."""
    claim = allocated(resource_claim_json(f"{name}-gpu-x", exactly(count=len(devices))), node, *devices, to=[name])
    status = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": f"{name}-gpu-x"}]}
    return [pod_json(name, on=node, status=status, **from_template(template), **fields), claim]


def devices_of(answer):
    """By the pods' names: each device of an answer's placements, as POOL/DEVICE."""
    return {
        placement["pod"].partition("/")[2]: [f"{got['pool']}/{got['device']}" for got in placement.get("devices", [])]
        for placement in answer["placements"]
    }
