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
}
_HELM_RELEASES = "helm.toolkit.fluxcd.io", "helm.cattle.io"  # they stand for whatever their charts hold


def describes_pods(raw: Json, api_version: str) -> bool:
    """It has a pod template, or, as the objects of most operators have, a container's resources."""
    group, text = api_version.rpartition("/")[0], bytes(raw)
    if group in _HELM_RELEASES:
        return True
    if group in _HARMLESS_GROUPS or not (b'"containers"' in text or b'"resources"' in text):
        return False
    return any(is_pod_spec(inner) or _has_resources(inner) for inner in dicts_in(decode_loosely(raw)))


def _has_resources(container: dict[str, Any]) -> bool:
    resources = container.get("resources")
    amounts = [resources.get(name) for name in ("requests", "limits")] if isinstance(resources, dict) else []
    return any(isinstance(by_resource, dict) and by_resource.keys() - {"storage"} for by_resource in amounts)
