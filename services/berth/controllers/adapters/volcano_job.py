"""Volcano's Job: tasks whose pods are one gang."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, field

from berth.controllers.adapters.batch import check_size, pod_count
from berth.controllers.adapters.description import Adapter, Description, PodSet, Replica, Update
from berth.controllers.adapters.templates import claim_json, with_claim, with_labels, with_spec
from berth.model.errors import BadInput
from berth.model.wire.base import Resource, Wire
from berth.model.wire.pod import GANG_TOPOLOGY, KUEUE_REQUIRED
from berth.model.wire.pod_schema import PodTemplate
from berth.model.wire.pod_volumes import ClaimSpec
from berth.model.wire.workloads import Natural, namespace_of

JOB_NAME = "volcano.sh/job-name"
ENDED = ("Aborting", "Aborted", "Completing", "Completed", "Terminating", "Terminated", "Failed")


class NetworkTopology(Wire):
    mode: str = "hard"


class PartitionPolicy(Wire):
    partition_size: Natural = 0
    min_partitions: Natural = 0
    network_topology: NetworkTopology | None = None


class Task(Wire):
    unread = "policies maxRetry dependsOn"

    template: PodTemplate
    name: str = ""
    replicas: Natural = 0
    min_available: Natural | None = None
    topology_policy: str = ""
    partition_policy: PartitionPolicy = field(default_factory=PartitionPolicy)

    @property
    def minimum(self) -> int:
        if self.min_available is not None:
            return self.min_available
        return self.partition_policy.min_partitions * self.partition_policy.partition_size or self.replicas


class JobVolume(Wire):
    volume_claim_name: str = ""
    volume_claim: ClaimSpec | None = None


class VolcanoJobSpec(Wire):
    unread = "policies plugins runningEstimate maxRetry ttlSecondsAfterFinished minSuccess"

    tasks: Annotated[tuple[Task, ...], Meta(min_length=1)]
    min_available: Natural = 0
    scheduler_name: str = "volcano"
    queue: str = "default"
    priority_class_name: str = ""
    volumes: tuple[JobVolume, ...] = ()
    network_topology: NetworkTopology | None = None


class JobState(Wire):
    phase: str = ""


class VolcanoJobStatus(Wire):
    state: JobState = field(default_factory=JobState)


class VolcanoJobJson(Resource, kw_only=True):
    spec: VolcanoJobSpec
    status: VolcanoJobStatus = field(default_factory=VolcanoJobStatus)


def describe(written: VolcanoJobJson) -> Description:
    name, spec = written.metadata.name, written.spec
    if written.status.state.phase in ENDED:
        return Description((), {JOB_NAME: name}, Update.IMMUTABLE)
    volumes = {volume.volume_claim_name or f"{name}-pvc-{index}": volume for index, volume in enumerate(spec.volumes)}
    pod_sets = [_pod_set(written, index, list(volumes)) for index in range(len(spec.tasks))]
    total = pod_count(pod_sets)
    check_size(total, "spec.tasks")
    minimum = spec.min_available or sum(task.minimum for task in spec.tasks)
    if minimum > total:
        raise BadInput(f"it is {minimum}, but the tasks have only {total} replicas", "spec.minAvailable")
    annotations = written.metadata.annotations or {}  # which Volcano copies to the PodGroup
    topology_key = annotations.get(GANG_TOPOLOGY) or annotations.get(KUEUE_REQUIRED, "")
    return Description(
        replicas=[Replica(name, pod_sets, minimum, topology_key, min_per_task=_min_per_task(spec, minimum))],
        selector={JOB_NAME: name},
        update=Update.IMMUTABLE,
        not_understood=list(_not_understood(spec)),
        claims=[
            claim_json(claim_name, namespace_of(written), volume.volume_claim)
            for claim_name, volume in volumes.items()
            if volume.volume_claim
        ],
    )


def _pod_set(written: VolcanoJobJson, index: int, claim_names: list[str]) -> PodSet:
    spec, task = written.spec, written.spec.tasks[index]
    task_name = _task_name(spec, index)
    template = with_spec(
        task.template,
        scheduler_name=task.template.spec.scheduler_name or spec.scheduler_name,
        priority_class_name=task.template.spec.priority_class_name or spec.priority_class_name,
    )
    template = with_labels(
        template, {"volcano.sh/job-namespace": namespace_of(written), "volcano.sh/queue-name": spec.queue}
    )
    for claim_name in claim_names:
        template = with_claim(template, claim_name, claim_name)
    labels = {JOB_NAME: written.metadata.name, "volcano.sh/task-spec": task_name}
    set_name = f"{written.metadata.name}-{task_name}"
    return PodSet(set_name, template, task.replicas, labels, index_label="volcano.sh/task-index")


def _not_understood(spec: VolcanoJobSpec) -> Iterator[str]:
    topologies = [spec.network_topology, *(task.partition_policy.network_topology for task in spec.tasks)]
    if any(topology and topology.mode == "hard" for topology in topologies):
        yield "its networkTopology keeps its pods within one of Volcano's HyperNodes, which berth does not read"
    if any(task.topology_policy in ("restricted", "single-numa-node") for task in spec.tasks):
        yield "its topologyPolicy depends on what each NUMA node has free, which berth does not read"


def _min_per_task(spec: VolcanoJobSpec, minimum: int) -> dict[str, int]:
    """Volcano drops the tasks' own minimums if the job's is below their sum."""
    minimums = {_task_name(spec, index): task.minimum for index, task in enumerate(spec.tasks)}
    return minimums if sum(minimums.values()) <= minimum else {}


def _task_name(spec: VolcanoJobSpec, index: int) -> str:
    return spec.tasks[index].name or f"default{index}"


VOLCANO_JOB = Adapter("batch.volcano.sh/v1alpha1", "Job", "jobs", VolcanoJobJson, describe)
