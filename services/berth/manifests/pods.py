"""From the pods that a Reader has found to the model."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from berth.controllers.admission import Admission
from berth.manifests.reader import Found
from berth.model.pod import Pod
from berth.model.wire.pod import build_pod
from berth.model.wire.pod_schema import PodJson

_REMEMBERED = 65_536
_PATIENCE = 4096  # pods in a row that are like no other, as those in a cluster's dump are, before it stops looking


class PodBuilder:
    """A generated backlog is mostly replicas, whose text differs only in the name. Those are parsed once."""

    def __init__(self, decode: Callable[[Found], PodJson], admission: Admission) -> None:
        self._decode, self._admission = decode, admission
        self._by_text: dict[bytes, Pod] = {}
        self._misses = 0

    def build(self, key: str, found: Found) -> Pod:
        if found.written:
            return found.written if isinstance(found.written, Pod) else self._admitted(found.written)
        if found.existing or self._misses > _PATIENCE:
            return self._admitted(self._decode(found))
        name = key.partition("/")[2]
        text = bytes(found.raw).replace(f'"{name}"'.encode(), b"\0", 1)  # JSON has no NUL, so it marks the place
        if first := self._by_text.get(text):
            self._misses = 0
            return replace(first, name=name, uid=key)
        self._misses += 1
        pod = self._admitted(self._decode(found))
        if pod.uid == key and not pod.claims and len(self._by_text) < _REMEMBERED:  # a claim may be named after its pod
            self._by_text[text] = pod
        return pod

    def _admitted(self, written: PodJson) -> Pod:
        written.spec = self._admission.admit(written.spec, written.metadata.namespace or "default")
        pod = build_pod(written)
        if pod.resource_claims:  # no controller will come to make the claims of a pod in a file
            return replace(pod, resource_claims=tuple(replace(entry, awaited=False) for entry in pod.resource_claims))
        return pod
