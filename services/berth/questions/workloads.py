"""The workloads among a question's objects, and the pods that belong to each.

A running berth keeps no Deployment and no Job, and a file may hold only pods. So a pod's owners are followed through
the objects as far as those are there, and beyond that through the names that the controllers give.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import product
from typing import NamedTuple

import msgspec
from msgspec import field

from berth.model.pod import Pod
from berth.model.selectors import NOTHING, Selector
from berth.model.wire.base import Condition, Metadata, Wire
from berth.model.wire.selectors import LabelSelector, selector
from berth.questions.world import World

BUILT_IN_KINDS = "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Job", "CronJob"
# The label whose value ends the name of a ReplicaSet, and the kind that makes such ReplicaSets.
_REVISION_LABELS = {"pod-template-hash": "deployment", "rollouts-pod-template-hash": "rollout"}
_JOB_OF_A_CRON_JOB = re.compile(r"(.+)-[2-9][0-9]{7}")  # it ends in its scheduled time, in minutes since 1970
_KEPT_IN_A_PODS_NAME = 47  # letters of a Deployment's name


class WorkloadName(NamedTuple):
    kind: str  # in lower case
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind}/{self.namespace}/{self.name}"


class _Spec(Wire):
    replicas: int | None = None
    suspend: bool | None = None
    paused: bool | None = None


class _Status(Wire):
    conditions: tuple[Condition, ...] | None = None


class WorkloadJson(Wire):
    """What a workload of any kind may say of itself."""

    metadata: Metadata = field(default_factory=Metadata)
    spec: _Spec = field(default_factory=_Spec)
    status: _Status | None = None

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return (self.status and self.status.conditions) or ()


class _SelectingSpec(Wire):
    selector: LabelSelector | None = None


class _Selecting(Wire):
    spec: _SelectingSpec


class Workloads:
    def __init__(self, world: World) -> None:
        self._world = world
        self._found = {kind.lower(): of_kind for kind, of_kind in world.reader.found.items()}
        self._owners: dict[WorkloadName, tuple[WorkloadName, ...]] = {}

    @cached_property
    def _given(self) -> set[WorkloadName]:
        """Every workload that is among the input's objects, or that owns one of its pods."""
        given = self._world.input
        names = {WorkloadName(*key.split("/", 2)) for key in given.samples}
        for kind in map(str.lower, BUILT_IN_KINDS):
            names |= {WorkloadName(kind, *key.split("/", 1)) for key in self._found.get(kind, ())}
        return names | self._owners_among([*given.pods, *given.made, *given.rolled_out])

    def _owners_among(self, pods: Iterable[Pod]) -> set[WorkloadName]:
        one_of_each = {(pod.namespace, pod.owner): pod for pod in pods if pod.owner}
        return {owner for pod in one_of_each.values() for owner in self.owners_of(pod)}

    def kinds(self) -> set[str]:
        one_of_each = {pod.owner.kind: pod for pod in self._world.pods.samples() if pod.owner}
        names = self._given | self._owners_among(one_of_each.values())
        return {*map(str.lower, BUILT_IN_KINDS), *(workload.kind for workload in names)}

    def in_namespace(self, namespace: str) -> set[WorkloadName]:
        given = {workload for workload in self._given if workload.namespace == namespace}
        return given | self._owners_among(self._world.pods.in_namespace(namespace))

    def named(self, name: str) -> list[WorkloadName]:
        """Of any kind, in any namespace, in order. Beyond the input, a pod is taken to be named after its workload."""
        world = self._world
        names = self._given | self._owners_among(world.pods.starting_with(name[:_KEPT_IN_A_PODS_NAME]))
        for kind, namespace in product(BUILT_IN_KINDS, world.pods.by_namespace):
            if world.has(kind, f"{namespace}/{name}"):
                names.add(WorkloadName(kind.lower(), namespace, name))
        return sorted(workload for workload in names if workload.name == name)

    def written(self, workload: WorkloadName) -> WorkloadJson | None:
        """None if it is not among the objects, or only as berth stores it."""
        raw = self._raw(workload)
        try:
            return msgspec.json.decode(raw, type=WorkloadJson) if raw else None
        except msgspec.DecodeError:
            return None

    def _raw(self, workload: WorkloadName) -> bytes:
        found = self._found.get(workload.kind, {}).get(f"{workload.namespace}/{workload.name}")
        return bytes(found.raw) if found else b""

    def owners_of(self, pod: Pod) -> tuple[WorkloadName, ...]:
        """Its controller, that one's controller, and so on."""
        if pod.owner is None:
            return ()
        controller = WorkloadName(pod.owner.kind.lower(), pod.namespace, pod.owner.name)
        if controller not in self._owners:
            owners = [controller]
            while (above := self._owner_of(owners[-1], pod)) and above not in owners:
                owners.append(above)
            self._owners[controller] = tuple(owners)
        return self._owners[controller]

    def _owner_of(self, workload: WorkloadName, pod: Pod) -> WorkloadName | None:
        written = self.written(workload)
        if written and (owner := written.metadata.controller):
            return WorkloadName(owner.kind.lower(), workload.namespace, owner.name)
        if workload.kind == "replicaset":
            for label, kind in _REVISION_LABELS.items():
                if label in pod.labels and workload.name.endswith(suffix := f"-{pod.labels[label]}"):
                    return WorkloadName(kind, workload.namespace, workload.name.removesuffix(suffix))
        if workload.kind == "job" and not written and (scheduled := _JOB_OF_A_CRON_JOB.fullmatch(workload.name)):
            return WorkloadName("cronjob", workload.namespace, scheduled[1])
        return None

    def pods_of(self, workload: WorkloadName) -> list[Pod]:
        """Those that it owns, and those that it selects and that lead to no other workload."""
        selects, pods = self._selector(workload), []
        for pod in self._world.pods_in(workload.namespace):
            owners = self.owners_of(pod)
            adoptable = not owners or (workload.kind == "deployment" and owners[-1].kind == "replicaset")
            if workload in owners or (adoptable and selects.matches(pod.labels)):
                pods.append(pod)
        return pods

    def _selector(self, workload: WorkloadName) -> Selector:
        if workload.kind == "job":
            return Selector.of({"job-name": workload.name})
        if workload.kind not in ("deployment", "replicaset", "statefulset", "daemonset") or not self.written(workload):
            return NOTHING
        return selector(msgspec.json.decode(self._raw(workload), type=_Selecting).spec.selector)

    def owned_by(self, workload: WorkloadName, kind: str) -> Iterator[WorkloadJson]:
        for key in self._found.get(kind, ()):
            namespace, _, name = key.partition("/")
            if namespace == workload.namespace and (written := self.written(WorkloadName(kind, namespace, name))):
                owner = written.metadata.controller
                if owner and (owner.kind.lower(), owner.name) == (workload.kind, workload.name):
                    yield written
