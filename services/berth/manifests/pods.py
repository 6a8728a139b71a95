"""From the pods that a Reader has found to the model."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from berth.controllers.admission import Admission
from berth.manifests.reader import Found
from berth.manifests.replicas import Likeness
from berth.model.pod import Pod
from berth.model.wire.pod import build_pod
from berth.model.wire.pod_schema import PodJson


class PodBuilder:
    def __init__(self, decode: Callable[[Found], PodJson], admission: Admission) -> None:
        self._decode, self._admission = decode, admission
        self._first_replicas: dict[Likeness, Pod] = {}

    def build(self, key: str, found: Found) -> Pod:
        likeness = found.likeness
        if likeness and (first := self._first_replicas.get(likeness)):
            return replace(first, name=key.removeprefix(likeness.key_prefix), uid=key)
        if isinstance(found.written, Pod):
            return found.written
        pod = self._admitted(found.written or self._decode(found))
        if likeness and not pod.claims:  # a claim may be named after its pod
            self._first_replicas[likeness] = pod
        return pod

    def _admitted(self, written: PodJson) -> Pod:
        written.spec = self._admission.admit(written.spec, written.metadata.namespace or "default")
        pod = build_pod(written)
        if pod.resource_claims:  # no controller will come to make the claims of a pod in a file
            return replace(pod, resource_claims=tuple(replace(entry, awaited=False) for entry in pod.resource_claims))
        return pod
