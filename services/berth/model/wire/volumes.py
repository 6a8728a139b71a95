"""The storage objects."""

from __future__ import annotations

from typing import Literal

from msgspec import field

from berth.model import storage
from berth.model.errors import BadInput
from berth.model.quantity import Quantity, amount
from berth.model.selectors import NodeTerm, Requirement, Selector
from berth.model.wire.base import Parser, Resource, Wire
from berth.model.wire.pod_volumes import ClaimSpec, Volume
from berth.model.wire.selectors import LabelSelector, NodeSelector, selector
from berth.model.wire.workloads import namespace_of

_OLD_CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"
_IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"
_IN_TREE_PROVISIONERS = {
    "kubernetes.io/aws-ebs": "awsElasticBlockStore",
    "kubernetes.io/gce-pd": "gcePersistentDisk",
    "kubernetes.io/azure-disk": "azureDisk",
    "kubernetes.io/cinder": "cinder",
    "kubernetes.io/vsphere-volume": "vsphereVolume",
    "kubernetes.io/portworx-volume": "portworxVolume",
}


def _size(quantity: Quantity | None, path: str) -> int:
    try:
        return amount("storage", quantity or 0)
    except BadInput as error:
        raise error.within(path) from None


class Phase(Wire):
    phase: str = ""


class ClaimReference(Wire):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class Csi(Wire):
    driver: str = ""
    volume_handle: str = ""


class VolumeAffinity(Wire):
    unread = ""

    required: NodeSelector | None = None


class VolumeSpec(Volume):
    unread = None  # type: ignore[assignment]

    capacity: dict[str, Quantity] = {}
    access_modes: tuple[str, ...] = ()
    volume_mode: str = ""
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    claim_ref: ClaimReference | None = None
    node_affinity: VolumeAffinity = field(default_factory=VolumeAffinity)
    csi: Csi | None = None


class VolumeJson(Resource):
    spec: VolumeSpec = field(default_factory=VolumeSpec)
    status: Phase = field(default_factory=Phase)


def build_volume(written: VolumeJson) -> storage.Volume:
    metadata, spec = written.metadata, written.spec
    in_tree = (
        Csi(storage.MIGRATED[disk.source], disk.identity) for disk in spec.disks() if disk.source in storage.MIGRATED
    )
    csi, claim, required = spec.csi or next(in_tree, Csi()), spec.claim_ref, spec.node_affinity.required
    return storage.Volume(
        name=metadata.name,
        version=metadata.resource_version,
        labels=metadata.labels,
        size=_size(spec.capacity.get("storage"), "spec.capacity"),
        modes=spec.access_modes,
        block=spec.volume_mode == "Block",
        storage_class=(metadata.annotations or {}).get(_OLD_CLASS_ANNOTATION, spec.storage_class_name),
        attributes_class=spec.volume_attributes_class_name,
        node_terms=None if required is None else required.terms(),
        claim=f"{claim.namespace}/{claim.name}" if claim else "",
        claim_uid=claim.uid if claim else "",
        available=written.status.phase in ("", "Available"),
        terminating=metadata.deletion_timestamp is not None,
        driver=csi.driver,
        handle=csi.volume_handle,
    )


class ClaimJson(Resource):
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: Phase = field(default_factory=Phase)


def build_claim(written: ClaimJson) -> storage.VolumeClaim:
    metadata, spec, annotations = written.metadata, written.spec, written.metadata.annotations or {}
    return storage.VolumeClaim(
        name=metadata.name,
        namespace=namespace_of(written),
        uid=metadata.uid,
        version=metadata.resource_version,
        size=_size(spec.resources.requests.get("storage"), "spec.resources.requests"),
        modes=spec.access_modes,
        block=spec.volume_mode == "Block",
        storage_class=annotations.get(_OLD_CLASS_ANNOTATION, spec.storage_class_name or ""),
        attributes_class=spec.volume_attributes_class_name,
        selector=selector(spec.selector) if spec.selector else Selector(),
        volume=spec.volume_name,
        bound=bool(spec.volume_name) and "pv.kubernetes.io/bind-completed" in annotations,
        lost=written.status.phase == "Lost",
        terminating=metadata.deletion_timestamp is not None,
        selected_node=annotations.get(storage.SELECTED_NODE, ""),
        owner_uid=owner.uid if (owner := metadata.controller) else "",
    )


class LabelValues(Wire):
    key: str
    values: tuple[str, ...] = ()


class AllowedTopology(Wire):
    match_label_expressions: tuple[LabelValues, ...] = ()


class ClassJson(Resource):
    unread = "parameters reclaimPolicy mountOptions allowVolumeExpansion"

    provisioner: str = ""
    volume_binding_mode: Literal["Immediate", "WaitForFirstConsumer"] = "Immediate"
    allowed_topologies: tuple[AllowedTopology, ...] = ()


def build_class(written: ClassJson) -> storage.StorageClass:
    terms = tuple(
        NodeTerm(
            tuple(
                Requirement(expression.key, "In", expression.values) for expression in allowed.match_label_expressions
            )
        )
        for allowed in written.allowed_topologies
    )
    in_tree = _IN_TREE_PROVISIONERS.get(written.provisioner)
    return storage.StorageClass(
        name=written.metadata.name,
        provisioner=storage.MIGRATED[in_tree] if in_tree else written.provisioner,
        default=(written.metadata.annotations or {}).get(_IS_DEFAULT) == "true",
        waits_for_pod=written.volume_binding_mode == "WaitForFirstConsumer",
        node_terms=terms or None,
    )


class Allocatable(Wire):
    count: int | None = None


class NodeDriver(Wire):
    name: str
    allocatable: Allocatable = field(default_factory=Allocatable)


class LimitsSpec(Wire):
    drivers: tuple[NodeDriver, ...] = ()


class LimitsJson(Resource):
    spec: LimitsSpec = field(default_factory=LimitsSpec)


def build_limits(written: LimitsJson) -> storage.AttachLimits:
    limits = {driver.name: count for driver in written.spec.drivers if (count := driver.allocatable.count) is not None}
    unlimited = tuple(driver.name for driver in written.spec.drivers if driver.name not in limits)
    return storage.AttachLimits(name=written.metadata.name, limits=limits, unlimited=unlimited)


class DriverSpec(Wire):
    attach_required: bool = True
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class DriverJson(Resource):
    spec: DriverSpec = field(default_factory=DriverSpec)


def build_driver(written: DriverJson) -> storage.Driver:
    return storage.Driver(
        name=written.metadata.name,
        attaches=written.spec.attach_required,
        reports_capacity=written.spec.storage_capacity,
        must_be_installed=written.spec.prevent_pod_scheduling_if_missing,
    )


class CapacityJson(Resource):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None


def build_capacity(written: CapacityJson) -> storage.Capacity:
    largest = written.capacity if written.maximum_volume_size is None else written.maximum_volume_size
    return storage.Capacity(
        name=written.metadata.name,
        namespace=namespace_of(written),
        storage_class=written.storage_class_name,
        nodes=selector(written.node_topology),
        largest=_size(largest, "capacity"),
    )


class AttachedSource(Wire):
    persistent_volume_name: str = ""


class AttachmentSpec(Wire):
    node_name: str = ""
    source: AttachedSource = field(default_factory=AttachedSource)


class AttachmentJson(Resource):
    spec: AttachmentSpec = field(default_factory=AttachmentSpec)


def build_attachment(written: AttachmentJson) -> storage.Attachment:
    spec = written.spec
    return storage.Attachment(
        name=written.metadata.name, node=spec.node_name, volume=spec.source.persistent_volume_name
    )


parse_volume = Parser(VolumeJson, build_volume)
parse_claim = Parser(ClaimJson, build_claim)
parse_class = Parser(ClassJson, build_class)
parse_limits = Parser(LimitsJson, build_limits)
parse_driver = Parser(DriverJson, build_driver)
parse_capacity = Parser(CapacityJson, build_capacity)
parse_attachment = Parser(AttachmentJson, build_attachment)
