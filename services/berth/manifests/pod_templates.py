"""Pod templates as plain JSON: finding them in any object, and telling whether they have changed.

Any change of a template is a rollout, even of an argument or an annotation that berth never reads. So templates are
compared by a hash, which a snapshot can keep without giving away their values. The API server fills in defaults and
respells quantities, and that is undone first.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from berth.model.digests import short_digest
from berth.model.errors import BadInput
from berth.model.limits import MAX_NESTING
from berth.model.quantity import millis

_PROBES = "livenessProbe", "readinessProbe", "startupProbe"
_PROBE = {
    "initialDelaySeconds": 0,
    "timeoutSeconds": 1,
    "periodSeconds": 10,
    "successThreshold": 1,
    "failureThreshold": 3,
}
_FILES = {"defaultMode": 0o644}
_CONTAINER = {
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    **dict.fromkeys(("stdin", "stdinOnce", "tty"), False),
}
# By the name of the field that holds them.
_DEFAULTS: dict[str, Mapping[str, object]] = {
    "spec": {
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 30,
        "dnsPolicy": "ClusterFirst",
        "schedulerName": "default-scheduler",
        "securityContext": {},
        "volumeMode": "Filesystem",
        **dict.fromkeys(("hostNetwork", "hostPID", "hostIPC"), False),
    },
    **dict.fromkeys(("containers", "initContainers"), _CONTAINER),
    **dict.fromkeys(_PROBES, _PROBE),
    **dict.fromkeys(("configMap", "secret", "downwardAPI", "projected"), _FILES),
    "ports": {"protocol": "TCP", "hostPort": 0},
    "httpGet": {"scheme": "HTTP", "path": "/"},
    "fieldRef": {"apiVersion": "v1"},
    "resourceFieldRef": {"divisor": 0},
    "serviceAccountToken": {"expirationSeconds": 3600},
    "volumes": {"emptyDir": {}},
    "iscsi": {"iscsiInterface": "default", "lun": 0, "chapAuthDiscovery": False, "chapAuthSession": False},
    "rbd": {"pool": "rbd", "user": "admin", "keyring": "/etc/ceph/keyring"},
    "azureDisk": {"cachingMode": "ReadWrite", "kind": "Shared", "fsType": "ext4"},
    "scaleIO": {"storageMode": "ThinProvisioned", "fsType": "xfs", "sslEnabled": False},
    "awsElasticBlockStore": {"partition": 0},
    "gcePersistentDisk": {"partition": 0},
}
# Where the API server tells an empty value from none. By the name of the field that holds them.
_KEPT_IF_EMPTY = {"csi": ("readOnly", "fsType"), "options": ("value",), "spec": ("storageClassName",)}
_MAPS = {"labels", "annotations", "nodeSelector", "matchLabels", "volumeAttributes"}  # in which "" is a value
_ABSENT_IF_EMPTY = {*_MAPS, "metadata", "resources", "requests", "limits", "overhead"}
_QUANTITIES = {"requests", "limits", "overhead", "sizeLimit", "divisor"}
_JOB_LABELS = {f"{prefix}{name}" for prefix in ("", "batch.kubernetes.io/") for name in ("controller-uid", "job-name")}
_ADDED_LABELS = {"Job": _JOB_LABELS, "ReplicaSet": {"pod-template-hash"}}  # to the template, by kind
_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"


def is_pod_spec(value: Any) -> bool:
    containers = value.get("containers") if isinstance(value, dict) else None
    return isinstance(containers, list) and any(isinstance(container, dict) for container in containers)


def is_pod_template(value: Any) -> bool:
    return isinstance(value, dict) and is_pod_spec(value.get("spec"))


def dicts_in(value: Any) -> Iterator[dict[str, Any]]:
    """At any depth."""
    unseen = [value]
    while unseen:
        value = unseen.pop()
        if isinstance(value, dict):
            yield value
            unseen += (value[name] for name in sorted(value, reverse=True))
        elif isinstance(value, list):
            unseen += reversed(value)


def template_hash(document: Any, *, without_restart: bool = False) -> str:
    """Of all the object's pod templates. `without_restart` leaves out what `kubectl rollout restart` has added."""
    templates = [_plain(inner, "", 0) for inner in dicts_in(document.get("spec")) if is_pod_template(inner)]
    labels = _ADDED_LABELS.get(str(document.get("kind")), set())
    for template in templates:
        metadata = template.pop("metadata", {})
        if not (isinstance(metadata, dict) and all(isinstance(metadata.get(name, {}), dict) for name in _MAPS)):
            raise BadInput("a pod template's labels and annotations must be maps")
        for name, added in (("labels", labels), ("annotations", {_RESTARTED_AT} if without_restart else set())):
            template[name] = {key: value for key, value in metadata.get(name, {}).items() if key not in added}
    return short_digest(msgspec.json.encode(templates, order="sorted"), 12).hex()


def _plain(value: Any, name: str, depth: int) -> Any:
    """Without what the API server adds or drops. `name` is that of the field that holds the value."""
    if depth > MAX_NESTING:
        raise BadInput("nested too deeply")
    if isinstance(value, list):
        return [_plain(item, name, depth + 1) for item in value]
    if not isinstance(value, dict):
        return _quantity(value) if name in _QUANTITIES else value
    if name in _MAPS:
        return {key: inner or "" for key, inner in value.items()}
    if name in _QUANTITIES:
        return {key: _quantity(inner) for key, inner in value.items()}
    defaults = {"readOnly": False, **_DEFAULTS.get(name, {}), **_derived_defaults(value, name)}
    empty: tuple[object, ...] = (None, "", [], 0) if name in _PROBES else (None, "", [])
    plain = {key: _plain(inner, key, depth + 1) for key, inner in value.items() if inner not in empty}
    if name == "spec" and (account := plain.pop("serviceAccount", None)):
        plain.setdefault("serviceAccountName", account)
    kept = {key: plain.get(key, "") for key in _KEPT_IF_EMPTY.get(name, ()) if value.get(key) is not None}
    return kept | {
        key: inner
        for key, inner in plain.items()
        if inner != defaults.get(key) and not (inner == {} and key in _ABSENT_IF_EMPTY)
    }


def _derived_defaults(value: dict[str, Any], name: str) -> dict[str, object]:
    if name in ("containers", "initContainers"):
        return {"imagePullPolicy": _pull_policy(str(value.get("image")))}
    return {"pullPolicy": _pull_policy(str(value.get("reference")))} if name == "image" else {}


def _pull_policy(image: str) -> str:
    reference, _, digest = image.partition("@")
    tag = reference.rpartition("/")[2].partition(":")[2]
    return "Always" if tag == "latest" or not (tag or digest) else "IfNotPresent"


def _quantity(value: Any) -> Any:
    try:
        return float(millis(value)) if isinstance(value, str | int | float) else value
    except (BadInput, OverflowError):
        return value
