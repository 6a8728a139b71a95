"""Everything that the engine knows of a cluster. Any change can be made on trial and taken back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Self, TypeVar

from berth.engine.arrays import Mask
from berth.engine.state.finished import Finished
from berth.engine.state.nodes import Nodes
from berth.engine.state.pod_counts import PodCounts, PodQuery
from berth.engine.state.resident import Resident, reserved_key
from berth.engine.state.shares import Shares
from berth.engine.state.topology import Counts, Topology
from berth.engine.state.usage import Usage
from berth.model.node import Node
from berth.model.objects import Namespace, Object
from berth.model.pod import Pod
from berth.model.queues import FairQueue
from berth.model.reservation import Hold, Reservation
from berth.model.selectors import Labels

K = TypeVar("K", bound=Object)
T = TypeVar("T")
_Step = tuple[Callable[..., object], tuple[Any, ...]]


class Cluster:
    def __init__(self) -> None:
        self.nodes = Nodes()
        self.usage = Usage(self.nodes)
        self.pod_counts = PodCounts(self.nodes, self.namespace_labels)
        self.finished = Finished()
        self.shares = Shares()
        self.residents: Mapping[str, Resident] = self.pod_counts.residents.all
        self.priorities: defaultdict[int, int] = defaultdict(int)  # of the pods, without the reservations
        self.holds: dict[tuple[str, str], dict[str, Resident]] = {}  # by plugin and key: who has the hold
        self.gangs: dict[tuple[str, str], dict[str, Resident]] = {}  # by namespace and name: the members with a node
        self.unfenced: dict[str, list[Resident]] = {}  # by UID: see `berth.engine.placement.unfenced`
        self.reserved = 0  # how many residents are only reserved room
        self.revision = 0  # grows with every change
        self._objects: defaultdict[type, dict[str, Any]] = defaultdict(dict)
        self._derived: defaultdict[type, dict[Hashable, Any]] = defaultdict(dict)
        self._undo: list[_Step] | None = None
        self.reservations = self.objects(Reservation)

    def objects(self, kind: type[K]) -> Mapping[str, K]:
        """The objects of any kind but Pod, by key. The mapping stays current."""
        return self._objects[kind]

    def derived(self, make: Callable[[Cluster], T], *kinds: type[Object]) -> T:
        """`make(cluster)`, worked out once until an object of one of the kinds changes."""
        for changeable in kinds:
            if make not in self._derived[changeable]:
                made = make(self)
                for kind in kinds:
                    self._derived[kind][make] = made
        known: T = self._derived[kinds[0]][make]
        return known

    def namespace_labels(self, name: str) -> Labels:
        known: Namespace | None = self._objects[Namespace].get(name)
        return known.labels if known else {"kubernetes.io/metadata.name": name}

    def residents_on(self, node: str) -> list[Resident]:
        load = self.usage.loads.filed().get(node)
        return list(load.values()) if load else []

    def pods_on(self, node: str) -> list[Pod]:
        return [resident.pod for resident in self.residents_on(node) if not resident.reserved]

    def count(self, query: PodQuery, topology: Topology, finished_since: float | None = None) -> Counts:
        counts = self.pod_counts.selector_count(query).over(topology, self.nodes)
        if finished_since is not None:
            counts = counts.copy()
            for each in self.finished_matching(query, finished_since):
                counts.add(self.nodes.rows[each.node], 1)
        return counts

    def finished_matching(self, query: PodQuery, since: float) -> list[Resident]:
        anyhow = PodQuery(query.selectors)  # a deleted pod was terminating when it was last seen
        candidates = self.finished.since(since, query.selectors[0].labels)
        return [each for each in candidates if each.node in self.nodes.rows and self.pod_counts.answers(anyhow, each)]

    def marked(self, *mark: Hashable) -> Mapping[str, int]:
        """How many pods on each node bear one of the census's marks."""
        selector_count = self.pod_counts.marks.get(mark)
        return selector_count.by_node if selector_count else {}

    def unmarked(self, *mark: Hashable) -> Mask:
        selector_count = self.pod_counts.marks.get(mark)
        return selector_count.over(self.nodes.each, self.nodes).at_most(0) if selector_count else self.nodes.all

    def load(self, objects: Iterable[Object]) -> Self:
        for each in objects:
            self.apply(each)
        return self

    def apply(self, obj: Object, now: float = 0.0) -> None:
        """Add or replace an object. A pending pod is no part of the cluster unless it is assumed."""
        if not isinstance(obj, Pod):
            self._set(type(obj), obj.key, obj)
            return
        before = self.remove_pod(obj.uid)
        node = obj.node_name or (before.node if before else "")
        if node and obj.finished:
            self._finish(Resident(obj.uid, obj, node), obj.finished_at or now)
        elif node:
            self.assume(obj, node, before.holds if before and not obj.node_name else ())

    def delete(self, kind: type[Object], key: str) -> None:
        self._set(kind, key, None)

    def assume(self, pod: Pod, node: str, holds: tuple[Hold, ...] = ()) -> None:
        """Charge the pod to the node. Nothing is checked."""
        if pod.uid in self.residents:
            self.remove_pod(pod.uid)
        self.move(Resident(pod.uid, pod, node, False, holds), 1)

    def remove_pod(self, uid: str, deleted_at: float | None = None) -> Resident | None:
        """Free the pod's room. Given a time, it is remembered as a pod that ran."""
        resident = self.residents.get(uid)
        if resident:
            self.move(resident, -1)
            if deleted_at is not None:
                self._finish(resident, deleted_at)
        return resident

    def move(self, resident: Resident, sign: int) -> None:
        """Move a resident in (1) or out (-1)."""
        row = self.nodes.rows.get(resident.node)
        self.revision += 1
        self.usage.charge(resident, row, sign)
        self.pod_counts.count(resident, row, sign)
        if resident.reserved:
            self.reserved += sign
        else:
            self.priorities[resident.pod.priority] += sign
            if resident.pod.gang and not resident.pod.terminating:
                self._count_member((resident.pod.namespace, resident.pod.gang.name), resident, sign)
            if self.shares.queues:
                self.shares.charge(resident.pod, sign)
        for hold in resident.holds:
            holders = self.holds.setdefault((hold.plugin, hold.key), {})
            if sign > 0:
                holders[resident.key] = resident
            elif holders.pop(resident.key, None) and not holders:
                del self.holds[hold.plugin, hold.key]
        if self._undo is not None:
            self._undo.append((self.move, (resident, -sign)))

    def _count_member(self, gang: tuple[str, str], resident: Resident, sign: int) -> None:
        members = self.gangs.setdefault(gang, {})
        if sign > 0:
            members[resident.key] = resident
        else:
            del members[resident.key]
            if not members:
                del self.gangs[gang]

    def what_if(self) -> Trial:
        """Use in a `with`: every change made inside is taken back at the end, unless `keep` was called."""
        return Trial(self)

    def _finish(self, resident: Resident, when: float) -> None:
        if resident.key not in self.finished:
            self.revision += 1
            self.finished.add(resident, when)
            if self._undo is not None:
                self._undo.append((self.finished.remove, (resident.key,)))

    def _set(self, kind: type[Object], key: str, new: Object | None) -> None:
        old = self._objects[kind].get(key)
        if old == new:
            return
        if new is None:
            del self._objects[kind][key]
        else:
            self._objects[kind][key] = new
        self.revision += 1
        self._derived[kind].clear()
        undo, self._undo = self._undo, None  # setting the old object again takes back what follows from it, too
        self._follow(kind, key, old, new)
        self._undo = undo
        if undo is not None:
            undo.append((self._set, (kind, key, old)))

    def _follow(self, kind: type[Object], key: str, old: Any, new: Any) -> None:
        if kind is Node:
            self.shares.replace_node(old, new)
            if new:
                self.nodes.put(new)
            else:
                self.nodes.remove(key)
        elif kind is Reservation:
            if old:
                self.move(self.residents[reserved_key(key)], -1)
            if new:
                self.move(Resident(reserved_key(key), new.pod, new.node, reserved=True), 1)
        elif kind is Namespace:
            self.pod_counts.forget_queries()
        elif kind is FairQueue:
            pods = (each.pod for each in self.residents.values() if not each.reserved)
            self.shares.set_queues(self._objects[FairQueue].values(), pods)


class Trial:
    """Trials nest: what an inner one keeps, the outer one can still take back."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._kept = False

    def __enter__(self) -> Self:
        self._steps: list[_Step] = []
        self._outer, self._cluster._undo = self._cluster._undo, self._steps
        return self

    def keep(self) -> None:
        self._kept = True

    def replaced(self, kind: type[K]) -> dict[str, K | None]:
        """The objects of the kind that now differ from what they were before the trial, as they were then."""
        before: dict[str, Any] = {}
        for _, arguments in self._steps:
            if arguments[0] is kind:
                before.setdefault(arguments[1], arguments[2])
        return {key: old for key, old in before.items() if old != self._cluster.objects(kind).get(key)}

    def __exit__(self, *_: object) -> None:
        self._cluster._undo = None
        if not self._kept:
            for step, arguments in reversed(self._steps):
                step(*arguments)
        elif self._outer is not None:
            self._outer += self._steps
        self._cluster._undo = self._outer
