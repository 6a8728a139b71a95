"""The kinds that berth does not read: which are mistakes, which deserve a warning, and which may make pods."""

from __future__ import annotations

from typing import Any

from berth.manifests.extras import ADMISSION_RULES, EXTRAS
from berth.manifests.pod_templates import dicts_in, is_pod_spec
from berth.model.errors import BadInput, suggestion
from berth.model.kinds import KINDS
from berth.model.objects import group_of
from berth.model.wire.base import Json, decode_loosely

_BUILT_IN_EXTRAS = "Deployment", "Job", "CronJob", "ResourceQuota", "HorizontalPodAutoscaler", *ADMISSION_RULES
_VERSIONS = {source.kind: source.api_version for kind in KINDS.values() for source in kind.sources}
_VERSIONS |= {name: EXTRAS[name].api_version for name in _BUILT_IN_EXTRAS}
_UNREAD_OF_KARPENTER = {
    "NodeClaim": "a node that it has launched counts only once it has joined",
    "NodeOverlay": "put their prices and resources in the InstanceTypes",
    "Provisioner": "write them as NodePools",
}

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


def why_unread(api_version: str, kind: str) -> str:
    """A warning, for a kind that one might expect berth to read here."""
    if kind == "KubeSchedulerConfiguration":
        return "a KubeSchedulerConfiguration among the objects is not used: give it with --config"
    if api_version.startswith("karpenter.sh/") and kind in _UNREAD_OF_KARPENTER:
        return f"Karpenter's {kind}s are not read: {_UNREAD_OF_KARPENTER[kind]}"
    return ""


def refuse_if_misspelt(api_version: str, kind: str, place: str) -> None:
    """Another project's group may have any kind, even one that is named like Kubernetes' own."""
    if not (kind.isascii() and kind.isalnum()):
        raise BadInput(f'"{kind}" cannot be a kind: that is ASCII letters and digits', place)
    if "." in group_of(api_version) and not api_version.startswith("berth.dev/"):
        return
    if kind in _VERSIONS:
        raise BadInput(f'expected {_VERSIONS[kind]}, got "{api_version}"', f"{kind} at {place}", "apiVersion")
    if hint := suggestion(kind, _VERSIONS, cutoff=0.85):
        raise BadInput(f'unknown kind "{kind}"{hint}', place)


def describes_pods(raw: Json, api_version: str, kind: str) -> bool:
    """It has a pod template, or is a custom resource with what an operator needs to make pods."""
    group = group_of(api_version)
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
