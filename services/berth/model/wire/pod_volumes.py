"""The volumes that are written in a pod."""

from collections.abc import Iterator

from msgspec import field

from berth.model.pod import Claim, Disk
from berth.model.quantity import Quantity
from berth.model.wire.base import Wire
from berth.model.wire.selectors import LabelSelector


class ClaimSource(Wire):
    unread = "readOnly"

    claim_name: str


class ImageSource(Wire):
    reference: str = ""


class DiskSource(Wire):
    """Any kind of disk. Each kind has one of these fields to name it."""

    pd_name: str = ""
    volume_id: str = field(default="", name="volumeID")
    disk_name: str = ""
    volume_path: str = ""
    iqn: str = ""
    read_only: bool = False

    @property
    def identity(self) -> str:
        return self.pd_name or self.volume_id or self.disk_name or self.volume_path or self.iqn


class RbdSource(Wire):
    monitors: tuple[str, ...] = ()
    pool: str = "rbd"
    image: str = ""
    read_only: bool = False


class ClaimResources(Wire):
    requests: dict[str, Quantity] = {}


class ClaimSpec(Wire):
    unread = "dataSource dataSourceRef"

    access_modes: tuple[str, ...] = ()
    resources: ClaimResources = field(default_factory=ClaimResources)
    selector: LabelSelector | None = None
    volume_name: str = ""
    volume_mode: str = ""
    storage_class_name: str | None = None
    volume_attributes_class_name: str = ""


class ClaimTemplate(Wire):
    spec: ClaimSpec = field(default_factory=ClaimSpec)


class EphemeralSource(Wire):
    volume_claim_template: ClaimTemplate = field(default_factory=ClaimTemplate)


class PodCertificate(Wire):
    key_type: str = ""


class Projection(Wire):
    pod_certificate: PodCertificate | None = None


class ProjectedSource(Wire):
    sources: tuple[Projection, ...] = ()


class Present(Wire):
    """A source of which only the presence matters."""


class EmptyDirSource(Wire):
    unread = "sizeLimit"

    medium: str = ""


class Volume(Wire):
    unread = """secret configMap downwardAPI csi nfs gitRepo glusterfs flexVolume cephfs flocker fc azureFile
        quobyte photonPersistentDisk scaleIO storageos"""

    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    projected: ProjectedSource | None = None
    empty_dir: EmptyDirSource | None = None
    host_path: Present | None = None
    image: ImageSource | None = None
    gce_persistent_disk: DiskSource | None = None
    aws_elastic_block_store: DiskSource | None = None
    azure_disk: DiskSource | None = None
    cinder: DiskSource | None = None
    vsphere_volume: DiskSource | None = None
    portworx_volume: DiskSource | None = None
    iscsi: DiskSource | None = None
    rbd: RbdSource | None = None

    @property
    def local(self) -> bool:
        return self.empty_dir is not None or self.host_path is not None

    @property
    def in_memory(self) -> bool:
        return self.empty_dir is not None and self.empty_dir.medium == "Memory"

    def claim(self, pod_name: str) -> Claim | None:
        if self.persistent_volume_claim:
            return Claim(self.persistent_volume_claim.claim_name)
        return Claim(f"{pod_name}-{self.name}", ephemeral=True) if self.ephemeral else None

    def disks(self) -> Iterator[Disk]:
        for source, disk in (
            ("gcePersistentDisk", self.gce_persistent_disk),
            ("awsElasticBlockStore", self.aws_elastic_block_store),
            ("azureDisk", self.azure_disk),
            ("cinder", self.cinder),
            ("vsphereVolume", self.vsphere_volume),
            ("portworxVolume", self.portworx_volume),
            ("iscsi", self.iscsi),
        ):
            if disk:
                yield Disk(source, disk.identity, disk.read_only)
        if rbd := self.rbd:
            # Two pods mean the same image if they share any monitor, so each monitor gives it one identity.
            yield from (Disk("rbd", f"{monitor}/{rbd.pool}/{rbd.image}", rbd.read_only) for monitor in rbd.monitors)
