"""Nodes and pods with all that a real cluster's carry, as JSON text. Templates make hundreds of thousands quickly."""

import json
from functools import cache
from hashlib import md5

from berth.model.selectors import HOSTNAME, ZONE
from tests.support.objects import apart, container, node_json, resource, spread

REPLICAS = 25  # of each workload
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


def _digest(text):
    return md5(text.encode()).hexdigest()


def _uid(number):
    return f"{number:08x}-0000-4000-8000-{number:012x}"


def node_name(number):
    return f"ip-10-{number // 250}-{number % 250}-17.eu-west-1.compute.internal"


def _image(app):
    return f"registry.example/team-{app % 300}/app-{app}:1.{app % 40}.0"


def node(number, images=30):
    name, cpu = node_name(number), (16, 32, 48, 64)[number % 4]
    labels = {
        ZONE: f"eu-west-1{'abc'[number % 3]}",
        "topology.kubernetes.io/region": "eu-west-1",
        "node.kubernetes.io/instance-type": f"m6i.{cpu // 4}xlarge",
        **{f"{prefix}kubernetes.io/os": "linux" for prefix in ("", "beta.")},
        **{f"{prefix}kubernetes.io/arch": "amd64" for prefix in ("", "beta.")},
        **{f"cloud.example/property-{index}": f"value-{cpu}-{index}" for index in range(15)},
    }
    written = node_json(name, cpu, f"{4 * cpu}Gi", labels=labels, providerID=f"aws:///eu-west-1/i-{number:017x}")
    written["status"]["images"] = [
        {"names": [f"{_image(app)}@sha256:{2 * _digest(str(app))}", _image(app)], "sizeBytes": 10**8 + app}
        for app in ((number * 31 + index * 197) % 6000 for index in range(images))
    ]
    return json.dumps(written)


def pod(number, on=None):
    """Every fifth workload is a StatefulSet, whose pods have labels of their own. Without a node, as it is created."""
    app, index = divmod(number, REPLICAS)
    fields = {"index": index, "uid": _uid(number), "node": on}
    return _template(app, bool(on)) % fields


@cache
def _template(app, running):
    name, revision, stateful = f"app-{app}", _digest(str(app))[:10], app % 5 == 0
    owner = name if stateful else f"{name}-{revision}"
    own = {"statefulset.kubernetes.io/pod-name": f"{owner}-%(index)s", "apps.kubernetes.io/pod-index": "%(index)s"}
    labels = {
        "app": name,
        "app.kubernetes.io/name": name,
        "app.kubernetes.io/instance": f"{name}-production",
        "app.kubernetes.io/component": "server",
        "app.kubernetes.io/version": f"1.{app % 40}.0",
        "app.kubernetes.io/managed-by": "Helm",
        "helm.sh/chart": f"{name}-2.{app % 9}.1",
        **({"controller-revision-hash": f"{name}-{revision}", **own} if stateful else {"pod-template-hash": revision}),
    }
    kind = "StatefulSet" if stateful else "ReplicaSet"
    metadata = {
        "uid": "%(uid)s",
        "resourceVersion": "1",
        "creationTimestamp": _WHEN,
        "annotations": {"checksum/config": 2 * _digest(name), "prometheus.io/scrape": "true"},
        "ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": owner, "controller": True}],
    }
    requests = {"cpu": f"{(50, 100, 250, 500, 1000)[app // 5 % 5]}m", "memory": f"{128 << app % 4}Mi"}
    main = container(requests=requests, image=_image(app), ports=[{"containerPort": 8080}])
    rules = [
        {"affinity": apart(name)},
        {"topologySpreadConstraints": [spread(name), spread(name, HOSTNAME, hard=False)]},
        {"affinity": apart(name, weight=100)},
        {"nodeSelector": {"kubernetes.io/arch": "amd64"}},
        {},
    ]
    spec = {"containers": [main], "volumes": [_TOKEN], "tolerations": _TOLERATIONS, "schedulerName": "berth"}
    written = resource(
        "v1", "Pod", f"{owner}-%(index)s", f"team-{app % 300}", labels, metadata, spec=spec | rules[app % 5]
    )
    return json.dumps(_running(written) if running else written, separators=(",", ":"))


def _running(written):
    main = written["spec"]["containers"][0]
    main["env"] = [{"name": f"SETTING_NUMBER_{index}", "value": f"the value of {index}"} for index in range(15)]
    written["spec"]["nodeName"] = "%(node)s"
    kinds = "PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"
    state = {"running": {"startedAt": _WHEN}}
    written["status"] = {
        "phase": "Running",
        "startTime": _WHEN,
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": _WHEN} for kind in kinds],
        "containerStatuses": [{"name": "main", "ready": True, "image": main["image"], "state": state}],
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
