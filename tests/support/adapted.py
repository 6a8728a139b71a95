"""Manifests of other projects' workloads, and what their adapters make of them."""

from berth.controllers.adapters.catalogue import ADAPTERS
from berth.model.strict import convert
from tests.support.objects import pod_json, resource

BY_KIND = {adapter.kind: adapter for adapter in ADAPTERS}


def template(cpu=1, labels=None, **spec):
    return {"metadata": {"labels": labels or {"app": "job"}}, "spec": pod_json("", cpu, **spec)["spec"]}


def manifest(kind, spec, name="job", *, labels=None, metadata=None, **body):
    return resource(BY_KIND[kind].api_version, kind, name, "default", labels, metadata, spec=spec, **body)


def describe(written):
    adapter = BY_KIND[written["kind"]]
    return adapter.describe(convert(written, adapter.schema))


def pod_sets(description):
    return [pod_set for replica in description.replicas for pod_set in replica.pod_sets]


def pods(description):
    """Their labels, by name."""
    return {
        name: {**pod_set.template.metadata.labels, **pod_set.labels, **pod_set.own_labels(name)}
        for pod_set in pod_sets(description)
        for name in pod_set.pod_names()
    }


def job_set(*jobs, metadata=None, status=None, **spec):
    return manifest("JobSet", {"replicatedJobs": list(jobs), **spec}, metadata=metadata, status=status)


def replicated_job(name, replicas=1, parallelism=1, cpu=1, completions=None, **fields):
    job = {"parallelism": parallelism, "completions": completions, "template": template(cpu)}
    return {"name": name, "replicas": replicas, "template": {"spec": job}, **fields}


def leader_worker_set(replicas, size, worker=None, group=None, metadata=None, **spec):
    group = {"size": size, "workerTemplate": worker or template(), **(group or {})}
    return manifest("LeaderWorkerSet", {"replicas": replicas, "leaderWorkerTemplate": group, **spec}, metadata=metadata)


def ray_spec(cpu=1, more=None, **group):
    workers = {"groupName": "w", "template": template(cpu), **group}
    return {"headGroupSpec": {"template": template(cpu)}, "workerGroupSpecs": [workers], **(more or {})}


def roles(**replicas):
    return {role: {"replicas": count, "template": template()} for role, count in replicas.items()}


def volcano_job(*tasks, status=None, **spec):
    return manifest("Job", {"tasks": [{"template": template(), **task} for task in tasks], **spec}, status=status)


def rollout(replicas, strategy, cpu=1, **spec):
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "job"}}, "template": template(cpu), **spec}
    return manifest("Rollout", {"strategy": strategy, **spec})
