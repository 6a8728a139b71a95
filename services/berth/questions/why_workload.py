"""What a workload says of itself, and how its pods fare."""

from __future__ import annotations

from collections.abc import Iterator

from berth.controllers.adapters.batch import KUEUE_QUEUE
from berth.manifests.assembly import sample_key
from berth.model.pod import Pod
from berth.questions.answers import Cause, WorkloadSummary
from berth.questions.causes import RESOURCE_QUOTA
from berth.questions.quota_refusals import refused_by_quotas
from berth.questions.workloads import WorkloadJson, WorkloadName, Workloads
from berth.questions.world import World

_WITHOUT_PODS = {
    "cronjob": "no Job of it has a pod at present",
    "daemonset": "no node suits it, or its controller has not run; `berth check` tries it on each node",
}


def summarise(world: World, workload: WorkloadName, pods: list[Pod], workloads: Workloads) -> WorkloadSummary:
    written = workloads.written(workload)
    active = [pod for pod in pods if pod.active]
    bound = [pod for pod in active if pod.node_name]
    starting = sum(is_starting(pod) for pod in bound)
    causes = list(_causes(workload, written, workloads)) if written else []
    if not any(cause.reason == "ReplicaFailure" for cause in causes):
        causes += _held_by_a_quota(world, workload)
    if not pods and not causes:
        causes.append(Cause("NoPods", _WITHOUT_PODS.get(workload.kind, "its controller has made no pod")))
    return WorkloadSummary(
        name=str(workload),
        running=len(bound) - starting,
        starting=starting,
        pending=len(active) - len(bound),
        terminating=sum(pod.terminating and not pod.finished for pod in pods),
        succeeded=sum(pod.phase == "Succeeded" for pod in pods),
        failed=sum(pod.phase == "Failed" for pod in pods),
        causes=causes,
    )


def _held_by_a_quota(world: World, name: WorkloadName) -> Iterator[Cause]:
    """StatefulSets and Jobs have no condition that would say so. A workload from a file has pods that do."""
    workloads = world.input.inventory.workloads
    existing = (workload for workload in workloads if not workload.active and sample_key(workload) == str(name))
    if refused := refused_by_quotas(world, existing):
        yield Cause(RESOURCE_QUOTA, f"its controller cannot make {len(refused)} pod(s): {next(iter(refused.values()))}")


def is_starting(pod: Pod) -> bool:
    """A pod in a file may have no status at all, and then counts as running."""
    return pod.phase == "Pending" and bool(pod.reasons or pod.init_reasons)


def _causes(workload: WorkloadName, written: WorkloadJson, workloads: Workloads) -> Iterator[Cause]:
    # A Deployment's copy of the condition may lag behind its ReplicaSet's.
    parts = [written, *workloads.owned_by(workload, "replicaset")]
    failures = (
        condition.message or condition.reason
        for part in parts
        for condition in part.conditions
        if (condition.type, condition.status) == ("ReplicaFailure", "True")
    )
    if failure := next(failures, None):
        yield Cause("ReplicaFailure", f"its controller cannot make its pods: {failure}")
    for condition in written.conditions:
        detail = ": ".join(filter(None, (condition.reason, condition.message)))
        if condition.type in ("Failed", "Complete") and condition.status == "True":
            yield Cause(condition.type, f"it has ended ({detail})" if detail else "it has ended")
        elif condition.type == "Progressing" and condition.status == "False":
            yield Cause(condition.reason or "NotProgressing", condition.message)
    if written.spec.suspend:
        queue = written.metadata.labels.get(KUEUE_QUEUE)
        until = f'Kueue admits it from the queue "{queue}"' if queue else "spec.suspend is false"
        yield Cause("Suspended", f"it makes no pods until {until}")
    if written.spec.paused:
        yield Cause("RolloutPaused", "its rollout is paused; `kubectl rollout resume` ends that")
    if written.spec.replicas == 0:
        yield Cause("ScaledToZero", "its spec.replicas is 0")
