"""Kubernetes' own workloads that have no strategy for updates: Job, CronJob and ReplicaSet."""

from __future__ import annotations

from berth.controllers.adapters.description import Adapter, Description, PodSet, Replica, Update
from berth.controllers.adapters.templates import job_labels
from berth.controllers.schema import CronJobJson, JobScheduling, WorkloadJson, WorkloadSpec
from berth.controllers.workload import required_template
from berth.model.errors import BadInput
from berth.model.wire.selectors import selector


def _job(written: WorkloadJson) -> Description:
    name, status = written.metadata.name, written.status
    has_ended = any(
        condition.type in ("Complete", "Failed") and condition.status == "True" for condition in status.conditions
    )
    replicas = [] if has_ended else _one_run(name, written.spec, status.succeeded)
    return Description(replicas, {"job-name": name}, Update.IMMUTABLE, _not_understood(written.spec.scheduling))


def _cron_job(written: CronJobJson) -> Description:
    """Its next run, which has a name of its own, and so no pods yet."""
    name = f"{written.metadata.name}-next"
    replicas = [] if written.spec.suspend else _one_run(name, written.spec.job_template.spec, 0)
    return Description(
        replicas, {"job-name": name}, Update.ON_DELETE, _not_understood(written.spec.job_template.spec.scheduling)
    )


def _one_run(name: str, spec: WorkloadSpec, succeeded: int) -> list[Replica]:
    template = required_template(spec.template)
    if spec.completions is None:
        count = 0 if succeeded else spec.parallelism
    else:
        count = max(0, min(spec.parallelism, spec.completions - succeeded))
    pod_set = PodSet(name, template, 0 if spec.suspend else count, job_labels(name))
    if not (spec.scheduling and (gang := spec.scheduling.scheduling_policy.gang)):
        return [Replica(name, [pod_set])]
    topology = spec.scheduling.scheduling_constraints.topology
    return [Replica(name, [pod_set], gang.min_count or spec.parallelism, topology[0].key if topology else "")]


def _not_understood(scheduling: JobScheduling | None) -> list[str]:
    reasons = []
    if scheduling and scheduling.scheduling_constraints.topology and not scheduling.scheduling_policy.gang:
        reasons.append("berth applies spec.scheduling.schedulingConstraints only to a gang")
    if scheduling and scheduling.resource_claims:
        reasons.append("berth does not read spec.scheduling.resourceClaims")
    return reasons


def _replica_set(written: WorkloadJson) -> Description:
    name, spec = written.metadata.name, written.spec
    template = required_template(spec.template)
    if not selector(spec.selector).matches(template.metadata.labels):
        raise BadInput("it does not match the template's labels", "spec.selector")
    pod_set = PodSet(name, template, 1 if spec.replicas is None else spec.replicas)
    labels = spec.selector.match_labels if spec.selector else {}
    return Description([Replica(name, [pod_set])], labels, Update.ON_DELETE)


JOB = Adapter("batch/v1", "Job", "jobs", WorkloadJson, _job)
CRON_JOB = Adapter("batch/v1", "CronJob", "cronjobs", CronJobJson, _cron_job)
REPLICA_SET = Adapter("apps/v1", "ReplicaSet", "replicasets", WorkloadJson, _replica_set, scalable=True)
