"""The claims that controllers would make for a workload's new pods."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

from msgspec.structs import replace

from berth.manifests.reader import Found
from berth.manifests.workloads import Workload
from berth.model.objects import Object
from berth.model.pod import Claim, Pod
from berth.model.storage import StorageClass
from berth.model.wire.pod_volumes import ClaimSpec
from berth.model.wire.volumes import ClaimJson, ClassJson, build_claim

_IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"


class MadeClaims:
    def __init__(
        self, workload: Workload, found: Mapping[str, Mapping[str, Found]], objects: list[Object], warnings: list[str]
    ) -> None:
        self._workload, self._found, self._objects, self._warnings = workload, found, objects, warnings

    def give(self, pod: Pod) -> Pod:
        """Adds its claims to the objects. One that would be bound before the pod is scheduled is taken off the pod."""
        kept = tuple(claim for claim in pod.claims if self._make(pod, claim))
        return pod if kept == pod.claims else replace(pod, claims=kept)

    def _make(self, pod: Pod, claim: Claim) -> bool:
        spec = self._template(pod, claim)
        if spec is None or f"{pod.namespace}/{claim.name}" in self._found.get("VolumeClaim", {}):
            return True
        storage_class = self._default_class if spec.storage_class_name is None else spec.storage_class_name
        if storage_class not in self._waiting_classes:
            self._warnings.append(f"{self._workload.name}: its new volumes are taken to be reachable from any node")
            return False
        made = build_claim(ClaimJson(replace(self._workload.written.metadata, annotations=None), spec=spec))
        self._objects.append(replace(made, name=claim.name, storage_class=storage_class, owner_uid=pod.uid))
        return True

    def _template(self, pod: Pod, claim: Claim) -> ClaimSpec | None:
        spec = self._workload.written.spec
        volumes = spec.template.spec.volumes if spec.template else ()
        by_name = {
            f"{pod.name}-{volume.name}": volume.ephemeral.volume_claim_template.spec
            for volume in volumes
            if volume.ephemeral
        }
        by_name |= {f"{template.metadata.name}-{pod.name}": template.spec for template in spec.volume_claim_templates}
        return by_name.get(claim.name)

    @cached_property
    def _waiting_classes(self) -> set[str]:
        return {obj.name for obj in self._objects if isinstance(obj, StorageClass) and obj.waits_for_pod}

    @cached_property
    def _default_class(self) -> str:
        classes = (
            found.written
            for found in self._found.get("StorageClass", {}).values()
            if isinstance(found.written, ClassJson)
        )
        return next(
            (
                written.metadata.name
                for written in classes
                if (written.metadata.annotations or {}).get(_IS_DEFAULT) == "true"
            ),
            "",
        )
