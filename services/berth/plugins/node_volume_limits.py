from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable

import numpy as np

from berth.engine.arrays import Floats
from berth.engine.framework.plugin import Cycle, Filter
from berth.engine.framework.verdict import EVERYWHERE, Rejection, Verdict
from berth.engine.state.cluster import Cluster, Tracker
from berth.engine.state.indexes import discard
from berth.engine.state.node_rows import NamedColumn
from berth.engine.state.resident import Resident
from berth.model.decision import ClusterEvent
from berth.model.objects import Object
from berth.model.pod import Pod
from berth.model.storage import MIGRATED, AttachLimits, Attachment, Driver, StorageClass, Volume, VolumeClaim
from berth.plugins.storage_outages import ReadsStorage

VolumeId = tuple[str, str]  # driver and handle
Reference = tuple[type[Object], str]  # an object's kind and key
User = Resident | Attachment  # an attachment may outlast its pod


class NodeVolumeLimits(ReadsStorage, Filter):
    """Keeps each node within the number of volumes that its CSI drivers can attach, and waits for missing drivers."""

    wakes_on = ClusterEvent.DEPARTURES | ClusterEvent.OBJECTS
    reads = "namespace", "claims", "uid_as_claim_owner", "disks"
    only_for = "claims", "disks"

    def filter(self, cycle: Cycle) -> Verdict:
        pod, cluster = cycle.pod, cycle.cluster
        if not (pod.claims or pod.disks):
            return EVERYWHERE
        disks = _disks_of_pod(pod, cluster, [])
        if missing := _missing_drivers(disks, cluster):
            return Verdict.of(*missing, *self._over_limits(cycle, disks).rejections())
        return self._over_limits(cycle, disks)

    def _over_limits(self, cycle: Cycle, disks: set[VolumeId]) -> Verdict:
        cluster = cycle.cluster
        limits = cluster.tracker(Limits).by_driver
        wanted = [disk for disk in disks if limits.get(disk[0])]
        if not wanted:
            return EVERYWHERE
        attached, over = cluster.tracker(AttachedVolumes), ~cycle.nodes.all
        for driver in {driver for driver, _ in wanted}:
            more: Floats = np.zeros(len(cycle.nodes))
            for disk in wanted:
                more += ~cycle.nodes.named(attached.nodes_of.get(disk, ())) if disk[0] == driver else 0
            over = over | ((more > 0) & (attached.by_driver[driver].column() + more > limits[driver].column()))
        return Verdict.reject(over, "node(s) exceed max volume count")


def _missing_drivers(disks: set[VolumeId], cluster: Cluster) -> list[Rejection]:
    """Most drivers are taken to be on every node. These have asked that pods wait for them."""
    rejections = []
    for name in sorted({driver for driver, _ in disks}):
        driver = cluster.objects(Driver).get(name)
        if driver and driver.must_be_installed:
            missing = cluster.tracker(Limits).installed[name].column() == 0
            rejections.append(Rejection(missing, f"{name} CSI driver is not installed on the node", False))
    return rejections


class Limits(Tracker):
    kinds = (AttachLimits,)

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.by_driver: defaultdict[str, NamedColumn] = defaultdict(lambda: NamedColumn(cluster.nodes, math.inf))
        self.installed: defaultdict[str, NamedColumn] = defaultdict(lambda: NamedColumn(cluster.nodes, 0))

    def object_changed(self, old: AttachLimits | None, new: AttachLimits | None) -> None:
        if old:
            for driver in old.limits:
                self.by_driver[driver].set(old.name, math.inf)
            for driver in old.drivers:
                self.installed[driver].set(old.name, 0)
        if new:
            for driver, most in new.limits.items():
                self.by_driver[driver].set(new.name, most)
            for driver in new.drivers:
                self.installed[driver].set(new.name, 1)


class AttachedVolumes(Tracker):
    """The disks on each node. A user's are looked up again when a claim, volume or class that led to them changes."""

    kinds = VolumeClaim, Volume, StorageClass, Attachment, Pod

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.by_driver: defaultdict[str, NamedColumn] = defaultdict(lambda: NamedColumn(cluster.nodes, 0))
        self.nodes_of: dict[VolumeId, Counter[str]] = {}  # with the number of users on each
        self._looked_up: dict[Hashable, tuple[set[VolumeId], list[Reference]]] = {}  # by user
        self._users_of: dict[Reference, dict[Hashable, User]] = {}

    def resident_moved(self, resident: Resident, sign: int) -> None:
        if resident.pod.claims or resident.pod.disks:
            (self._add if sign > 0 else self._remove)(resident)

    def object_changed(self, old: Object | None, new: Object | None) -> None:
        if isinstance(old, Attachment):
            self._remove(old)
        if isinstance(new, Attachment):
            self._add(new)
        if changed := new or old:
            for user in list(self._users_of.get((type(changed), changed.key), {}).values()):
                self._remove(user)
                self._add(user)

    def _add(self, user: User) -> None:
        name, references = (type(user), user.key), list[Reference]()
        if isinstance(user, Resident):
            disks = _disks_of_pod(user.pod, self.cluster, references)
        else:
            references.append((Volume, user.volume))
            volume = self.cluster.objects(Volume).get(user.volume)
            disks = {(volume.driver, volume.handle)} if volume else set()
        self._looked_up[name] = disks, list(dict.fromkeys(references))
        for reference in references:
            self._users_of.setdefault(reference, {})[name] = user
        for disk in disks:
            self._count(disk, user.node, 1)

    def _remove(self, user: User) -> None:
        name = type(user), user.key
        disks, references = self._looked_up.pop(name)
        for reference in references:
            discard(self._users_of, reference, name)
        for disk in disks:
            self._count(disk, user.node, -1)

    def _count(self, disk: VolumeId, node: str, sign: int) -> None:
        users, attached = self.nodes_of.setdefault(disk, Counter()), self.by_driver[disk[0]]
        before = users[node]
        users[node] += sign
        if not (before and users[node]):
            attached.set(node, attached.get(node) + sign)
        if not users[node]:
            discard(self.nodes_of, disk, node)  # type: ignore[arg-type]


def _disks_of_pod(pod: Pod, cluster: Cluster, references: list[Reference]) -> set[VolumeId]:
    """It adds each object that it looks for to `references`."""
    disks = {(MIGRATED[disk.source], disk.identity) for disk in pod.disks if disk.source in MIGRATED}
    for key in pod.volume_claim_keys:
        references.append((VolumeClaim, key))
        if (claim := cluster.objects(VolumeClaim).get(key)) is None:
            continue
        references.append((Volume, claim.volume))
        if volume := cluster.objects(Volume).get(claim.volume):
            disks.add((volume.driver, volume.handle))
            continue
        references.append((StorageClass, claim.storage_class))
        if storage_class := cluster.objects(StorageClass).get(claim.storage_class):
            disks.add((storage_class.provisioner, f"to be made for {key}"))
    return disks
