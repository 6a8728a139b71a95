"""Every kind of object that berth keeps: where it comes from, and how it is written to the log."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import force_setattr, replace

from berth.model import storage
from berth.model.bulk import intern_labels, intern_text
from berth.model.controls import Controls
from berth.model.devices import DeviceClass, DeviceTaintRule, ResourceSlice
from berth.model.groups import NodeGroup
from berth.model.instance_types import InstanceType
from berth.model.node import Node
from berth.model.node_pools import NodeClass, NodePool
from berth.model.objects import Namespace, Object, group_of
from berth.model.outage import Outage
from berth.model.pod import Pod
from berth.model.queues import FairQueue, VolcanoQueue
from berth.model.reservation import Reservation
from berth.model.resource_claims import ResourceClaim, ResourceClaimTemplate
from berth.model.telemetry import Metric, TelemetryPolicy
from berth.model.wire import devices, groups, policies, queues, resource_claims, volumes, workloads
from berth.model.wire.base import Json, Parser
from berth.model.wire.instance_types import parse_instance_type
from berth.model.wire.node import parse_namespace, parse_node
from berth.model.wire.node_classes import parse_node_class
from berth.model.wire.node_pools import parse_node_pool
from berth.model.wire.pod import intern_owner, parse_pod
from berth.model.wire.pod_groups import parse_pod_group, parse_topology
from berth.model.wire.requests import intern_requests
from berth.model.wire.shapes import intern_shape
from berth.model.workloads import (
    DaemonSet,
    DisruptionBudget,
    KueueTopology,
    PodGroup,
    ReplicaSet,
    ReplicationController,
    Service,
    StatefulSet,
)


class ApiResource(NamedTuple):
    """A Kubernetes resource from which objects of one kind are made."""

    api_version: str
    kind: str
    plural: str  # empty for a kind that no API server has
    namespaced: bool
    parse: Parser[Any]  # raises BadInput
    other_versions: tuple[str, ...] = ()  # to try when discovery fails

    @property
    def group(self) -> str:
        return group_of(self.api_version)

    @property
    def resource(self) -> str:
        """As kubectl names it in full."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    @property
    def known_versions(self) -> tuple[str, ...]:
        return self.api_version, *(f"{self.group}/{version}" for version in self.other_versions)

    @property
    def built_in(self) -> bool:
        """Whether every cluster has it."""
        return self.group in ("", "apps", "policy", "storage.k8s.io")

    @property
    def has_a_status_of_ours(self) -> bool:
        """Whether the watcher writes it."""
        return self.kind == "PodGroup" or (self.group, self.kind) == ("berth.dev", "Queue")


class Kind(NamedTuple):
    type: type[Object]
    sources: tuple[ApiResource, ...] = ()  # none for berth's own objects


def _kind(model: type[Object], *sources: ApiResource) -> tuple[str, Kind]:
    return model.__name__, Kind(model, sources)


_FOR_OLDER_RELEASES = "spec.resourceClaims: this release of berth does not support dynamic resource allocation"
_STORAGE = "storage.k8s.io/v1"
MACHINE_DEPLOYMENTS = ApiResource(
    "cluster.x-k8s.io/v1beta2",
    "MachineDeployment",
    "machinedeployments",
    True,
    groups.parse_machine_deployment,
    other_versions=("v1beta1",),
)


def _pod_groups(api_version: str, *other_versions: str) -> ApiResource:
    return ApiResource(api_version, "PodGroup", "podgroups", True, parse_pod_group, other_versions)


def _device_kind(model: type[Object], plural: str, namespaced: bool, parse: Parser[Any]) -> tuple[str, Kind]:
    older = ("v1beta2", "v1alpha3") if model is DeviceTaintRule else ("v1beta2", "v1beta1")
    return _kind(model, ApiResource("resource.k8s.io/v1", model.__name__, plural, namespaced, parse, older))


# fmt: off
KINDS: dict[str, Kind] = dict([
    _kind(Namespace, ApiResource("v1", "Namespace", "namespaces", False, parse_namespace)),
    _kind(Node, ApiResource("v1", "Node", "nodes", False, parse_node)),
    _kind(Service, ApiResource("v1", "Service", "services", True, workloads.parse_service)),
    _kind(ReplicaSet, ApiResource(
        "apps/v1", "ReplicaSet", "replicasets", True, workloads.controller_parser(ReplicaSet))),
    _kind(StatefulSet, ApiResource(
        "apps/v1", "StatefulSet", "statefulsets", True, workloads.controller_parser(StatefulSet))),
    _kind(ReplicationController, ApiResource(
        "v1", "ReplicationController", "replicationcontrollers", True, workloads.parse_replication_controller)),
    _kind(DaemonSet, ApiResource("apps/v1", "DaemonSet", "daemonsets", True, workloads.parse_daemon_set)),
    _kind(DisruptionBudget, ApiResource(
        "policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", True, workloads.parse_budget)),
    _kind(PodGroup, _pod_groups("scheduling.x-k8s.io/v1alpha1"), _pod_groups("scheduling.volcano.sh/v1beta1"),
        _pod_groups("scheduling.k8s.io/v1beta1", "v1alpha3", "v1alpha2")),
    _kind(KueueTopology, ApiResource(
        "kueue.x-k8s.io/v1beta2", "Topology", "topologies", False, parse_topology, ("v1beta1", "v1alpha1"))),
    _kind(storage.Volume, ApiResource("v1", "PersistentVolume", "persistentvolumes", False, volumes.parse_volume)),
    _kind(storage.VolumeClaim, ApiResource(
        "v1", "PersistentVolumeClaim", "persistentvolumeclaims", True, volumes.parse_claim)),
    _kind(storage.StorageClass, ApiResource(_STORAGE, "StorageClass", "storageclasses", False, volumes.parse_class)),
    _kind(storage.AttachLimits, ApiResource(_STORAGE, "CSINode", "csinodes", False, volumes.parse_limits)),
    _kind(storage.Driver, ApiResource(_STORAGE, "CSIDriver", "csidrivers", False, volumes.parse_driver)),
    _kind(storage.Capacity, ApiResource(
        _STORAGE, "CSIStorageCapacity", "csistoragecapacities", True, volumes.parse_capacity)),
    _kind(storage.Attachment, ApiResource(
        _STORAGE, "VolumeAttachment", "volumeattachments", False, volumes.parse_attachment)),
    _kind(FairQueue, ApiResource("berth.dev/v1", "Queue", "queues", False, queues.parse_queue)),
    _kind(VolcanoQueue, ApiResource(
        "scheduling.volcano.sh/v1beta1", "Queue", "queues", False, queues.parse_volcano_queue)),
    _kind(TelemetryPolicy, ApiResource(
        "telemetry.intel.com/v1alpha1", "TASPolicy", "taspolicies", True, policies.parse_telemetry_policy)),
    _kind(Metric, ApiResource("berth.dev/v1", "Metric", "", False, policies.parse_metric)),
    _kind(NodeGroup, ApiResource("berth.dev/v1", "NodeGroup", "nodegroups", False, groups.parse_node_group),
        MACHINE_DEPLOYMENTS),
    _kind(InstanceType, ApiResource("berth.dev/v1", "InstanceType", "instancetypes", False, parse_instance_type)),
    _kind(NodePool, ApiResource("karpenter.sh/v1", "NodePool", "nodepools", False, parse_node_pool, ("v1beta1",))),
    _kind(NodeClass, ApiResource(
        "karpenter.k8s.aws/v1", NodeClass.KIND, "ec2nodeclasses", False, parse_node_class, ("v1beta1",))),
    _device_kind(DeviceClass, "deviceclasses", False, devices.parse_class),
    _device_kind(DeviceTaintRule, "devicetaintrules", False, devices.parse_taint_rule),
    _device_kind(ResourceSlice, "resourceslices", False, devices.parse_slice),
    _device_kind(ResourceClaimTemplate, "resourceclaimtemplates", True, resource_claims.parse_template),
    _device_kind(ResourceClaim, "resourceclaims", True, resource_claims.parse_claim),
    _kind(Pod, ApiResource("v1", "Pod", "pods", True, parse_pod)),
    _kind(Reservation),
    _kind(Controls),
    _kind(Outage),
])
# fmt: on

# What an API server may have, each with its kind in the model.
SOURCES = {source: name for name, kind in KINDS.items() for source in kind.sources if source.plural}


def kind_name(obj: Object) -> str:
    return type(obj).__name__


@lru_cache(maxsize=256)
def source_for(api_version: str, kind: str) -> ApiResource | None:
    """The source with this kind in this API group, whatever its version."""
    group = group_of(api_version)
    sources = (source for kind in KINDS.values() for source in kind.sources)
    return next((source for source in sources if source.kind == kind and source.group == group), None)


def decode(kind: str, data: Json) -> Object:
    """An object from MessagePack, given its `kind_name`."""
    return shared(_decoder(kind)(data))


def for_storing(obj: Object) -> Object:
    """A release that knows no resource claims would bind their pod without its devices, unless it is told not to."""
    if isinstance(obj, Pod) and obj.resource_claims:
        return replace(obj, unsupported=(*obj.unsupported, _FOR_OLDER_RELEASES))
    return obj


def shared(obj: Object) -> Object:
    """A freshly decoded object, made to share its common parts with those that are already there."""
    if isinstance(obj, Pod):
        share_parts(obj)
    elif isinstance(obj, Reservation):
        share_parts(obj.pod)
    elif isinstance(obj, DaemonSet):
        share_parts(obj.template)
    elif isinstance(obj, Node):
        force_setattr(obj, "images", {intern_text(name): size for name, size in obj.images.items()})
        force_setattr(obj, "labels", intern_labels(obj.labels))
    elif isinstance(obj, ResourceClaim):
        force_setattr(obj, "spec", resource_claims.intern_spec(obj.spec))
    return obj


def share_parts(pod: Pod) -> Pod:
    """Swap a freshly decoded pod's parts for the equal objects that other pods already have."""
    force_setattr(pod, "namespace", intern_text(pod.namespace))
    force_setattr(pod, "labels", intern_labels(pod.labels))
    force_setattr(pod, "annotations", intern_labels(pod.annotations))
    force_setattr(pod, "scheduler_name", intern_text(pod.scheduler_name))
    if pod.priority_class:
        force_setattr(pod, "priority_class", intern_text(pod.priority_class))
    if pod.node_name:
        force_setattr(pod, "node_name", intern_text(pod.node_name))
        force_setattr(pod, "phase", intern_text(pod.phase))
    force_setattr(pod, "shape", intern_shape(pod.shape))
    force_setattr(pod, "demand", intern_requests(pod.demand))
    if pod.unsupported and pod.unsupported[-1] == _FOR_OLDER_RELEASES:
        force_setattr(pod, "unsupported", pod.unsupported[:-1])
    if pod.owner:
        force_setattr(pod, "owner", intern_owner(pod.owner))
    return pod


@cache
def _decoder(kind: str) -> Callable[[Json], Object]:
    return msgspec.msgpack.Decoder(KINDS[kind].type).decode
