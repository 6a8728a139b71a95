"""Collects objects from documents. A later object replaces an earlier one of the same kind and name."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from berth.manifests.extras import EXTRAS, extra_name
from berth.manifests.heads import (
    Head,
    decode_named,
    head_of,
    head_of_only_document,
    metadata_in,
    name_in,
    named_or_none,
)
from berth.manifests.other_kinds import describes_pods, refuse_if_misspelt, why_unread
from berth.manifests.replicas import Likeness, Replicas
from berth.manifests.snapshot import read_snapshot
from berth.manifests.spelling import decode_checked
from berth.manifests.text import documents
from berth.model.errors import BadInput
from berth.model.files import file_error
from berth.model.kinds import KINDS, ApiResource, kind_name, source_for
from berth.model.limits import MAX_NESTING
from berth.model.objects import Object
from berth.model.outage import Outage
from berth.model.wire.base import Json, decode_loosely
from berth.model.wire.decoding import decode, decode_strictly
from berth.model.wire.pod import parse_pod_in_part
from berth.model.wire.pod_schema import PodJson

IN_A_CALL = "objects"  # the origin of what comes over gRPC
_KINDS_WITH_A_PAST = "Node", "PersistentVolume", "PersistentVolumeClaim"  # a later version does not replace them whole
_SUFFIXES = (".yaml", ".yml", ".json")


class Found(msgspec.Struct, gc=False):
    written: Any  # a wire struct, a model object from a snapshot, or None for a pod that is left to `decode_pod`
    raw: Json
    origin: str
    existing: bool  # it came from a cluster, not from a file
    earlier: Found | None = None
    in_change: bool = False  # it was read after `begin_change`
    likeness: Likeness | None = None  # of a pod that may have replicas


class Reader:
    def __init__(self, namespace: str = "") -> None:
        self.namespace = namespace or "default"  # of the objects that name none
        self.found: dict[str, dict[str, Found]] = {}  # by kind and key
        self.policies: list[tuple[str, Any]] = []  # DeschedulerPolicies, each with its origin
        self.documents: list[Json] = []
        self.warnings: list[str] = []
        self.not_understood: list[str] = []  # those of the warnings that are about the change, and bear on a verdict
        self.changed_objects = 0
        self.taken_at = 0.0  # of a snapshot
        self.server_version = ""  # of the Kubernetes that the objects came from, if that is known
        self._origin, self._existing, self._in_change = "", False, False

    def __len__(self) -> int:
        return sum(map(len, self.found.values()))

    def begin_change(self) -> None:
        """What was read so far is the cluster, and what follows is a change to it."""
        self._in_change = True

    def read_path(self, path: Path) -> None:
        if str(path) == "-":
            self.read(sys.stdin.buffer.read(), "standard input")
            return
        try:
            files = (
                sorted(file for file in path.rglob("*") if file.suffix.lower() in _SUFFIXES and file.is_file())
                if path.is_dir()
                else [path]
            )
            if not files:
                raise BadInput(f"the folder has no file that ends in {', '.join(_SUFFIXES)}", str(path))
            for file in files:
                self.read(file.read_bytes(), str(file))
        except OSError as error:
            raise file_error(error, error.filename or path) from None

    def read(self, data: bytes, origin: str, *, existing: bool = False) -> None:
        self._origin, self._existing = origin, existing
        before = len(self.documents), self.changed_objects
        try:
            head = head_of_only_document(data)
            for number, document in enumerate([data] if head else documents(data), 1):
                self.documents.append(document)
                self._add(document, "", "", f"document {number}", 0, head)
        except BadInput as error:
            raise error.within(origin) from None
        is_empty = len(self.documents) == before[0] or (self._in_change and self.changed_objects == before[1])
        if is_empty and origin != IN_A_CALL:
            self._doubt(f"{origin} is empty")

    def report(self, error: BadInput, found: Found) -> None:
        """Raises it, saying which object it is in. One odd object of a live cluster is only left out."""
        metadata = found.written.metadata
        name = f"{found.written.kind} {'/'.join(filter(None, (metadata.namespace, metadata.name)))}"
        if not found.existing:
            raise error.within(found.origin, name) from None
        self.warnings.append(f"left out {name}: {error}")

    @contextmanager
    def locating(self, found: Found) -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            self.report(error, found)

    def _doubt(self, warning: str) -> None:
        self.warnings.append(warning)
        self.not_understood += [warning] if self._in_change else []

    def add_existing(self, items: list[msgspec.Raw], api_version: str, kind: str, origin: str) -> None:
        """One odd object of a live cluster does not stop the others."""
        self._origin, self._existing = origin, True
        for item in items:
            try:
                self._add_object(item, api_version, kind, "an object")
            except BadInput as error:
                if kind == "Pod" and (pod := parse_pod_in_part(item)):
                    self.found.setdefault("Pod", {})[pod.key] = Found(pod, item, origin, True)
                else:
                    self.warnings.append(f"left out {error}")

    def add_model(self, objects: Iterator[Object], origin: str) -> None:
        for obj in objects:
            self.found.setdefault(kind_name(obj), {})[obj.key] = Found(obj, b"", origin, True)
            if isinstance(obj, Outage):
                self.warnings.append(obj.warning)

    def _add(self, raw: Json, api_version: str, kind: str, place: str, depth: int, head: Head | None = None) -> None:
        if depth > MAX_NESTING:
            raise BadInput(f"lists are nested more than {MAX_NESTING} deep")
        try:
            head = head or head_of(raw)
        except (msgspec.DecodeError, RecursionError) as error:
            raise BadInput(f"not a Kubernetes object: {error}", place) from None
        api_version, kind = head.api_version or api_version, head.kind or kind
        if not kind:
            raise BadInput('not a Kubernetes object: it has no "kind"', place)
        if kind == "Snapshot" and api_version.startswith("berth.dev/"):
            self._add_snapshot(raw)
        elif kind.endswith("List"):
            self._add_items(
                head.items if isinstance(head.items, list) else [], api_version, kind.removesuffix("List"), depth
            )
        else:
            self._add_object(raw, api_version, kind, place)

    def _add_items(self, items: list[msgspec.Raw], api_version: str, kind: str, depth: int) -> None:
        pods = self.found.setdefault("Pod", {})
        origin, existing, in_change = self._origin, self._existing, self._in_change
        replicas = Replicas(lambda text: decode_named(text).metadata.name)
        likeness: Likeness | None
        for index, item in enumerate(items):
            if replica := replicas.recognise(item):
                key, likeness = replica
            elif (named := named_or_none(item)) and named.is_a_pod(api_version, kind):
                name, namespace = named.metadata.name, named.metadata.namespace or self.namespace
                key = f"{namespace}/{name}"
                likeness = None if existing or named.metadata.uid else replicas.remember(item, namespace, name)
            else:
                head = Head(named.api_version, named.kind) if named and not named.items else None
                self._add(item, api_version, kind, f"items[{index}]", depth + 1, head)
                continue
            pods[key] = Found(None, item, origin, existing, None, in_change, likeness)
            if in_change:
                self.changed_objects += 1

    def _add_snapshot(self, raw: Json) -> None:
        snapshot, existing = read_snapshot(raw), self._existing
        self.taken_at = snapshot.taken_at.timestamp() if snapshot.taken_at else 0.0
        self.server_version = snapshot.server_version or self.server_version
        self.add_model(snapshot.contents(), self._origin)
        self.warnings += snapshot.warnings
        self._existing = True
        self._add_items(snapshot.items, "", "", 0)
        self._existing = existing

    def _add_object(self, raw: Json, api_version: str, kind: str, place: str) -> None:
        self.changed_objects += self._in_change
        source, name = source_for(api_version, kind), extra_name(api_version, kind)
        extra = EXTRAS[name] if name else None
        if not (known := extra or source):
            self._pass_over(raw, api_version, kind, place)
            return
        schema = extra.schema if extra else source.parse.schema  # type: ignore[union-attr]
        try:
            written = self._decode(raw, schema, kind, self._existing)
        except BadInput as error:
            raise error.within(f"{kind} {name_in(raw) or f'at {place}'}") from None
        written.api_version, written.kind, metadata = api_version, kind, written.metadata
        of_kind = self.found.setdefault(_model_name(source) if source else name or kind, {})
        if not metadata.name:
            if not metadata.generate_name:
                raise BadInput("a name is required", f"{kind} at {place}", "metadata.name")
            metadata.name = f"{metadata.generate_name}{len(of_kind)}"
        if known.namespaced:
            metadata.namespace = metadata.namespace or self.namespace
        key = f"{metadata.namespace}/{metadata.name}" if known.namespaced else metadata.name
        earlier = of_kind.get(key) if (extra or kind in _KINDS_WITH_A_PAST) and not self._existing else None
        if earlier and earlier.in_change == self._in_change:
            earlier = earlier.earlier or earlier
        of_kind[key] = Found(written, raw, self._origin, self._existing, earlier, self._in_change)
        if kind == "ReplicationController":
            self._note_other_kind(raw, api_version, kind)

    def decode_pod(self, found: Found) -> PodJson:
        """Pods are decoded one by one as they are needed, since all of them together would take twice the memory."""
        raw = found.raw
        written: PodJson = decode_strictly(raw, PodJson) or self._decode(raw, PodJson, "Pod", found.existing)
        written.metadata.namespace = written.metadata.namespace or self.namespace
        return written

    def _decode(self, raw: Json, schema: type, kind: str, existing: bool) -> Any:
        if existing:
            return decode(raw, schema)
        written: Any
        written, warnings = decode_checked(raw, schema)
        for warning in warnings:
            self._doubt(f"{kind}: {warning}")
        return written

    def _pass_over(self, raw: Json, api_version: str, kind: str, place: str) -> None:
        if kind == "DeschedulerPolicy":
            self.policies.append((self._origin, decode_loosely(raw)))
        elif warning := why_unread(api_version, kind):
            self.warnings.append(warning)
        else:
            refuse_if_misspelt(api_version, kind, place)
            self._note_other_kind(raw, api_version, kind)

    def _note_other_kind(self, raw: Json, api_version: str, kind: str) -> None:
        """One that a cluster has already, as its UID shows, has made its pods."""
        if self._existing or not describes_pods(raw, api_version, kind):
            return
        if self._in_change or "uid" not in metadata_in(raw):
            self._doubt(f"{kind} {name_in(raw)} describes pods, but berth does not know which pods its kind makes")


@cache
def _model_name(source: ApiResource) -> str:
    return next(name for name, kind in KINDS.items() if source in kind.sources)
