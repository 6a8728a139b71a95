"""Volumes, claims and what provides them."""

from __future__ import annotations

from berth.model.objects import Object
from berth.model.selectors import NodeTerm, Selector

SELECTED_NODE = "volume.kubernetes.io/selected-node"
NO_PROVISIONER = "kubernetes.io/no-provisioner"
VOLUMES = "VolumeBinding"  # the plugin that allocates them

# The CSI driver that now serves each in-tree kind of disk.
MIGRATED = {
    "awsElasticBlockStore": "ebs.csi.aws.com",
    "gcePersistentDisk": "pd.csi.storage.gke.io",
    "azureDisk": "disk.csi.azure.com",
    "cinder": "cinder.csi.openstack.org",
    "vsphereVolume": "csi.vsphere.vmware.com",
    "portworxVolume": "pxd.portworx.com",
}


class Volume(Object, frozen=True, kw_only=True):
    version: str = ""
    labels: dict[str, str] = {}
    size: int = 0
    modes: tuple[str, ...] = ()
    block: bool = False
    storage_class: str = ""
    attributes_class: str = ""
    node_terms: tuple[NodeTerm, ...] | None = None
    claim: str = ""  # the key of the claim that it is bound or promised to
    claim_uid: str = ""
    available: bool = True
    terminating: bool = False
    driver: str = ""
    handle: str = ""


class VolumeClaim(Object, frozen=True, kw_only=True):
    uid: str = ""
    version: str = ""
    size: int = 0
    modes: tuple[str, ...] = ()
    block: bool = False
    storage_class: str = ""
    attributes_class: str = ""
    selector: Selector = Selector()
    volume: str = ""
    bound: bool = False
    lost: bool = False
    terminating: bool = False
    selected_node: str = ""
    owner_uid: str = ""


class StorageClass(Object, frozen=True, kw_only=True):
    provisioner: str = ""
    waits_for_pod: bool = False
    default: bool | None = None  # for claims that name no class; None if it was stored without this
    node_terms: tuple[NodeTerm, ...] | None = None  # allowedTopologies


class AttachLimits(Object, frozen=True, kw_only=True):
    """A CSINode: how many volumes each driver can attach to the node of this name."""

    limits: dict[str, int] = {}
    unlimited: tuple[str, ...] = ()  # the other drivers that are installed there

    @property
    def drivers(self) -> tuple[str, ...]:
        return *self.limits, *self.unlimited


class Driver(Object, frozen=True, kw_only=True):
    reports_capacity: bool = False
    must_be_installed: bool = False  # preventPodSchedulingIfMissing
    attaches: bool = True  # attachRequired


class Capacity(Object, frozen=True, kw_only=True):
    storage_class: str
    nodes: Selector
    largest: int = 0  # volume that can be made


class Attachment(Object, frozen=True, kw_only=True):
    node: str
    volume: str
