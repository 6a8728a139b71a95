"""The form in which a snapshot keeps workloads, quotas and admission rules: only the fields that berth reads."""

from __future__ import annotations

from typing import Any

import msgspec

from berth.manifests.applying import LAST_APPLIED, TEMPLATE_HASHES, last_applied, unchanged_hashes
from berth.manifests.extras import EXTRAS, Extra
from berth.manifests.pod_templates import dicts_in
from berth.manifests.reader import Found, Reader
from berth.manifests.versions import document_of, has_manifest, replica_sets_amid_rollouts
from berth.model.errors import BadInput
from berth.model.wire.base import kept_annotations
from berth.model.wire.decoding import from_document

# Annotations that adapters read, besides those that the model keeps.
_WORKLOAD_DOMAINS = ".jobset.sigs.k8s.io", ".leaderworkerset.sigs.k8s.io", ".volcano.sh", ".ray.io"


def extras_to_save(reader: Reader) -> list[Any]:
    revisions = {id(found) for of_one in replica_sets_amid_rollouts(reader).values() for found in of_one}
    return [
        _saved(found, extra)
        for name, extra in EXTRAS.items()
        for found in reader.found.get(name, {}).values()
        if has_manifest(found) and (name != "ReplicaSet" or id(found) in revisions or not _says_nothing_new(found))
    ]


def _says_nothing_new(replica_set: Found) -> bool:
    """Its Deployment has the template too, and the model has its selector."""
    return replica_set.written.metadata.controller is not None or replica_set.written.spec.template is None


def _saved(found: Found, extra: Extra) -> Any:
    document, written = document_of(found), found.written
    saved = _clean(document, extra) | {"apiVersion": written.api_version, "kind": written.kind}
    saved["metadata"] |= {"name": written.metadata.name, "namespace": written.metadata.namespace}
    if extra.workload:
        annotations = saved["metadata"].setdefault("annotations", {})
        annotations[TEMPLATE_HASHES] = ",".join(sorted(unchanged_hashes(document)))
        try:
            if last := last_applied(document):
                annotations[LAST_APPLIED] = msgspec.json.encode(_only_written(_clean(last, extra), last)).decode()
        except BadInput:
            pass  # anyone may write the annotation. Without it, a change replaces the templates whole.
    return saved


def _clean(document: Any, extra: Extra) -> dict[str, Any]:
    clean: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(from_document(document, extra.schema)))
    for inner in dicts_in(clean):
        metadata = inner.get("metadata")
        if isinstance(metadata, dict) and (annotations := metadata.pop("annotations", None)):
            kept = kept_annotations(annotations) | {key: annotations[key] for key in filter(_is_read, annotations)}
            metadata |= {"annotations": kept} if kept else {}
    return clean


def _only_written(clean: Any, manifest: Any) -> Any:
    """Without the empty parts that the schema fills in: a field of the last manifest goes if the next one lacks it."""
    if isinstance(clean, dict) and isinstance(manifest, dict):
        return {name: _only_written(value, manifest[name]) for name, value in clean.items() if name in manifest}
    if isinstance(clean, list) and isinstance(manifest, list):
        return list(map(_only_written, clean, manifest))
    return clean


def _is_read(annotation: str) -> bool:
    return f".{annotation.partition('/')[0]}".endswith(_WORKLOAD_DOMAINS)
