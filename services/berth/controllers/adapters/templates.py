"""The edits that controllers and their webhooks make to a pod template."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec.structs import replace

from berth.model.wire.base import Metadata, Wire
from berth.model.wire.pod_schema import Container, PodTemplate
from berth.model.wire.pod_volumes import ClaimSource, ClaimSpec, Volume
from berth.model.wire.rules import Affinity, PodAffinity, PodAffinityTerm
from berth.model.wire.selectors import LabelExpression, LabelSelector
from berth.model.wire.volumes import ClaimJson


class NamedClaimTemplate(Wire):
    metadata: Metadata
    spec: ClaimSpec


def claim_json(name: str, namespace: str, spec: ClaimSpec) -> ClaimJson:
    return ClaimJson(Metadata(name=name, namespace=namespace), "v1", "PersistentVolumeClaim", spec)


def job_labels(job: str) -> dict[str, str]:
    """What the Job controller puts on a Job's pods."""
    return {"job-name": job, "batch.kubernetes.io/job-name": job}


def hashed_name(scope: str, name: str) -> str:
    """The label value by which JobSet and LeaderWorkerSet tell one group of pods from another."""
    import hashlib  # it loads OpenSSL

    return hashlib.sha1(f"{scope}/{name}".encode(), usedforsecurity=False).hexdigest()


def with_spec(template: PodTemplate, **fields: object) -> PodTemplate:
    return replace(template, spec=replace(template.spec, **fields))


def with_labels(template: PodTemplate, labels: Mapping[str, str]) -> PodTemplate:
    return replace(template, metadata=replace(template.metadata, labels={**template.metadata.labels, **labels}))


def with_container(template: PodTemplate, container: Container) -> PodTemplate:
    return with_spec(template, containers=(*template.spec.containers, container))


def with_claim(template: PodTemplate, volume_name: str, claim_name: str) -> PodTemplate:
    others = (volume for volume in template.spec.volumes if volume.name != volume_name)
    added = Volume(name=volume_name, persistent_volume_claim=ClaimSource(claim_name=claim_name))
    return with_spec(template, volumes=(*others, added))


def with_anti_affinity(template: PodTemplate, term: PodAffinityTerm) -> PodTemplate:
    affinity = template.spec.affinity or Affinity()
    return with_spec(template, affinity=replace(affinity, pod_anti_affinity=_adding(affinity.pod_anti_affinity, term)))


def with_exclusive_domain(
    template: PodTemplate, topology_key: str, label: str, group: str, *, all_namespaces: bool
) -> PodTemplate:
    """The pods whose `label` is `group` share one domain, and keep out those with any other value."""
    namespaces = LabelSelector() if all_namespaces else None
    members = LabelSelector(match_labels={label: group})
    others = LabelSelector(
        match_expressions=(LabelExpression(label, "Exists"), LabelExpression(label, "NotIn", (group,)))
    )
    affinity = template.spec.affinity or Affinity()
    together = _adding(affinity.pod_affinity, PodAffinityTerm(topology_key, members, namespace_selector=namespaces))
    template = with_spec(template, affinity=replace(affinity, pod_affinity=together))
    return with_anti_affinity(template, PodAffinityTerm(topology_key, others, namespace_selector=namespaces))


def _adding(rules: PodAffinity | None, term: PodAffinityTerm) -> PodAffinity:
    return replace(rules, required=(*rules.required, term)) if rules else PodAffinity(required=(term,))
