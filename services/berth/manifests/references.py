"""Kinds and names, spelt as kubectl takes them."""

from __future__ import annotations

from typing import Any

from berth.manifests.extras import EXTRAS
from berth.model.errors import BadInput, suggestion
from berth.model.kinds import SOURCES

SHORT_NAMES = {
    "cj": "CronJob",
    "deploy": "Deployment",
    "ds": "DaemonSet",
    "hpa": "HorizontalPodAutoscaler",
    "limits": "LimitRange",
    "lws": "LeaderWorkerSet",
    "no": "Node",
    "ns": "Namespace",
    "pc": "PriorityClass",
    "pdb": "PodDisruptionBudget",
    "po": "Pod",
    "pv": "PersistentVolume",
    "pvc": "PersistentVolumeClaim",
    "quota": "ResourceQuota",
    "rc": "ReplicationController",
    "rs": "ReplicaSet",
    "sc": "StorageClass",
    "sts": "StatefulSet",
    "svc": "Service",
    "vcjob": "Job.batch.volcano.sh",
}


def resolve_reference(spelt: str, name: str, namespace: str = "default") -> tuple[str, str]:
    """The kind and the key, as in ("Deployment", "default/web") for ("deploy", "web")."""
    kinds = [(source.kind, source.plural, source.namespaced) for source in SOURCES]
    kinds += [(kind, extra.plural, extra.namespaced) for kind, extra in EXTRAS.items()]
    wanted = SHORT_NAMES.get(spelt.lower(), spelt).lower()
    for kind, plural, namespaced in kinds:
        if wanted and wanted in (kind.lower(), plural):
            return kind, f"{namespace}/{name}" if namespaced and "/" not in name else name
    known = [kind for kind, _, _ in kinds]
    raise BadInput(f'berth keeps no objects of the kind "{spelt}"{suggestion(spelt, known)}')


def with_namespace(document: Any, namespace: str, kind: str = "") -> Any:
    """The object, or the list of objects, with this namespace wherever one is lacking."""
    if isinstance(document, list):
        return [with_namespace(item, namespace, kind) for item in document]
    kind = document.get("kind") or kind
    if kind.endswith("List") and isinstance(document.get("items"), list):
        return document | {"items": with_namespace(document["items"], namespace, kind.removesuffix("List"))}
    is_namespaced = any(source.namespaced for source in SOURCES if source.kind == kind)
    if not (is_namespaced or (kind in EXTRAS and EXTRAS[kind].namespaced)):
        return document
    metadata = document.get("metadata") or {}
    return document | {"metadata": metadata | {"namespace": metadata.get("namespace") or namespace}}
