"""A pod template, and the pods and volume claims that are made from it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from berth.controllers.admission import Admission
from berth.controllers.limit_ranges import objections
from berth.model.errors import BadInput
from berth.model.pod import CPU, MEMORY, Claim, Owner, Pod, Requests
from berth.model.storage import VolumeClaim
from berth.model.wire.base import Metadata
from berth.model.wire.pod import build_pod
from berth.model.wire.pod_schema import PodJson, PodSpec, PodTemplate
from berth.model.wire.pod_volumes import ClaimSpec
from berth.model.wire.volumes import ClaimJson, build_claim

DEFAULT_CLASS = "(default)"  # stands for the default StorageClass, until the claim is provisioned


class Template(Struct, eq=False, dict=True):
    written: PodTemplate
    name: str
    namespace: str
    owner: Owner
    admission: Admission
    labels: Mapping[str, str] = {}  # that the controller adds
    claim_templates: Sequence[ClaimJson] = ()  # a StatefulSet's
    revision: str = ""  # tells its pods' UIDs from those of another version's pods of the same names
    injected: Mapping[str, int] = {}  # the requests of the sidecars that a webhook adds
    shared_claims: Mapping[str, ClaimSpec] = {}  # by name: made for the first pod to use them

    @cached_property
    def spec(self) -> PodSpec:
        """As it is after admission."""
        return self.admission.admit(self.written.spec, self.namespace)

    @cached_property
    def sample(self) -> Pod:
        labels = {**self.written.metadata.labels, **self.labels}
        metadata = replace(self.written.metadata, name=self.name, namespace=self.namespace, labels=labels, uid="")
        try:
            pod = build_pod(PodJson(metadata, spec=self.spec))
        except BadInput as error:
            raise error.within("spec.template") from None
        return replace(pod, owner=self.owner, demand=_plus(pod.demand, self.injected), created=0.0)

    @cached_property
    def objection(self) -> str:
        """Why the API server refuses its pods whatever the quotas say, if it does."""
        limits = self.admission.limits.get(self.namespace, ())
        return next(objections(self.spec, dict(self.sample.demand.requests), limits), "")

    def pod(self, name: str, labels: Mapping[str, str] | None = None) -> Pod:
        """The claims of ephemeral volumes and of claim templates are named after the pod."""
        sample = self.sample
        pod = replace(sample, name=name, uid=f"{self.namespace}/{name} (new {self.owner.kind}{self.revision})")
        if sample.claims or self.claim_templates:
            claims = [
                Claim(name + claim.name.removeprefix(sample.name), True) if claim.ephemeral else claim
                for claim in sample.claims
            ]
            claims += [Claim(f"{template.metadata.name}-{name}") for template in self.claim_templates]
            pod = replace(pod, claims=tuple(claims))
        return replace(pod, labels={**sample.labels, **labels}) if labels else pod

    def claims_of(self, pod: Pod) -> list[VolumeClaim]:
        """Those that are made for the pod, unless they exist."""
        if not pod.claims:
            return []
        ephemeral = ((volume.name, volume.ephemeral) for volume in self.written.spec.volumes)
        specs = {f"{pod.name}-{name}": source.volume_claim_template.spec for name, source in ephemeral if source}
        specs |= {f"{template.metadata.name}-{pod.name}": template.spec for template in self.claim_templates}
        specs |= {
            claim.name: self.shared_claims[claim.name] for claim in pod.claims if claim.name in self.shared_claims
        }
        return [replace(new_claim(name, pod.namespace, spec), owner_uid=pod.uid) for name, spec in specs.items()]


def new_claim(name: str, namespace: str, spec: ClaimSpec) -> VolumeClaim:
    claim = build_claim(ClaimJson(Metadata(name=name, namespace=namespace), spec=spec))
    return replace(claim, storage_class=DEFAULT_CLASS) if spec.storage_class_name is None else claim


def _plus(demand: Requests, more: Mapping[str, int]) -> Requests:
    if not more:
        return demand
    requests = tuple(sorted((Counter(dict(demand.requests)) + Counter(more)).items()))
    return replace(
        demand,
        requests=requests,
        scored_cpu=demand.scored_cpu + more.get(CPU, 0),
        scored_memory=demand.scored_memory + more.get(MEMORY, 0),
    )
