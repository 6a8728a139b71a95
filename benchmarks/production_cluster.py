"""The objects of a cluster that is shaped like production: Helm releases in many namespaces, on pools of nodes."""

import hashlib
import itertools
import random
from dataclasses import dataclass

from berth.model.selectors import HOSTNAME, ZONE
from tests.support.objects import PREFERRED, REQUIRED, node_affinity, node_json, resource, taint, toleration

_CSI_DRIVER = "disk.csi.example.com"
_ZONES = "zone-a", "zone-b", "zone-c"
_POOL_OF_NODE = ("general",) * 7 + ("memory",) * 2 + ("batch",)
_SIZE_OF_POOL = {"general": (16, "64Gi"), "memory": (16, "128Gi"), "batch": (32, "64Gi")}
_PRIORITIES = {"critical": 100_000, "standard": 1000, "low": 10}
_REPLICAS = 1, 1, 1, 2, 2, 2, 3, 3, 3, 3, 5, 6, 12


def pool_of(index):
    return _POOL_OF_NODE[index % len(_POOL_OF_NODE)]


def zone_of(index):
    return _ZONES[index % len(_ZONES)]


def turns_by_pool(node_count):
    """The indexes of each pool's nodes, round and round."""
    return {
        pool: itertools.cycle([index for index in range(node_count) if pool_of(index) == pool])
        for pool in _SIZE_OF_POOL
    }


def node_objects(index):
    """A Node, after its CSINode."""
    name, pool = f"node-{index}", pool_of(index)
    driver = {"name": _CSI_DRIVER, "nodeID": name, "topologyKeys": [ZONE], "allocatable": {"count": 25}}
    labels = {"pool": pool, "kubernetes.io/os": "linux", "node.kubernetes.io/instance-type": f"{pool}.4xlarge"}
    taints = [taint("batch")] if pool == "batch" else []
    return [
        resource("storage.k8s.io/v1", "CSINode", name, spec={"drivers": [driver]}),
        node_json(name, *_SIZE_OF_POOL[pool], zone=zone_of(index), labels=labels, taints=taints),
    ]


def classes():
    for name, value in _PRIORITIES.items():
        yield resource("scheduling.k8s.io/v1", "PriorityClass", name, value=value)
    mode = "WaitForFirstConsumer"
    yield resource("storage.k8s.io/v1", "StorageClass", "disk", provisioner=_CSI_DRIVER, volumeBindingMode=mode)


def volume_for(claim, zone):
    """As the provisioner would make it."""
    namespace, name = claim["metadata"]["namespace"], claim["metadata"]["name"]
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "20Gi"},
        "storageClassName": "disk",
        "claimRef": {"namespace": namespace, "name": name},
        "csi": {"driver": _CSI_DRIVER, "volumeHandle": f"{namespace}-{name}"},
        "nodeAffinity": {"required": node_affinity(ZONE, zone)["nodeAffinity"][REQUIRED]},
    }
    return resource("v1", "PersistentVolume", f"{namespace}-{name}", spec=spec)


def bound_to(volume):
    """What the volume controller adds to the claim."""
    annotations = {"pv.kubernetes.io/bind-completed": "yes"}
    return {"metadata": {"annotations": annotations}, "spec": {"volumeName": volume["metadata"]["name"]}}


def provisioned(claim, zone):
    """A volume, and the claim as it is once bound to that."""
    volume = volume_for(claim, zone)
    return [volume, claim | {part: claim[part] | added for part, added in bound_to(volume).items()}]


@dataclass
class Release:
    """A Deployment, a StatefulSet or a Job, with what its chart brings along."""

    kind: str
    namespace: str
    name: str
    replicas: int
    pool: str
    priority_class: str
    requests: dict
    rule: str  # see `_rules`
    scheduler_name: str
    revision: int = 1

    @property
    def _selected_labels(self):
        return {"app.kubernetes.io/name": self.name.partition("-")[0], "app.kubernetes.io/instance": self.name}

    @property
    def _hash(self):
        return hashlib.sha256(f"{self.namespace}/{self.name}/{self.revision}".encode()).hexdigest()[:10]

    def objects(self):
        """The workload, its Service, and a budget if it has several replicas."""
        selector = {"matchLabels": self._selected_labels}
        spec = {"replicas": self.replicas, "selector": selector, "template": self._template()}
        yield self._object("apps/v1", self.kind, self.name, spec)
        service = {"selector": self._selected_labels, "clusterIP": "None", "ports": [{"port": 80}]}
        yield self._object("v1", "Service", self.name, service)
        if self.kind == "Deployment":
            yield self.replica_set()
        if self.replicas > 2:
            yield self._object(
                "policy/v1", "PodDisruptionBudget", self.name, {"selector": selector, "maxUnavailable": 1}
            )

    def replica_set(self):
        own = {"pod-template-hash": self._hash}
        spec = {"selector": {"matchLabels": self._selected_labels | own}, "template": self._template(own)}
        return self._object("apps/v1", "ReplicaSet", f"{self.name}-{self._hash}", {"replicas": self.replicas, **spec})

    def claim(self, ordinal):
        size = {"requests": {"storage": "20Gi"}}
        spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": "disk", "resources": size}
        return self._object("v1", "PersistentVolumeClaim", f"data-{self.name}-{ordinal}", spec)

    def pod(self, ordinal):
        """`ordinal` counts a StatefulSet's pods, and only makes a name for the others."""
        name, owner_kind, owner = f"{self.name}-{ordinal}", self.kind, self.name
        if self.kind == "Deployment":
            owner_kind, owner = "ReplicaSet", f"{self.name}-{self._hash}"
            name, labels = f"{owner}-{ordinal}", {"pod-template-hash": self._hash}
        elif self.kind == "StatefulSet":
            labels = {"controller-revision-hash": self._hash, "statefulset.kubernetes.io/pod-name": name}
        else:
            labels = {"batch.kubernetes.io/job-name": self.name}
        template = self._template(labels)
        if self.kind == "StatefulSet":
            claim = {"claimName": self.claim(ordinal)["metadata"]["name"]}
            template["spec"]["volumes"].append({"name": "data", "persistentVolumeClaim": claim})
        version = "batch/v1" if self.kind == "Job" else "apps/v1"
        reference = {"apiVersion": version, "kind": owner_kind, "name": owner, "uid": owner, "controller": True}
        metadata = template["metadata"] | {"ownerReferences": [reference]}
        return resource("v1", "Pod", name, self.namespace, metadata=metadata, spec=template["spec"])

    def _object(self, api_version, kind, name, spec):
        return resource(api_version, kind, name, self.namespace, self._selected_labels, spec=spec)

    def _template(self, own_labels=None):
        labels = {
            "app.kubernetes.io/managed-by": "Helm",
            "app.kubernetes.io/version": f"1.{self.revision}.0",
            "helm.sh/chart": f"{self.name.partition('-')[0]}-4.2.{self.revision}",
        }
        main = {
            "name": "main",
            "image": f"registry.example/{self.name}:1.{self.revision}.0",
            "resources": {"requests": self.requests, "limits": {"memory": self.requests["memory"]}},
            "env": [{"name": f"SETTING_{number}", "value": self._hash} for number in range(8)],
            "ports": [{"name": "http", "containerPort": 8080}],
            "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
            "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}],
        }
        small = {"requests": {"cpu": "50m", "memory": "64Mi"}}
        spec = {
            "schedulerName": self.scheduler_name,
            "priorityClassName": self.priority_class,
            "nodeSelector": {"kubernetes.io/os": "linux", "pool": self.pool},
            "tolerations": [toleration("batch")] if self.pool == "batch" else [],
            "containers": [main, {"name": "proxy", "image": "registry.example/proxy:2", "resources": small}],
            "volumes": [{"name": "config", "configMap": {"name": self.name}}],
            **self._rules(),
        }
        labels |= self._selected_labels | (own_labels or {})
        return {"metadata": {"labels": labels, "annotations": {"checksum/config": self._hash}}, "spec": spec}

    def _rules(self):
        selector = {"labelSelector": {"matchLabels": self._selected_labels}}
        by_host = {"topologyKey": HOSTNAME, **selector}
        by_zone = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **selector}
        if self.kind == "Deployment":
            by_zone["matchLabelKeys"] = ["pod-template-hash"]
        return {
            "none": {},
            "rather apart": {"affinity": {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": by_host}]}}},
            "apart": {"affinity": {"podAntiAffinity": {REQUIRED: [by_host]}}},
            "spread": {"topologySpreadConstraints": [by_zone]},
        }[self.rule]


def releases(count, namespaces, scheduler_name):
    """One in six is a StatefulSet."""
    rng = random.Random(0)
    for number in range(count):
        stateful = number % 6 == 5
        yield Release(
            kind="StatefulSet" if stateful else "Deployment",
            namespace=f"team-{rng.randrange(namespaces)}",
            name=f"{rng.choice(['postgres', 'redis', 'kafka'] if stateful else ['api', 'web', 'worker'])}-{number}",
            replicas=rng.choice([1, 3, 3]) if stateful else rng.choice(_REPLICAS),
            pool="memory" if stateful else "general",
            priority_class=rng.choice(["critical", "standard", "standard", "standard", "low"]),
            requests={"cpu": f"{rng.randrange(100, 1600, 50)}m", "memory": f"{rng.randrange(256, 4352, 128)}Mi"},
            rule=rng.choice(["rather apart", "apart"] if stateful else ["none", "none", "rather apart", "spread"]),
            scheduler_name=scheduler_name,
        )


def job(number, pods, scheduler_name):
    requests = {"cpu": "1", "memory": "2Gi"}
    return Release("Job", "team-0", f"report-{number}", pods, "batch", "low", requests, "none", scheduler_name)
