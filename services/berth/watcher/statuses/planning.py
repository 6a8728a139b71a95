"""Which statuses are berth's to write, and which of those are out of date. No I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from berth.engine.state.queue_status import QueueStatus, statuses_of
from berth.engine.state.shares import Shares
from berth.model.kinds import ApiResource
from berth.model.objects import Object
from berth.model.pod import GangKey, Pod
from berth.model.workloads import PodGroup
from berth.watcher.statuses import pod_groups
from berth.watcher.statuses.changes import StatusChange, change_to
from berth.watcher.statuses.observed import FIELD_MANAGER, Fields, Observed
from berth.watcher.statuses.queues import queue_status, why_never_admitted


class Inputs(NamedTuple):
    """Nothing in it changes while the plan is made."""

    observed: Mapping[ApiResource, Sequence[Observed]]
    pods: Sequence[Pod]
    objects: Sequence[Object]  # those of `shares.KINDS`
    scheduler_names: Collection[str]
    new_uids: Collection[str]  # of the objects that another scheduler or controller may not have got to yet
    schedulers_of_owners: Mapping[str, frozenset[str]]  # by the PodGroup's UID
    now: float


class Plan(NamedTuple):
    changes: dict[str, tuple[ApiResource, StatusChange]]  # by UID
    owners_to_look_up: list[Observed]


class _Whose(Enum):
    OURS = auto()
    NOT_OURS = auto()  # or not yet
    ASK_ITS_OWNER = auto()


def plan(inputs: Inputs) -> Plan:
    planner, changes = _Planner(inputs), {}
    for source, objects in inputs.observed.items():
        for observed in objects:
            wanted = planner.for_queue(observed) if source.kind == "Queue" else planner.for_pod_group(source, observed)
            if change := change_to(observed, wanted):
                changes[observed.metadata.uid] = source, change
    return Plan(changes, planner.owners_to_look_up)


class _Planner:
    """Gives the status that an object should have, which is empty where it is not berth's to say."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self.owners_to_look_up: list[Observed] = []
        self._groups = {obj.key: obj for obj in inputs.objects if isinstance(obj, PodGroup)}
        self._shares = Shares(lambda: (pod for pod in inputs.pods if pod.node_name and not pod.finished))
        for obj in inputs.objects:
            self._shares.object_changed(None, obj)

    @cached_property
    def _pods_of_gangs(self) -> defaultdict[GangKey | None, list[Pod]]:
        pods_of_gangs = defaultdict(list)
        for pod in self._inputs.pods:
            if pod.gang:
                pods_of_gangs[pod.gang_key].append(pod)
        return pods_of_gangs

    @cached_property
    def _queue_numbers(self) -> dict[str, QueueStatus]:
        ours = self._inputs.scheduler_names
        pending = (pod for pod in self._inputs.pods if pod.pending and not pod.terminating)
        statuses = statuses_of(self._shares, (pod for pod in pending if pod.scheduler_name in ours))
        return {status.name: status for status in statuses if status.source == "berth"}

    def for_queue(self, queue: Observed) -> Fields:
        return queue_status(queue, self._queue_numbers.get(queue.key), self._inputs.now)

    def for_pod_group(self, source: ApiResource, observed: Observed) -> Fields:
        if (group := self._groups.get(observed.key)) is None:
            return {}  # it could not be read
        pods, now = self._pods_of_gangs[group.namespace, group.name], self._inputs.now
        whose = _whose(source, observed, pods, self._inputs)
        if whose is _Whose.ASK_ITS_OWNER:
            self.owners_to_look_up.append(observed)
        if whose is not _Whose.OURS:
            return {}
        members = pod_groups.Members(pods, group)
        if source.group == pod_groups.SCHEDULER_PLUGINS:
            return pod_groups.scheduler_plugins_status(observed, members)
        if source.group != pod_groups.VOLCANO:
            return pod_groups.kubernetes_status(observed, members, now)
        objection = why_never_admitted(group, observed.spec.get("minResources"), self._shares, next(iter(pods), None))
        return pod_groups.volcano_status(observed, members, objection, now)


def _whose(source: ApiResource, group: Observed, pods: Sequence[Pod], inputs: Inputs) -> _Whose:
    """A PodGroup names no scheduler. Its pods do, and so do its owner's templates."""
    uid, writers = group.metadata.uid, group.status_writers
    # Volcano's scheduler and scheduler-plugins' controller write to every PodGroup of theirs as soon as they see it.
    unclaimed = writers <= {FIELD_MANAGER} and (FIELD_MANAGER in writers or uid not in inputs.new_uids)
    if source.group == pod_groups.SCHEDULER_PLUGINS and not unclaimed:
        return _Whose.NOT_OURS
    schedulers = {pod.scheduler_name for pod in pods}
    if not schedulers:
        if source.group != pod_groups.VOLCANO:  # only there do pods wait for the status
            return _Whose.OURS if FIELD_MANAGER in writers else _Whose.NOT_OURS
        if group.owner and uid not in inputs.schedulers_of_owners:
            return _Whose.ASK_ITS_OWNER
        schedulers = set(inputs.schedulers_of_owners.get(uid, ()))
    ours = schedulers.issubset(inputs.scheduler_names) if schedulers else unclaimed
    return _Whose.OURS if ours else _Whose.NOT_OURS
