"""Short ways to write Kubernetes objects.

`node`, `pod` and `replicas` give model objects, through the real parser. `node_json`, `pod_json` and the other
builders give the JSON; `parse` turns any of that into the model. Extra keywords go into `spec` as they are:

    pod("web-0", cpu="500m", labels={"app": "web"}, on="a", affinity=apart("web"), priority=10)
"""

import json

from berth.model.kinds import source_for
from berth.model.selectors import HOSTNAME, ZONE

GPU = "example.com/gpu"
OURS = {"schedulerName": "berth"}  # keywords for a pod that berth is to schedule
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def parse(written):
    return source_for(written["apiVersion"], written["kind"]).parse(json.dumps(written).encode())


def resource(api_version, kind, name, namespace=None, labels=None, metadata=None, **body):
    given = {"name": name, "namespace": namespace, "labels": labels, **(metadata or {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": {k: v for k, v in given.items() if v}, **body}


def node_json(name, cpu=4, memory="16Gi", *, pods=110, zone=None, labels=None, extra=None, metadata=None, **spec):
    """`extra` is more allocatable resources."""
    labels = {HOSTNAME: name, **({ZONE: zone} if zone else {}), **(labels or {})}
    room = {key: str(value) for key, value in {"cpu": cpu, "memory": memory, "pods": pods, **(extra or {})}.items()}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    return resource("v1", "Node", name, labels=labels, metadata=metadata, spec=spec, status=status)


def container(name="main", requests=None, limits=None, **fields):
    resources = {key: value for key, value in (("requests", requests), ("limits", limits)) if value}
    return {"name": name, "image": "registry.example/app:1", "resources": resources, **fields}


def pod_json(
    name,
    cpu="100m",
    memory="128Mi",
    *,
    namespace="default",
    labels=None,
    annotations=None,
    extra=None,
    on=None,
    owner=None,
    metadata=None,
    status=None,
    **spec,
):
    """`extra` is more requests, `on` the node where it runs, and `owner` is "NAME" of a ReplicaSet or "Kind/NAME"."""
    extra = {key: str(value) for key, value in (extra or {}).items()}
    requests = {key: str(value) for key, value in (("cpu", cpu), ("memory", memory)) if value is not None}
    spec = {"containers": [container("main", requests | extra, extra)], **({"nodeName": on} if on else {}), **spec}
    metadata = {"annotations": annotations, "ownerReferences": owner and [_controller(owner)], **(metadata or {})}
    if on:
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}], **(status or {})}
    return resource("v1", "Pod", name, namespace, labels, metadata, spec=spec, **({"status": status} if status else {}))


def _controller(owner):
    kind, _, name = owner.rpartition("/")
    version = "batch/v1" if kind == "Job" else "apps/v1"
    return {"apiVersion": version, "kind": kind or "ReplicaSet", "name": name, "uid": f"uid-{name}", "controller": True}


def replicas_json(count, app="web", *, on=(), labels=None, **fields):
    """Pods APP-0, APP-1, ... of one ReplicaSet, with the label `app`. The first few run on the nodes in `on`."""
    homes = [*on, *[None] * count]
    fields = {"labels": {"app": app, **(labels or {})}, "owner": app, **fields}
    return [pod_json(f"{app}-{index}", on=homes[index], **fields) for index in range(count)]


def workload_json(kind, name, template=None, namespace="default", **spec):
    """A Deployment, ReplicaSet, StatefulSet, DaemonSet or Job whose pods are like `template`, a `pod_json`."""
    template = template or pod_json(name)
    metadata = {"labels": {"app": name, **template["metadata"].get("labels", {})}}
    metadata |= {"annotations": template["metadata"]["annotations"]} if "annotations" in template["metadata"] else {}
    spec = {"template": {"metadata": metadata, "spec": template["spec"]}, **spec}
    if kind == "Job":
        return resource("batch/v1", kind, name, namespace, spec=spec)
    return resource("apps/v1", kind, name, namespace, spec={"selector": app_selector(name), **spec})


def budget_json(app, allowed=None, namespace="default", **spec):
    status = {} if allowed is None else {"status": {"disruptionsAllowed": allowed}}
    spec = {"selector": app_selector(app), **(spec or {"maxUnavailable": 1})}
    return resource("policy/v1", "PodDisruptionBudget", app, namespace, spec=spec, **status)


def node(*args, **kwargs):
    return parse(node_json(*args, **kwargs))


def pod(*args, **kwargs):
    return parse(pod_json(*args, **kwargs))


def replicas(*args, **kwargs):
    return [parse(written) for written in replicas_json(*args, **kwargs)]


def zones(*names, nodes_each=1, **fields):
    """Nodes a0, a1, ..., b0, ... in the zones a, b, ..."""
    return [node(f"{zone}{index}", zone=zone, **fields) for zone in names for index in range(nodes_each)]


def app_selector(app):
    return {"matchLabels": {"app": app}}


def spread(app="web", key=ZONE, max_skew=1, hard=True, **fields):
    """One of a pod's `topologySpreadConstraints`."""
    when = "DoNotSchedule" if hard else "ScheduleAnyway"
    rule = {"topologyKey": key, "maxSkew": max_skew, "whenUnsatisfiable": when, "labelSelector": app_selector(app)}
    return rule | fields


def near(app, key=HOSTNAME, weight=None, **fields):
    """A pod's `affinity`, for pods of the app: required, or preferred if it has a weight. Combine them with `|`."""
    return {"podAffinity": _pod_terms(app, key, weight, fields)}


def apart(app, key=HOSTNAME, weight=None, **fields):
    """Like `near`, for anti-affinity."""
    return {"podAntiAffinity": _pod_terms(app, key, weight, fields)}


def _pod_terms(app, key, weight, fields):
    term = {"topologyKey": key, "labelSelector": app_selector(app), **fields}
    return {PREFERRED: [{"weight": weight, "podAffinityTerm": term}]} if weight else {REQUIRED: [term]}


def node_affinity(key, *values, operator="In", weight=None):
    """A pod's `affinity` for one node label: required, or preferred if it has a weight."""
    term = {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}
    if weight:
        return {"nodeAffinity": {PREFERRED: [{"weight": weight, "preference": term}]}}
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}


def taint(key, value="", effect="NoSchedule"):
    return {"key": key, "value": value, "effect": effect}


def toleration(key):
    return {"key": key, "operator": "Exists"}


def group_json(
    name,
    cpu=4,
    memory="16Gi",
    *,
    zone="a",
    price=1.0,
    most=100,
    labels=None,
    taints=(),
    extra=None,
    status=None,
    **spec,
):
    """A NodeGroup whose members have the label `pool: NAME`."""
    room = {key: str(value) for key, value in {"cpu": cpu, "memory": memory, "pods": 110, **(extra or {})}.items()}
    template = {"labels": {ZONE: zone, **(labels or {})}, "taints": list(taints), "allocatable": room}
    spec = {"maxSize": most, "pricePerHour": price, "nodeSelector": {"pool": name}, "template": template, **spec}
    return resource("berth.dev/v1", "NodeGroup", name, spec=spec, status=status or {})


def gang(name, size, topology=None):
    """Keywords that put a pod in a gang."""
    annotations = {"berth.dev/min-members": str(size), **({"berth.dev/gang-topology": topology} if topology else {})}
    return {"labels": {"scheduling.x-k8s.io/pod-group": name}, "annotations": annotations}


def claim_volumes(*claims):
    """A pod's `volumes`."""
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]


def storage_class_json(name, provisioner="kubernetes.io/no-provisioner", **fields):
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer", **fields}
    return resource("storage.k8s.io/v1", "StorageClass", name, **fields)


def claim_json(name, storage_class, size="1Gi", **fields):
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": storage_class,
        "resources": {"requests": {"storage": size}},
    }
    return resource("v1", "PersistentVolumeClaim", name, "default", spec=spec, **fields)


def local_volume_json(name, storage_class, host, size="1Gi"):
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": storage_class, "capacity": {"storage": size}}
    spec |= {
        "local": {"path": f"/mnt/{name}"},
        "nodeAffinity": {"required": node_affinity(HOSTNAME, host)["nodeAffinity"][REQUIRED]},
    }
    return resource("v1", "PersistentVolume", name, spec=spec)


def policy_json(strategies, evictor=None, **limits):
    """A DeschedulerPolicy. `strategies` has the arguments of each."""
    config = [{"name": name, "args": args} for name, args in {**strategies, "DefaultEvictor": evictor or {}}.items()]
    profile = {"name": "main", "pluginConfig": config, "plugins": {"balance": {"enabled": list(strategies)}}}
    return {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [profile], **limits}


def telemetry_policy_json(name, **strategies):
    """Each strategy is a metric, an operator, a target and perhaps labels."""
    keys = "metricname", "operator", "target", "labels"
    spec = {"strategies": {key: {"rules": [dict(zip(keys, rule, strict=False))]} for key, rule in strategies.items()}}
    return resource("telemetry.intel.com/v1alpha1", "TASPolicy", name, "default", spec=spec)


def metric_json(name, values, sampled=None):
    return resource("berth.dev/v1", "Metric", name, values=values, sampledAt=sampled)


def machine_deployment_json(
    name="md", replicas=0, cluster="", namespace="default", ready=0, *, version="v1beta2", least=0, most=10, **capacity
):
    """One that may be autoscaled. `capacity` describes its nodes, for when it has none."""
    annotations = {
        "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size": str(least),
        "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": str(most),
        **{f"capacity.cluster-autoscaler.kubernetes.io/{key}": value for key, value in capacity.items()},
    }
    body = {"spec": {"replicas": replicas, "clusterName": cluster}, "status": {"readyReplicas": ready}}
    metadata = {"annotations": annotations}
    return resource(f"cluster.x-k8s.io/{version}", "MachineDeployment", name, namespace, metadata=metadata, **body)


def machine_json(name, cpu=4, cluster=None, **fields):
    """A Node of the MachineDeployment `md`."""
    notes = {"cluster.x-k8s.io/cluster-namespace": "default", "cluster.x-k8s.io/owner-name": "md-abcde"}
    notes |= {"cluster.x-k8s.io/cluster-name": cluster} if cluster else {}
    return node_json(name, cpu, metadata={"annotations": notes}, **fields)
