"""Everything that the engine knows of a cluster. Any change can be made on trial and taken back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Self, TypeVar

from berth.engine.state import shares
from berth.engine.state.claims import Claims
from berth.engine.state.extended_resources import ExtendedResources
from berth.engine.state.finished import Finished
from berth.engine.state.indexes import discard
from berth.engine.state.node_counts import NodeCounts
from berth.engine.state.nodes import Nodes
from berth.engine.state.pod_counts import PodCounts, PodQuery
from berth.engine.state.resident import Resident, reserved_key
from berth.engine.state.shares import Shares
from berth.engine.state.succeeded import SucceededMembers
from berth.engine.state.topology import Counts, Topology
from berth.engine.state.trial import Step, Trial
from berth.engine.state.usage import Usage
from berth.model.devices import DeviceClass
from berth.model.node import Node
from berth.model.objects import Namespace, Object
from berth.model.pod import Allocation, GangKey, Pod
from berth.model.reservation import Reservation
from berth.model.resource_claims import ResourceClaim
from berth.model.selectors import Labels

K = TypeVar("K", bound=Object)
T = TypeVar("T", bound="Tracker")
Adopt = Callable[[Pod, "Cluster"], tuple[Allocation, ...]]


class Tracker:
    """State of a plugin's own, such as the host ports in use, which follows the cluster through these hooks.

    It is made when it is first asked for, and then told of all that is there. A trial that is taken back reaches it as
    changes the other way, so it needs no undoing of its own.
    """

    kinds: ClassVar[tuple[type[Object], ...]] = ()  # those that it hears of; with Pod, it hears of residents

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def resident_moved(self, resident: Resident, sign: int) -> None:
        """It was added (1) or removed (-1)."""

    def object_changed(self, old: Any, new: Any) -> None:
        """One of them is None if the object came or went. The cluster has the new one already."""


class Cluster:
    def __init__(self, adopt: Adopt | None = None, adopt_devices: Adopt | None = None) -> None:
        """Both give allocations for a bound pod that has no record of any."""
        self.nodes = Nodes()
        self.usage = Usage(self.nodes)
        self.pod_counts = PodCounts(self.nodes, self.namespace_labels)
        self.finished = Finished()
        self.shares = Shares(lambda: (resident.pod for resident in self.residents.values() if not resident.reserved))
        self.succeeded = SucceededMembers()
        self.residents: Mapping[str, Resident] = self.pod_counts.residents.all
        self.priorities: defaultdict[int, int] = defaultdict(int)  # of the pods, without the reservations
        self.allocations: dict[tuple[str, str], dict[str, Resident]] = {}  # by plugin and key: who has it
        self.holds = self.allocations  # the earlier name, which plugins may use
        self.gangs: dict[GangKey | None, dict[str, Resident]] = {}  # the members that have a node, and are not leaving
        self.unfenced: dict[str, list[Resident]] = {}  # by UID: see `placement.unfenced`
        self.terminating: set[str] = set()  # the keys of those residents
        self.reserved = 0  # how many residents are only reserved places
        self.revision = 0  # names this state: no other ever has the same, and taking a trial back restores it
        self.gathered_until: Mapping[GangKey | None, float] = {}  # when the latest gatherings were to expire
        self.object_changes = 0  # how often an object other than a pod has changed
        self._changes = 0
        self._adopt, self._adopt_devices = adopt, adopt_devices
        self._objects: defaultdict[type, dict[str, Any]] = defaultdict(dict)
        self._trackers: dict[type, Any] = {}
        self._trackers_of: defaultdict[type, list[Tracker]] = defaultdict(list)
        self._pod_trackers = self._trackers_of[Pod]
        self.undo: list[Step] | None = None  # during a trial: what takes back each change so far
        self.reservations = self.objects(Reservation)
        self.claims = Claims(self.objects(ResourceClaim))
        self.extended_resources = ExtendedResources()

    def objects(self, kind: type[K]) -> Mapping[str, K]:
        """The objects of any kind but Pod, by key. The mapping stays current."""
        return self._objects[kind]

    def tracker(self, kind: type[T]) -> T:
        tracker: T | None = self._trackers.get(kind)
        if tracker is None:
            tracker = self._trackers[kind] = kind(self)
            for followed in kind.kinds:
                self._trackers_of[followed].append(tracker)
                for obj in self._objects[followed].values():
                    tracker.object_changed(None, obj)
            for resident in self.residents.values() if Pod in kind.kinds else ():
                tracker.resident_moved(resident, 1)
        return tracker

    def namespace_labels(self, name: str) -> Labels:
        known: Namespace | None = self._objects[Namespace].get(name)
        return known.labels if known else {"kubernetes.io/metadata.name": name}

    def residents_on(self, node: str) -> list[Resident]:
        load = self.usage.loads.filed().get(node)
        return list(load.values()) if load else []

    def pods_on(self, node: str) -> list[Pod]:
        return [resident.pod for resident in self.residents_on(node) if not resident.reserved]

    def has_pods_below(self, priority: int) -> bool:
        return min(self.priorities, default=priority) < priority

    def count(self, query: PodQuery, topology: Topology, finished_since: float | None = None) -> Counts:
        counts = self.pod_counts.selector_count(query).over(topology, self.nodes)
        if finished_since is not None:
            counts = counts.copy()
            for resident in self.finished_matching(query, finished_since):
                counts.add(self.nodes.rows[resident.node], 1)
        return counts

    def finished_matching(self, query: PodQuery, since: float) -> list[Resident]:
        anyhow = PodQuery(query.selectors)  # a deleted pod was terminating when it was last seen
        candidates = self.finished.since(since, query.selectors[0])
        return [old for old in candidates if old.node in self.nodes.rows and self.pod_counts.answers(anyhow, old)]

    def load(self, objects: Iterable[Object]) -> Self:
        for obj in objects:
            self.apply(obj)
        return self

    def load_pods(self, pods: Iterable[Pod]) -> None:
        """Those with a record of their allocations go first, so that adoption cannot give the same to another."""
        self.load(sorted(pods, key=lambda pod: (not pod.allocations, pod.created, pod.key)) if self._adopt else pods)

    def apply(self, obj: Object, now: float = 0.0) -> None:
        """Add or replace an object. A pending pod is no part of the cluster unless it is assumed."""
        if not isinstance(obj, Pod):
            self._set(type(obj), obj.key, obj)
            return
        before = self.remove_pod(obj.uid)
        node = obj.node_name or (before.node if before else "")
        if node and obj.finished:
            self._finish(Resident(obj.uid, obj, node), obj.finished_at or now)
            self.claims.pod_ended(obj)
            if obj.gang and obj.phase == "Succeeded":
                self._file_succeeded(obj, 1)
        elif node:
            was_there = before is not None and before.node == node
            allocations = obj.allocations or (before.allocations if before and was_there else ())
            if not (allocations or was_there):
                allocations = self._adopted(obj)
            self.assume(obj, node, allocations)

    def _adopted(self, pod: Pod) -> tuple[Allocation, ...]:
        allocations = self._adopt(pod, self) if self._adopt else ()
        extended = self.extended_resources
        if self._adopt_devices and extended.classes and (pod.resource_claims or extended.among(pod.demand)):
            allocations += self._adopt_devices(pod, self)
        return allocations

    def delete(self, kind: type[Object], key: str) -> None:
        self._set(kind, key, None)

    def assume(self, pod: Pod, node: str, allocations: tuple[Allocation, ...] = ()) -> None:
        """Charge the pod to the node. Nothing is checked: to place a pod, use `Placer.place`."""
        if pod.uid in self.residents:
            self.remove_pod(pod.uid)
        self.move(Resident(pod.uid, pod, node, False, allocations), 1)

    def assume_run(self, residents: list[Resident], counted_in: list[tuple[NodeCounts, ...]]) -> None:
        """What is left of `move` after `place_run`, for pods that have no gang, queue, claim or allocation."""
        if not residents:
            return
        self.revision = self._changes = self._changes + len(residents)
        self.usage.add_charged(residents)
        self.pod_counts.add_counted(residents, counted_in)
        for resident in residents:
            self.priorities[resident.pod.priority] += 1
        for tracker in self._pod_trackers:
            for resident in residents:
                tracker.resident_moved(resident, 1)
        if self.undo is not None:
            self.undo.append((self._take_back, (residents,)))

    def _take_back(self, residents: list[Resident]) -> None:
        for resident in reversed(residents):
            self.move(resident, -1)

    def remove_pod(self, uid: str, deleted_at: float | None = None) -> Resident | None:
        """Free all that the pod has. Given a time, it is remembered as a pod that ran."""
        resident = self.residents.get(uid)
        if resident:
            self.move(resident, -1)
            if deleted_at is not None:
                self._finish(resident, deleted_at)
        elif uid in self.succeeded.by_uid:
            self._file_succeeded(self.succeeded.by_uid[uid], -1)
        return resident

    def move(self, resident: Resident, sign: int) -> None:
        """Move a resident in (1) or out (-1)."""
        pod, row = resident.pod, self.nodes.rows.get(resident.node)
        self.revision = self._changes = self._changes + 1
        self.usage.charge(resident, row, sign)
        self.pod_counts.count(resident, row, sign)
        if pod.terminating:
            (self.terminating.add if sign > 0 else self.terminating.discard)(resident.key)
        if resident.reserved:
            self.reserved += sign
        else:
            self.priorities[pod.priority] += sign
            if sign < 0 and not self.priorities[pod.priority]:
                del self.priorities[pod.priority]
            if pod.gang and not pod.terminating:
                _file(self.gangs, pod.gang_key, resident, sign)
            if self.shares.queues:
                self.shares.charge(pod, sign)
        if resident.allocations:
            for key in {(allocation.plugin, allocation.key) for allocation in resident.allocations}:
                _file(self.allocations, key, resident, sign)
        if resident.allocations or pod.resource_claims or pod.extended_resource_claim:
            if self.undo is not None and sign > 0 and pod.node_name and not self.claims.was_taken_off(pod):
                self.undo.append((self.claims.pod_ended, (pod,)))  # or taking it back would release its claims
            self.claims.resident_moved(resident, sign)
        for tracker in self._pod_trackers:
            tracker.resident_moved(resident, sign)
        if self.undo is not None:
            self.undo.append((self.move, (resident, -sign)))

    def catch_up(self) -> None:
        """Do now what is put off until someone looks. Each copy of the process would otherwise do it anew."""
        self.pod_counts.catch_up()
        self.pod_counts.residents.by_namespace()
        self.usage.loads.filed()
        self.usage.refresh()

    def what_if(self) -> Trial:
        """Use in a `with`: every change made inside is taken back at the end, unless `keep` was called."""
        return Trial(self)

    def _finish(self, resident: Resident, when: float) -> None:
        if resident.key not in self.finished:
            self.revision = self._changes = self._changes + 1
            self.finished.add(resident, when)
            if self.undo is None:
                self.finished.trim()
            else:
                self.undo.append((self.finished.remove, (resident.key,)))

    def _file_succeeded(self, member: Pod, sign: int) -> None:
        self.revision = self._changes = self._changes + 1
        (self.succeeded.add if sign > 0 else self.succeeded.remove)(member)
        if self.undo is not None:
            self.undo.append((self._file_succeeded, (member, -sign)))

    def _set(self, kind: type[Object], key: str, new: Object | None) -> None:
        old = self._objects[kind].get(key)
        if old == new:
            return
        if new is None:
            del self._objects[kind][key]
        else:
            self._objects[kind][key] = new
        self.revision = self._changes = self._changes + 1
        self.object_changes += 1
        undo, self.undo = self.undo, None  # setting the old object again takes back what follows from it, too
        self._follow(kind, key, old, new)
        for tracker in self._trackers_of[kind]:
            tracker.object_changed(old, new)
        self.undo = undo
        if undo is not None:
            undo.append((self._set, (kind, key, old)))

    def _follow(self, kind: type[Object], key: str, old: Any, new: Any) -> None:
        if kind in shares.KINDS:
            self.shares.object_changed(old, new)
        if kind is Node:
            if new:
                self.nodes.put(new)
            else:
                self.nodes.remove(key)
        elif kind is Reservation:
            if old:
                self.move(self.residents[reserved_key(key)], -1)
            if new:
                self.move(Resident(reserved_key(key), new.pod, new.node, True, new.allocations), 1)
        elif kind is Namespace:
            self.pod_counts.namespace_changed()
        elif kind is DeviceClass:
            self.extended_resources.set_classes(self._objects[DeviceClass].values())
        elif kind is ResourceClaim:
            self.claims.claim_changed(key)


def _file(groups: dict[Any, dict[str, Resident]], group: object, resident: Resident, sign: int) -> None:
    if sign > 0:
        groups.setdefault(group, {})[resident.key] = resident
    else:
        discard(groups, group, resident.key)
