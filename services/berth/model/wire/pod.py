"""From a Pod's JSON to the model. Each part that a pod lacks costs one test, since this runs for every pod."""

from __future__ import annotations

import contextlib
from typing import Any

from msgspec import json
from msgspec.structs import replace

from berth.model.allocation_record import read_record
from berth.model.bulk import interner
from berth.model.duration import parse_duration
from berth.model.errors import BadInput
from berth.model.pod import ALLOCATIONS_ANNOTATION, Gang, Owner, Pod, PodSet
from berth.model.wire.base import Json, Metadata, decode_loosely, kept_annotations, seconds
from berth.model.wire.decoding import NotingParser
from berth.model.wire.pod_claims import resource_claims_of
from berth.model.wire.pod_conditions import pack_conditions
from berth.model.wire.pod_schema import ContainerStatus, PodJson, PodSpec, PodStatus
from berth.model.wire.requests import requests_of
from berth.model.wire.shapes import shape_of

GANG_LABEL = "scheduling.x-k8s.io/pod-group"
VOLCANO_GANG = "scheduling.k8s.io/group-name"
MIN_MEMBERS = "berth.dev/min-members"
GANG_TOPOLOGY = "berth.dev/gang-topology"
GANG_PREFERRED_TOPOLOGY = "berth.dev/gang-preferred-topology"
IN_NO_GANG = f"the pod is in no gang; give it the label {GANG_LABEL}"
KUEUE_REQUIRED, KUEUE_PREFERRED = "kueue.x-k8s.io/podset-required-topology", "kueue.x-k8s.io/podset-preferred-topology"
KUEUE_POD_SET, _KUEUE_POD_SET_GROUP = "kueue.x-k8s.io/podset", "kueue.x-k8s.io/podset-group-name"
_VOLCANO_TASK = "volcano.sh/task-spec"
COUNT_FINISHED = "berth.dev/count-finished"

Fields = dict[str, Any]  # keyword arguments of Pod

# Less and less of a pod's spec. One that runs must keep its requests, and one that waits must be told why.
_FALLBACKS = (
    ("nodeName", "schedulerName", "priority", "containers", "initContainers", "overhead", "resources"),
    ("nodeName", "schedulerName"),
)

intern_owner = interner(Owner)


def build_pod(written: PodJson) -> Pod:
    metadata, spec, status = written.metadata, written.spec, written.status
    namespace = metadata.namespace or "default"
    more: Fields = {}
    if metadata.creation_timestamp or metadata.owner_references or metadata.deletion_timestamp:
        _add_history(more, metadata)
    if spec.volumes:
        _add_volumes(more, spec, metadata.name)
    if spec.resource_claims:
        statuses = status.resource_claim_statuses if status else ()
        from_a_server = bool(metadata.resource_version)
        more["resource_claims"] = resource_claims_of(spec.resource_claims, statuses, from_a_server=from_a_server)
    if spec.scheduling_gates:
        more["gates"] = tuple(gate.name for gate in spec.scheduling_gates)
    if metadata.annotations or spec.scheduling_group or GANG_LABEL in metadata.labels:
        _add_requests_to_berth(more, metadata, spec)
    if status:
        _add_status(more, status)
        if spec.node_name and status.conditions:
            more["conditions"] = pack_conditions(status.conditions)
    if spec.unknown_fields:
        more["unknown_fields"] = spec.unknown_fields
    if spec.active_deadline_seconds:
        more["active_deadline"] = min(max(spec.active_deadline_seconds, 0), 2**31)
    if spec.priority_class_name:
        more["priority_class"] = spec.priority_class_name
    if spec.preemption_policy == "Never":
        more["preempts"] = False
    pod = Pod(
        name=metadata.name,
        namespace=namespace,
        uid=metadata.uid or f"{namespace}/{metadata.name}",
        version=metadata.resource_version,
        labels=metadata.labels,
        shape=shape_of(spec, namespace, metadata.labels),
        demand=requests_of(spec, status),
        scheduler_name=spec.scheduler_name or "default-scheduler",
        priority=spec.priority or 0,
        node_name=spec.node_name,
    )
    return replace(pod, **more) if more else pod


parse_pod = NotingParser(PodJson, build_pod)


def parse_pod_in_part(raw: Json) -> Pod | None:
    """As much as can be read of a cluster's pod, say with a newer Kubernetes' operator. berth does not place a part."""
    try:
        return build_pod(parse_pod.decode(raw))
    except BadInput as error:
        reason = str(error)
    for kept in _FALLBACKS:
        with contextlib.suppress(BadInput):
            return replace(build_pod(parse_pod.decode(_with_only(kept, raw))), unsupported=(reason,))
    return None


def _with_only(kept: tuple[str, ...], raw: Json) -> Json:
    """The pod with only these fields of its spec."""
    written = decode_loosely(raw)
    if not (isinstance(written, dict) and isinstance(spec := written.get("spec") or {}, dict)):
        return raw
    return json.encode(written | {"spec": {"containers": [{}]} | {key: spec[key] for key in kept if key in spec}})


def _add_history(fields: Fields, metadata: Metadata) -> None:
    fields["created"] = seconds(metadata.creation_timestamp)
    fields["terminating"] = metadata.deletion_timestamp is not None
    if metadata.owner_references and (owner := metadata.controller):
        fields["owner"] = intern_owner(Owner(owner.kind, owner.name, owner.uid))


def _add_volumes(fields: Fields, spec: PodSpec, pod_name: str) -> None:
    for volume in spec.volumes:
        if volume.projected:  # nearly every pod has one, for its service account
            continue
        if claim := volume.claim(pod_name):
            fields["claims"] = (*fields.get("claims", ()), claim)
        if disks := tuple(volume.disks()):
            fields["disks"] = (*fields.get("disks", ()), *disks)
        if volume.local:
            others_are = fields.get("local_storage_in_memory", True)
            fields["local_storage_in_memory"] = others_are and volume.in_memory
            fields["local_storage"] = True


def _add_requests_to_berth(fields: Fields, metadata: Metadata, spec: PodSpec) -> None:
    annotations = kept_annotations(metadata.annotations)
    if not (annotations or spec.scheduling_group or GANG_LABEL in metadata.labels):
        return  # most annotations are for others
    fields["annotations"] = annotations
    fields["mirror"] = "kubernetes.io/config.mirror" in annotations
    if spec.node_name and ALLOCATIONS_ANNOTATION in annotations:
        fields["allocations"] = read_record(annotations[ALLOCATIONS_ANNOTATION], metadata.uid, spec.node_name)
    try:
        fields["gang"] = _gang(metadata, spec, annotations)
        if COUNT_FINISHED in annotations:
            fields["count_finished"] = parse_duration(annotations[COUNT_FINISHED], COUNT_FINISHED)
    except BadInput as error:
        # The API server accepts any annotation, and a pod that is running takes capacity however wrong this one is.
        fields["unsupported"] = (*fields.get("unsupported", ()), str(error.within("metadata.annotations")))


def _gang(metadata: Metadata, spec: PodSpec, annotations: dict[str, str]) -> Gang | None:
    native = spec.scheduling_group.pod_group_name if spec.scheduling_group else ""
    name = native or metadata.labels.get(GANG_LABEL) or annotations.get(VOLCANO_GANG)
    size = annotations.get(MIN_MEMBERS)
    if size is not None and not (size.isascii() and size.isdigit() and len(size) < 10 and int(size)):
        raise BadInput(f'"{size}" is not a positive whole number', MIN_MEMBERS)
    if name:
        return membership(name, int(size or 0), metadata.labels, annotations)
    for key in (MIN_MEMBERS, GANG_TOPOLOGY, GANG_PREFERRED_TOPOLOGY):
        if key in annotations:
            raise BadInput(IN_NO_GANG, key)
    return None


def membership(gang: str, size: int, labels: dict[str, str], annotations: dict[str, str]) -> Gang:
    return Gang(
        gang,
        min_members=size,
        topology_key=annotations.get(GANG_TOPOLOGY, ""),
        role=task_of(labels, annotations),
        preferred_topology=preferred_topology(annotations),
        pod_set=_pod_set(labels, annotations),
    )


def task_of(labels: dict[str, str], annotations: dict[str, str]) -> str:
    return annotations.get(_VOLCANO_TASK) or labels.get(_VOLCANO_TASK, "")


def preferred_topology(annotations: dict[str, str]) -> tuple[str, ...]:
    return tuple(annotations.get(GANG_PREFERRED_TOPOLOGY, "").replace(",", " ").split())


def _pod_set(labels: dict[str, str], annotations: dict[str, str]) -> PodSet | None:
    required, preferred = annotations.get(KUEUE_REQUIRED, ""), annotations.get(KUEUE_PREFERRED, "")
    if not (required or preferred):
        return None
    return PodSet(annotations.get(_KUEUE_POD_SET_GROUP) or labels.get(KUEUE_POD_SET, ""), required, preferred)


def pod_group_resource(pod: Pod) -> str:
    """Which of the PodGroup APIs the pod names its gang by, if it has one."""
    if not pod.gang:
        return ""
    if pod.labels.get(GANG_LABEL) == pod.gang.name:
        return "podgroups.scheduling.x-k8s.io"
    if pod.annotations.get(VOLCANO_GANG) == pod.gang.name:
        return "podgroups.scheduling.volcano.sh"
    return "podgroups.scheduling.k8s.io"


def _add_status(fields: Fields, status: PodStatus) -> None:
    fields["phase"] = status.phase or "Pending"
    fields["nominated_node"] = status.nominated_node_name
    fields["started"] = seconds(status.start_time)
    if status.extended_resource_claim_status:
        fields["extended_resource_claim"] = status.extended_resource_claim_status.resource_claim_name
    for condition in status.conditions:
        match condition.type:
            case "Ready" if condition.status == "True":
                fields["ready"] = True
            case "PodScheduled" if condition.status == "False":
                fields["condition"] = condition.reason, condition.message
            case "DisruptionTarget" if condition.status == "True":
                fields["preempted"] = condition.reason == "PreemptionByScheduler"
    if status.container_statuses or status.reason:
        fields["restarts"], reasons, fields["exit_codes"] = _outcomes(status.container_statuses)
        fields["reasons"] = (status.reason, *reasons) if status.reason else reasons
    if inits := status.init_container_statuses:
        fields["init_restarts"], fields["init_reasons"], fields["init_exit_codes"] = _outcomes(inits)
    if status.ephemeral_container_statuses:
        _, fields["ephemeral_reasons"], _ = _outcomes(status.ephemeral_container_statuses)
    if status.phase in ("Succeeded", "Failed"):
        fields["finished_at"] = _finished_at(status)


def _outcomes(statuses: tuple[ContainerStatus, ...]) -> tuple[int, tuple[str, ...], tuple[int, ...]]:
    """The containers' restarts, their reasons for waiting or ending, and their exit codes."""
    restarts, reasons, exit_codes = 0, [], []
    for status in statuses:
        restarts += status.restart_count
        if (detail := status.state.waiting or status.state.terminated) and detail.reason:
            reasons.append(detail.reason)
        if status.state.terminated:
            exit_codes.append(status.state.terminated.exit_code)
    return restarts, tuple(reasons), tuple(exit_codes)


def _finished_at(status: PodStatus) -> float:
    states = (container.state for container in status.container_statuses + status.init_container_statuses)
    ended = max((seconds(state.terminated.finished_at) for state in states if state.terminated), default=0.0)
    return ended or max((seconds(condition.last_transition_time) for condition in status.conditions), default=0.0)
