"""An object that the input has twice: what becomes of it when the later version is applied to the earlier."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from berth.manifests.applying import applied, last_applied, saved_hashes, unchanged_hashes
from berth.manifests.hooks import is_hook
from berth.manifests.pod_templates import template_hash
from berth.manifests.reader import Found, Reader
from berth.model.errors import BadInput
from berth.model.node import Node
from berth.model.objects import Object
from berth.model.storage import Volume, VolumeClaim
from berth.model.wire.base import decode_loosely
from berth.model.wire.decoding import from_document


def has_manifest(found: Found) -> bool:
    """Not if there is only the model's object, as from a running berth."""
    return not isinstance(found.written, Object)


def earlier_version(found: Found) -> Found | None:
    return found.earlier if found.earlier and has_manifest(found.earlier) and not is_hook(found) else None


def document_of(found: Found) -> Any:
    manifest = decode_loosely(found.raw)
    if not (earlier := earlier_version(found)):
        return manifest
    try:
        from_cluster = earlier.existing or bool(earlier.written.metadata.uid)
        merged = applied(decode_loosely(earlier.raw), manifest, from_cluster=from_cluster)
    except RecursionError:
        raise BadInput("nested too deeply") from None
    # The earlier version's records of its templates do not hold for this one's.
    merged["metadata"]["annotations"] = manifest["metadata"].get("annotations")
    return merged


def after_applying(found: Found, schema: type) -> Any:
    if not earlier_version(found):
        return found.written
    written: Any = from_document(document_of(found), schema)
    written.api_version, written.kind = found.written.api_version, found.written.kind
    written.metadata.namespace = found.written.metadata.namespace
    return written


def changes_a_template(found: Found, earlier: Found) -> bool:
    current = decode_loosely(earlier.raw)
    if last_applied(current) and not saved_hashes(current):
        return template_hash(document_of(found)) != template_hash(current)
    return template_hash(decode_loosely(found.raw)) not in unchanged_hashes(current)


def restored_revision(found: Found, earlier: Found, replica_sets: Iterable[Found]) -> str:
    """For a rollback: the revision of that ReplicaSet of the Deployment whose template the change brings back."""
    saved = saved_hashes(decode_loosely(earlier.raw))
    if len(saved) > 1:  # others have added to the template, and a snapshot does not tell what
        return ""
    restored = template_hash(decode_loosely(found.raw) if saved else document_of(found))
    for replica_set in replica_sets:
        document = decode_loosely(replica_set.raw)
        if (saved_hashes(document) or [template_hash(document)]) == [restored]:
            return str(replica_set.written.metadata.labels.get("pod-template-hash", ""))
    return ""


def replica_sets_amid_rollouts(reader: Reader) -> dict[str, list[Found]]:
    """By the key of each Deployment that is not up to date: its ReplicaSets that have pods."""
    deployments = reader.found.get("Deployment", {})
    by_deployment: dict[str, list[Found]] = {}
    for found in filter(has_manifest, reader.found.get("ReplicaSet", {}).values()):
        metadata, spec = found.written.metadata, found.written.spec
        key = f"{metadata.namespace}/{metadata.controller.name}" if metadata.controller else ""
        if key in deployments and spec.template and spec.replicas:
            status = (deployments[key].earlier or deployments[key]).written.status
            if status.updated_replicas < status.replicas:
                by_deployment.setdefault(key, []).append(found)
    return by_deployment


def applied_to(earlier: Object, later: Object) -> Object:
    """A manifest leaves a node its status, and does not part a claim and its volume."""
    if isinstance(earlier, Node) and isinstance(later, Node) and not later.allocatable:
        labels, cordoned = earlier.labels | later.labels, earlier.cordoned or later.cordoned
        return replace(earlier, labels=labels, taints=later.taints or earlier.taints, cordoned=cordoned)
    if isinstance(earlier, VolumeClaim) and isinstance(later, VolumeClaim) and later.volume in ("", earlier.volume):
        return earlier if earlier.volume or earlier.uid else later
    if isinstance(earlier, Volume) and isinstance(later, Volume) and earlier.claim and not later.claim:
        return replace(later, claim=earlier.claim, claim_uid=earlier.claim_uid, available=earlier.available)
    return later
