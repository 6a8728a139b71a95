"""The cluster that is shaped like production, as JSON text from templates, which make 500,000 pods in seconds."""

import json
from functools import cache
from hashlib import sha256

from benchmarks import production_cluster

REPLICAS = 25  # of each workload
_IMAGES = 30  # on each node
_MOST_WORKLOADS, _NAMESPACES = 20_000, 300
_WHEN = "2025-01-01T00:00:00Z"
_TOKEN = {
    "name": "kube-api-access-x7k2p",
    "projected": {
        "defaultMode": 420,
        "sources": [
            {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
        ],
    },
}
_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{state}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for state in ("not-ready", "unreachable")
]


def node(number):
    """With a cloud's labels, and the images that it has pulled."""
    _, written = production_cluster.node_objects(number)
    written["metadata"]["labels"] |= {f"cloud.example/property-{index}": f"value-{index}" for index in range(20)}
    written["status"]["allocatable"] |= {"cpu": "64", "memory": "256Gi"}
    written["status"]["images"] = [
        {"names": [f"{name}@sha256:{sha256(name.encode()).hexdigest()}", f"{name}:1.1.0"], "sizeBytes": 10**8}
        for name in (f"registry.example/api-{(31 * number + 197 * index) % 6000}" for index in range(_IMAGES))
    ]
    return json.dumps(written)


def pod(number, on=None):
    """Without a node, as it is created. With one, as the API server lists it."""
    workload, ordinal = divmod(number, REPLICAS)
    return _template(workload, bool(on)) % {"ordinal": ordinal, "uid": f"{number:036x}", "node": on}


@cache
def _releases():
    return list(production_cluster.releases(_MOST_WORKLOADS, _NAMESPACES, "berth"))


@cache
def _template(workload, running):
    written = _releases()[workload].pod("%(ordinal)s")
    spec = written["spec"]
    spec["volumes"] = [spec["volumes"][0], _TOKEN]  # without a StatefulSet's claim, which nothing would provision
    spec["tolerations"] += _TOLERATIONS
    return json.dumps(_running(written) if running else written, separators=(",", ":"))


def _running(written):
    written["metadata"] |= {"uid": "%(uid)s", "resourceVersion": "1", "creationTimestamp": _WHEN}
    written["spec"]["nodeName"] = "%(node)s"
    kinds = "PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"
    written["status"] = {
        "phase": "Running",
        "startTime": _WHEN,
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": _WHEN} for kind in kinds],
        "containerStatuses": [
            {"name": container["name"], "image": container["image"], "state": {"running": {"startedAt": _WHEN}}}
            for container in written["spec"]["containers"]
        ],
    }
    written["metadata"]["managedFields"] = [
        {"manager": manager, "operation": "Update", "time": _WHEN, "fieldsV1": _fields(part)}
        for manager, part in (("kube-controller-manager", written), ("kubelet", written["status"]))
    ]
    return written


def _fields(part):
    if isinstance(part, dict):
        return {f"f:{key}": _fields(value) for key, value in part.items()}
    return {f'k:{{"name":"{index}"}}': _fields(item) for index, item in enumerate(part)} if type(part) is list else {}
