"""A pod template with every field that the API server defaults, drops or respells."""

_HTTP = {"httpGet": {"port": 80}}
_FIELD = {"fieldRef": {"fieldPath": "metadata.name"}}
_LIMIT = {"resourceFieldRef": {"containerName": "main", "resource": "limits.cpu"}}
_CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1024Mi"}}}

_MAIN = {
    "name": "main",
    "image": "registry.example:5000/app",
    "command": [],
    "args": ["--serve", ""],
    "workingDir": "",
    "tty": False,
    "env": [
        {"name": "EMPTY", "value": ""},
        {"name": "NAME", "valueFrom": _FIELD},
        {"name": "CPU", "valueFrom": _LIMIT},
        {"name": "MILLI", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu", "divisor": "0.001"}}},
        {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "key", "optional": False}}},
    ],
    "envFrom": [{"prefix": "", "configMapRef": {"name": "settings"}}],
    "ports": [{"containerPort": 80, "hostPort": 0}, {"containerPort": 53, "protocol": "UDP"}],
    "resources": {"requests": {"cpu": 0.5, "memory": "0.5Gi"}, "limits": {"cpu": "2000m", "memory": 1e9}},
    "resizePolicy": [{"resourceName": "cpu", "restartPolicy": "NotRequired"}],
    "livenessProbe": {**_HTTP, "initialDelaySeconds": 0, "timeoutSeconds": 0},
    "readinessProbe": {"grpc": {"port": 81}, "periodSeconds": 5},
    "startupProbe": {"tcpSocket": {"port": 80}, "failureThreshold": 0},
    "lifecycle": {"postStart": _HTTP, "preStop": {"sleep": {"seconds": 0}}},
    "volumeMounts": [{"name": "scratch", "mountPath": "/scratch", "readOnly": False, "subPath": ""}],
    "securityContext": {"runAsUser": 0, "privileged": False, "capabilities": {"add": []}},
}
_SOURCES = {
    "scratch": {},
    "memory": {"emptyDir": {"medium": "Memory", "sizeLimit": "1024Ki"}},
    "host": {"hostPath": {"path": "/var/log"}},
    "settings": {"configMap": {"name": "settings"}},
    "keys": {"secret": {"secretName": "keys"}},
    "downward": {"downwardAPI": {"items": [{"path": "name", **_FIELD}, {"path": "cpu", **_LIMIT}]}},
    "projected": {
        "projected": {
            "sources": [
                {"serviceAccountToken": {"path": "token"}},
                {"downwardAPI": {"items": [{"path": "name", **_FIELD}]}},
            ]
        }
    },
    "claim": {"persistentVolumeClaim": {"claimName": "data", "readOnly": False}},
    "ephemeral": {"ephemeral": {"volumeClaimTemplate": {"spec": _CLAIM}}},
    "csi": {"csi": {"driver": "csi.example", "volumeAttributes": {"empty": ""}}},
    "iscsi": {"iscsi": {"targetPortal": "10.0.0.1", "iqn": "iqn.2001-04.com.example:disk", "chapAuthSession": False}},
    "rbd": {"rbd": {"monitors": ["10.0.0.1"], "image": "disk"}},
    "azure": {"azureDisk": {"diskName": "disk", "diskURI": "https://blobs.example/disk.vhd"}},
    "scaleio": {
        "scaleIO": {"gateway": "gateway", "system": "one", "volumeName": "disk", "secretRef": {"name": "keys"}}
    },
    "ebs": {"awsElasticBlockStore": {"volumeID": "disk", "partition": 0}},
}
_SPREAD = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {}}
_APART = {"topologyKey": "zone", "labelSelector": {"matchLabels": {}}, "namespaces": [], "namespaceSelector": {}}

FULL_TEMPLATE = {
    "metadata": {"labels": {"app": "web", "empty": ""}, "annotations": {}, "creationTimestamp": None},
    "spec": {
        "containers": [_MAIN, {"name": "pinned", "image": f"app@sha256:{'0' * 64}", "resources": {"limits": {}}}],
        "initContainers": [
            {"name": "init", "image": "app:latest", "resources": {"requests": {"cpu": "0.0001"}}},
            {"name": "sidecar", "image": "app:1", "restartPolicy": "Always", "resources": None},
        ],
        "volumes": [{"name": name, **source} for name, source in _SOURCES.items()],
        "resources": {"limits": {"cpu": "4000m"}},
        "serviceAccountName": "web",
        "automountServiceAccountToken": False,
        "hostNetwork": False,
        "nodeSelector": {},
        "imagePullSecrets": [],
        "tolerations": [{"key": "dedicated", "operator": "Equal", "value": "", "effect": ""}],
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_APART]}},
        "topologySpreadConstraints": [_SPREAD],
        "dnsConfig": {"options": [{"name": "ndots", "value": "2"}]},
    },
}
