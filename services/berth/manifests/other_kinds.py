"""Whether an object of a kind that berth does not know may make pods."""

from __future__ import annotations

from typing import Any

from berth.manifests.pod_templates import dicts_in, is_pod_spec
from berth.model.wire.base import Json, decode_loosely

# Their objects mention containers or resources, and make no pod.
_HARMLESS_GROUPS = {
    "apiextensions.k8s.io",
    "admissionregistration.k8s.io",
    "kustomize.config.k8s.io",
    "kyverno.io",
    "constraints.gatekeeper.sh",
    "metrics.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "berth.dev",
}
# They stand for whatever their charts or repositories hold.
_RELEASE_KINDS = {"HelmRelease", "HelmChart", "Kustomization", "Application", "ApplicationSet"}
_OPERATORS_FIELDS = {"replicas", "instances", "nodeSets", "image", "imageName"}


def describes_pods(raw: Json, api_version: str, kind: str) -> bool:
    """It has a pod template, or is a custom resource with what an operator needs to make pods."""
    group = api_version.rpartition("/")[0]
    is_custom = "." in group
    if group in _HARMLESS_GROUPS or not (is_custom or b'"containers"' in bytes(raw)):
        return False
    if is_custom and kind in _RELEASE_KINDS:
        return True
    document = decode_loosely(raw)
    body = [value for name, value in document.items() if name not in ("metadata", "status")]
    return any(
        is_pod_spec(inner) or (is_custom and (_has_resources(inner) or inner.keys() & _OPERATORS_FIELDS))
        for inner in dicts_in(body)
    )


def _has_resources(container: dict[str, Any]) -> bool:
    resources = container.get("resources")
    amounts = [resources.get(name) for name in ("requests", "limits")] if isinstance(resources, dict) else []
    return any(isinstance(by_resource, dict) and by_resource.keys() - {"storage"} for by_resource in amounts)
