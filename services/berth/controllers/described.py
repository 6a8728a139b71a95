"""Workloads that an adapter describes, and the one controller for them all."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from berth.controllers.adapters.description import Adapter, Description, PodSet, Replica, RollingUpdate, Update
from berth.controllers.admission import Admission
from berth.controllers.controller import Api, Controller
from berth.controllers.template import Template
from berth.controllers.workload import Names, Workload
from berth.model.pod import Gang, Owner, Pod
from berth.model.selectors import Selector


@dataclass
class _Slot:
    """One replica: the pods that it has, and those that it is to get."""

    old: list[Pod]  # which an update replaces
    new: list[tuple[Pod, Template]]


class DescribedWorkload(Workload):
    def __init__(self, adapter: Adapter, written: Any, admission: Admission, names: Names) -> None:
        super().__init__(written, admission, names)
        self._described = described = adapter.describe(written)
        self.selector = Selector.of(described.selector)
        self.not_understood += described.not_understood
        self.warnings += described.warnings

    @cached_property
    def _templates(self) -> dict[Hashable, Template]:
        return {}

    @cached_property
    def description(self) -> Description:
        return self._described

    @property
    def _pod_sets(self) -> Iterator[PodSet]:
        return (pod_set for replica in self.description.replicas for pod_set in replica.pod_sets)

    @property
    def wanted(self) -> int:
        return sum(pod_set.count for pod_set in self._pod_sets)

    @property
    def templates(self) -> Sequence[Template]:
        return list(dict.fromkeys(map(self._template, self._pod_sets)))

    @property
    def settings(self) -> Hashable:
        sizes = tuple((pod_set.name, pod_set.count) for pod_set in self._pod_sets)
        gangs = tuple((replica.min_members, replica.topology_key) for replica in self.description.replicas)
        return sizes, gangs, repr(self.description.update)

    def may_own(self, pod: Pod) -> bool:
        """Its pods may belong to Jobs or StatefulSets of its own, so only their labels tell."""
        return True

    def immutable_change(self) -> str:
        return "a pod template" if self.rolls and self.description.update is Update.IMMUTABLE else ""

    def new_pods(self, pods: Sequence[Pod]) -> list[tuple[Pod, Template]]:
        return [new for slot in self.slots(pods)[0] for new in slot.new]

    def controller(self, api: Api, pods: Sequence[Pod]) -> Controller:
        return DescribedController(self, api, pods)

    def slots(self, pods: Sequence[Pod]) -> tuple[list[_Slot], list[Pod]]:
        """One for each replica, and the pods that are left over."""
        replaces = self.rolls and self.description.update is not Update.ON_DELETE
        left = {pod.uid: pod for pod in sorted(pods, key=lambda pod: pod.pending)}
        matching: dict[Hashable, Iterator[Pod]] = {}  # by a pod set's labels
        names: dict[str, Iterator[str]] = {}
        slots = []
        for replica in self.description.replicas:
            present: list[Pod] = []
            new: list[tuple[Pod, Template]] = []
            for pod_set in replica.pod_sets:
                labels = frozenset(pod_set.labels.items())
                if labels not in matching:
                    matching[labels] = iter([pod for pod in left.values() if labels <= pod.labels.items()])
                unclaimed = (pod for pod in matching[labels] if pod.uid in left)
                own = [left.pop(pod.uid) for pod in itertools.islice(unclaimed, pod_set.count)]
                present += own
                if pod_set.name not in names:
                    names[pod_set.name] = self.names.free(self, pod_set.name, pods, pod_set.first_index)
                missing = pod_set.count if replaces else pod_set.count - len(own)
                new += (self._pod(pod_set, name) for name in itertools.islice(names[pod_set.name], missing))
            slots.append(
                _Slot(present if replaces else [], self._as_gang(replica, new, 0 if replaces else len(present)))
            )
        return slots, list(left.values())

    def _template(self, pod_set: PodSet) -> Template:
        key = id(pod_set.template), frozenset(pod_set.labels.items())
        if key not in self._templates:
            owner = Owner(self.kind, self.name, self.written.metadata.uid)
            revision = " revision" if self.rolls else ""
            self._templates[key] = Template(
                pod_set.template, self.name, self.namespace, owner, self.admission, pod_set.labels, revision=revision
            )
        return self._templates[key]

    def _pod(self, pod_set: PodSet, name: str) -> tuple[Pod, Template]:
        template = self._template(pod_set)
        labels = {pod_set.index_label: name.rpartition("-")[2]} if pod_set.index_label else None
        return template.pod(name, labels), template

    def _as_gang(self, replica: Replica, new: list[tuple[Pod, Template]], present: int) -> list[tuple[Pod, Template]]:
        """A template that names a gang of its own keeps it."""
        needed = min(replica.min_members - present, len(new))
        if needed <= 0 or any(pod.gang for pod, _ in new):
            return new
        gang = Gang(f"{replica.name}-new" if present or self.rolls else replica.name, needed, replica.topology_key)
        return [(replace(pod, gang=gang), template) for pod, template in new]


class DescribedController(Controller):
    def __init__(self, workload: DescribedWorkload, api: Api, pods: Sequence[Pod]) -> None:
        super().__init__(api, pods)
        self._workload = workload
        slots, surplus = workload.slots(pods)
        for pod in surplus:
            self.delete(pod)
        update = workload.description.update
        self._wanted = len(slots)
        self._pace = update if isinstance(update, RollingUpdate) else RollingUpdate(0, len(slots))
        self._unmade = [slot.new for slot in slots if slot.new and slot.old]  # the last goes first
        self._old = [slot.old for slot in slots if slot.old]
        self._starting: list[list[Pod]] = []  # new replicas that are not available yet
        for slot in slots:
            if not slot.old:
                self._make(slot.new)

    def _make(self, new: list[tuple[Pod, Template]]) -> None:
        self._starting.append([pod for pod, _ in new])
        for pod, template in new:
            self.create(pod, template)

    def _is_available(self, replica: list[Pod]) -> bool:
        return not any(pod.uid in self.unavailable for pod in replica)

    def sync(self) -> None:
        while self._old or self._unmade:
            self._starting = [replica for replica in self._starting if not self._is_available(replica)]
            replicas = self._wanted - len(self._unmade) + len(self._old)
            if self._old and replicas - len(self._starting) > self._wanted - self._pace.max_unavailable:
                for pod in self._old.pop():
                    self.delete(pod)
            elif self._unmade and replicas < self._wanted + self._pace.max_surge:
                self._make(self._unmade.pop())
            else:
                return

    def unmade(self) -> list[Pod]:
        return [pod for replica in reversed(self._unmade) for pod, _ in replica]

    def progress(self) -> str:
        if not (self._old or (self._workload.rolls and self.unavailable)):
            return ""
        old = {pod.uid for replica in self._old for pod in replica}
        return f"{len(self.pods.keys() - old - self.unavailable.keys())} new pods and {len(old)} old ones"
