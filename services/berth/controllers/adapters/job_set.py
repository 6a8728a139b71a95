"""JobSet: Jobs, stamped out from templates, that start together or one after another."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from msgspec import field

from berth.controllers.adapters.batch import Conditions, check_size, is_suspended, other_controllers
from berth.controllers.adapters.description import Adapter, Description, PodSet, Replica, Update
from berth.controllers.adapters.templates import (
    NamedClaimTemplate,
    claim_json,
    hashed_name,
    job_labels,
    with_claim,
    with_exclusive_domain,
    with_labels,
    with_spec,
)
from berth.model.errors import BadInput
from berth.model.wire.base import Metadata, Resource, Wire
from berth.model.wire.pod_schema import PodTemplate
from berth.model.wire.rules import Toleration
from berth.model.wire.workloads import Natural, namespace_of

SET_NAME = "jobset.sigs.k8s.io/jobset-name"
JOB_KEY = "jobset.sigs.k8s.io/job-key"
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
BY_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"


class JobSpec(Wire):
    template: PodTemplate
    parallelism: Natural = 1
    completions: Natural | None = None

    @property
    def pods_at_once(self) -> int:
        return self.parallelism if self.completions is None else min(self.parallelism, self.completions)


class JobTemplate(Wire):
    spec: JobSpec
    metadata: Metadata = field(default_factory=Metadata)


class Dependency(Wire):
    name: str
    status: Literal["Ready", "Complete"]


class ReplicatedJob(Wire):
    unread = ""

    name: str
    template: JobTemplate
    group_name: str = "default"
    replicas: Natural = 1
    depends_on: tuple[Dependency, ...] = ()


class ClaimPolicy(Wire):
    templates: tuple[NamedClaimTemplate, ...] = ()


class JobSetSpec(Wire):
    unread = "network successPolicy failurePolicy startupPolicy coordinator ttlSecondsAfterFinished"

    replicated_jobs: tuple[ReplicatedJob, ...] = ()
    suspend: bool = False
    managed_by: str = ""
    volume_claim_policies: tuple[ClaimPolicy, ...] = ()

    @property
    def claim_templates(self) -> list[NamedClaimTemplate]:
        return [template for policy in self.volume_claim_policies for template in policy.templates]


class ReplicatedJobStatus(Wire):
    name: str = ""
    succeeded: int = 0


class JobSetStatus(Conditions):
    replicated_jobs_status: tuple[ReplicatedJobStatus, ...] = ()


class JobSetJson(Resource, kw_only=True):
    spec: JobSetSpec
    status: JobSetStatus = field(default_factory=JobSetStatus)


def describe(written: JobSetJson) -> Description:
    name, spec = written.metadata.name, written.spec
    jobs = spec.replicated_jobs
    check_size(sum(job.replicas * max(1, job.template.spec.pods_at_once) for job in jobs), "spec.replicatedJobs")
    if written.status.has("Completed", "Failed"):
        return Description((), {SET_NAME: name}, Update.IMMUTABLE)
    suspended = is_suspended(written.metadata, spec.suspend)
    return Description(
        replicas=() if suspended else list(_replicas(written)),
        selector={SET_NAME: name},
        update=Update.RECREATE if suspended else Update.IMMUTABLE,
        not_understood=list(
            other_controllers(written.metadata, spec.managed_by, "jobset.sigs.k8s.io/jobset-controller")
        ),
        claims=[
            claim_json(f"{claim.metadata.name}-{name}", namespace_of(written), claim.spec)
            for claim in spec.claim_templates
        ],
    )


def _replicas(written: JobSetJson) -> Iterator[Replica]:
    """One for each replicated job. Waiting for another to be ready needs no model: both then run at once."""
    succeeded = {status.name: status.succeeded for status in written.status.replicated_jobs_status}
    completed_before: dict[str, set[str]] = {}
    unfinished: set[str] = set()
    for job in written.spec.replicated_jobs:
        awaited: set[str] = set()
        for dependency in job.depends_on:
            if dependency.name not in completed_before:
                raise BadInput(f"{job.name} depends on {dependency.name}, which must come first", "spec.replicatedJobs")
            awaited |= completed_before[dependency.name]
            if dependency.status == "Complete":
                awaited.add(dependency.name)
        completed_before[job.name] = awaited
        if succeeded.get(job.name, 0) < job.replicas:
            unfinished.add(job.name)
            yield Replica(
                name=f"{written.metadata.name}-{job.name}",
                pod_sets=[_pods_of_job(written, job, index) for index in range(job.replicas)],
                after=[f"{written.metadata.name}-{earlier}" for earlier in sorted(awaited & unfinished)],
            )


def _pods_of_job(written: JobSetJson, job: ReplicatedJob, index: int) -> PodSet:
    set_name, namespace = written.metadata.name, namespace_of(written)
    job_name = f"{set_name}-{job.name}-{index}"
    job_key = hashed_name(namespace, job_name)
    template = with_labels(
        job.template.spec.template,
        {JOB_KEY: job_key, "jobset.sigs.k8s.io/group-name": job.group_name, **job_labels(job_name)},
    )
    # Only the jobs that mount a claim get it, but mounts are not read. To give it to all can only narrow their nodes.
    for claim in written.spec.claim_templates:
        template = with_claim(template, claim.metadata.name, f"{claim.metadata.name}-{set_name}")

    annotations = job.template.metadata.annotations or {}
    if EXCLUSIVE not in annotations:
        annotations = written.metadata.annotations or {}
    if EXCLUSIVE in annotations and BY_NODE_SELECTOR in annotations:
        template = _on_nodes_set_aside(template, f"{namespace}_{job_name}")
    elif topology_key := annotations.get(EXCLUSIVE):
        template = with_exclusive_domain(template, topology_key, JOB_KEY, job_key, all_namespaces=True)

    labels = {
        SET_NAME: set_name,
        "jobset.sigs.k8s.io/replicatedjob-name": job.name,
        "jobset.sigs.k8s.io/job-index": str(index),
    }
    count = job.template.spec.pods_at_once
    return PodSet(job_name, template, count, labels, index_label="batch.kubernetes.io/job-completion-index")


def _on_nodes_set_aside(template: PodTemplate, job: str) -> PodTemplate:
    """The nodes were labelled and tainted for the job beforehand."""
    toleration = Toleration("alpha.jobset.sigs.k8s.io/no-schedule", "Exists", "", "NoSchedule")
    return with_spec(
        template,
        node_selector={**(template.spec.node_selector or {}), "alpha.jobset.sigs.k8s.io/namespaced-job": job},
        tolerations=(*template.spec.tolerations, toleration),
    )


JOB_SET = Adapter("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets", JobSetJson, describe)
