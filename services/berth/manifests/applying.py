"""What `kubectl apply` makes of an object that exists: a three-way merge with the manifest that was last applied.

A field that the last manifest had and this one lacks goes, and one that others have set stays. That is how an
autoscaler's `replicas` survives. Helm and server-side apply leave no such record. Then pod templates and
strategies are replaced whole, as those tools would, and the other fields stay.
"""

from __future__ import annotations

from collections import deque
from typing import Any

from msgspec import Struct

from berth.manifests.pod_templates import is_pod_template, template_hash
from berth.model.errors import BadInput
from berth.model.objects import group_of
from berth.model.wire.base import decode_loosely

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
TEMPLATE_HASHES = "berth.dev/template-hashes"  # in a snapshot, whose templates have lost most of their fields

# The lists of a pod's spec that are merged item by item, each with the field that identifies an item.
_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "volumes", "env", "imagePullSecrets"), "name"),
    **dict.fromkeys(("schedulingGates", "resourceClaims"), "name"),
    "ports": "containerPort",
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}
_UNIONS = "strategy", "volumes"  # of these, only the fields that the manifest has are kept
_STRATEGIES = "strategy", "updateStrategy"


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
    is_custom = "." in group_of(str(manifest.get("apiVersion") or ""))
    return _Merge(has_record=last is not None, is_strategic=not is_custom).of(last, current, manifest, "")


def saved_hashes(current: Any) -> list[str]:
    """Only an object from a snapshot has any."""
    saved = annotations_of(current).get(TEMPLATE_HASHES)
    return str(saved).split(",") if saved else []


def unchanged_hashes(current: Any) -> set[str]:
    """The hashes of the templates with which a manifest starts no rollout."""
    if saved := saved_hashes(current):
        return set(saved)
    own, last = template_hash(current), last_applied(current)
    hashes = {own, template_hash(current, without_restart=True)}
    if last and template_hash(applied(current, last, from_cluster=True)) == own:
        hashes.add(template_hash(last))  # others have only added to the template, and that would stay
    return hashes


class _Merge(Struct, frozen=True):
    has_record: bool  # of the last manifest
    is_strategic: bool  # as for Kubernetes' own kinds. A custom kind's lists are replaced whole.

    def of(self, last: Any, current: Any, manifest: Any, name: str) -> Any:
        """`name` is that of the field that holds the three values."""
        if isinstance(manifest, dict) and isinstance(current, dict):
            is_replaced = not self.has_record and (name in _STRATEGIES or is_pod_template(manifest))
            return manifest if is_replaced else self._fields(last, current, manifest, name)
        if self.is_strategic and name in _MERGE_KEYS:
            return self._items(last, current, manifest, name)
        return manifest

    def _fields(self, last: Any, current: dict[str, Any], manifest: dict[str, Any], name: str) -> dict[str, Any]:
        last = last if isinstance(last, dict) else {}
        is_union = self.is_strategic and name in _UNIONS
        merged = {} if is_union else {key: value for key, value in current.items() if key not in last}
        for key, value in manifest.items():
            if value is None:
                merged.pop(key, None)
            else:
                merged[key] = self.of(last.get(key), current.get(key), value, key)
        return merged

    def _items(self, last: Any, current: Any, manifest: Any, name: str) -> Any:
        """An item that others have added stays ahead of those that it was ahead of, and behind the new ones."""
        earlier, stored, wanted = (_by_key(items or [], _MERGE_KEYS[name]) for items in (last, current, manifest))
        if earlier is None or stored is None or wanted is None:
            return manifest
        places = {key: place for place, key in enumerate(stored)}
        added = deque(key for key in stored if key not in earlier and key not in wanted)
        merged = []
        for key, item in wanted.items():
            while added and places[added[0]] < places.get(key, -1):
                merged.append(stored[added.popleft()])
            merged.append(self._fields(earlier.get(key), stored.get(key, {}), item, name))
        return [*merged, *(stored[key] for key in added)]


def _by_key(items: Any, key: str) -> dict[str, Any] | None:
    """None unless the key tells the items apart."""
    if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
        return None
    by_key = {f"{key}={item.get(key)}": item for item in items}
    return by_key if len(by_key) == len(items) else None
