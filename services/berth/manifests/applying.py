"""What `kubectl apply` makes of an object that exists: a three-way merge with the manifest that was last applied.

A field that the last manifest had and this one lacks goes, and one that others have set stays. That is how an
autoscaler's `replicas` survives. Helm and server-side apply leave no such record. Then pod templates are replaced
whole, as those tools would, and the other fields stay.
"""

from __future__ import annotations

from typing import Any

from berth.manifests.pod_templates import is_pod_template, template_hash
from berth.model.errors import BadInput
from berth.model.wire.base import decode_loosely

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
TEMPLATE_HASHES = "berth.dev/template-hashes"  # in a snapshot, whose templates have lost most of their fields

# The lists of a pod's spec that are merged item by item, each with the field that identifies an item.
_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "volumes", "env", "imagePullSecrets", "schedulingGates"), "name"),
    "volumeMounts": "mountPath",
    "topologySpreadConstraints": "topologyKey",
}


def annotations_of(document: Any) -> dict[str, Any]:
    return document["metadata"].get("annotations") or {}


def last_applied(document: Any) -> dict[str, Any] | None:
    try:
        manifest = decode_loosely(str(annotations_of(document).get(LAST_APPLIED)).encode())
    except BadInput:
        return None
    return manifest if isinstance(manifest, dict) else None


def applied(current: Any, manifest: Any, *, from_cluster: bool) -> Any:
    """An object that is not `from_cluster` was a manifest itself, so of that only `replicas` and the status stay."""
    last = last_applied(current)
    if last is None and not from_cluster:
        last = {"spec": {name: value for name, value in (current.get("spec") or {}).items() if name != "replicas"}}
    # A manifest that a tool has generated may have an empty status, which the API server does not take.
    manifest = {name: value for name, value in manifest.items() if name != "status" or not from_cluster}
    return _merged(last, current, manifest, "", has_record=last is not None)


def unchanged_hashes(current: Any) -> set[str]:
    """The hashes of the templates with which a manifest starts no rollout."""
    if saved := annotations_of(current).get(TEMPLATE_HASHES):
        return set(str(saved).split(","))
    own, last = template_hash(current), last_applied(current)
    hashes = {own, template_hash(current, without_restart=True)}
    if last and template_hash(_merged(last, current, last, "", has_record=True)) == own:
        hashes.add(template_hash(last))  # others have only added to the template, and that would stay
    return hashes


def _merged(last: Any, current: Any, manifest: Any, name: str, *, has_record: bool) -> Any:
    if isinstance(manifest, dict) and isinstance(current, dict) and (has_record or not is_pod_template(manifest)):
        last = last if isinstance(last, dict) else {}
        merged = {key: value for key, value in current.items() if key not in last}
        for key, value in manifest.items():
            if value is None:
                merged.pop(key, None)
            else:
                merged[key] = _merged(last.get(key), current.get(key), value, key, has_record=has_record)
        return merged
    if name in _MERGE_KEYS:
        by_key = [_by_key(items or [], _MERGE_KEYS[name]) for items in (last, current, manifest)]
        if None not in by_key:
            merged = _merged(by_key[0], by_key[1], by_key[2], "", has_record=has_record)
            return [merged[key] for key in dict.fromkeys([*(by_key[2] or ()), *merged])]
    return manifest


def _by_key(items: Any, key: str) -> dict[str, Any] | None:
    """None unless the key tells the items apart."""
    if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
        return None
    by_key = {f"{key}={item.get(key)}": item for item in items}
    return by_key if len(by_key) == len(items) else None
