"""Workloads that an adapter describes."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from berth.controllers.adapters.description import (
    Adapter,
    Description,
    PodSet,
    Replica,
    RollingUpdate,
    StagedUpdate,
    Update,
)
from berth.controllers.adapters.templates import with_anti_affinity, with_labels
from berth.controllers.admission import Admission
from berth.controllers.controller import Api, Controller
from berth.controllers.replica_controllers import NewPods, RollingController, Slot, StagedController, StartingController
from berth.controllers.template import Template
from berth.controllers.workload import Names, Workload
from berth.model.pod import Owner, Pod
from berth.model.selectors import HOSTNAME, Selector
from berth.model.wire.pod import IN_NO_GANG, membership, task_of
from berth.model.wire.pod_schema import PodTemplate
from berth.model.wire.pod_volumes import ClaimSpec
from berth.model.wire.rules import PodAffinityTerm
from berth.model.wire.selectors import LabelSelector


class _Unclaimed:
    """A workload's pods, until a pod set claims them by its labels. Those that have a node go first."""

    def __init__(self, pods: Sequence[Pod]) -> None:
        self.left = {pod.uid: pod for pod in sorted(pods, key=lambda pod: pod.pending)}
        self._indexes: dict[tuple[str, ...], dict[Hashable, Iterator[Pod]]] = {}  # by label keys, then by their values

    def claim(self, pod_set: PodSet) -> list[Pod]:
        keys = tuple(pod_set.labels)
        if keys not in self._indexes:
            by_values: dict[Hashable, list[Pod]] = {}
            for pod in self.left.values():
                by_values.setdefault(tuple(map(pod.labels.get, keys)), []).append(pod)
            self._indexes[keys] = {values: iter(pods) for values, pods in by_values.items()}
        matching = self._indexes[keys].get(tuple(pod_set.labels.values()), ())
        unclaimed = (pod for pod in matching if pod.uid in self.left)
        return [self.left.pop(pod.uid) for pod in itertools.islice(unclaimed, pod_set.count)]


class DescribedWorkload(Workload):
    def __init__(self, adapter: Adapter, written: Any, admission: Admission, names: Names) -> None:
        super().__init__(written, admission, names)
        self._adapter = adapter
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

    def templates_of_replicas(self, numbers: range) -> Iterator[Template]:
        """A LeaderWorkerSet's groups each have a leader, and labels and claims of their own."""
        written = self._adapter.resized(self.written, numbers.stop)
        resized = DescribedWorkload(self._adapter, written, self.admission, self.names)
        resized.pods, resized.rolls = self.pods, self.rolls
        pod_sets = [pod_set for pod_set in resized._pod_sets for _ in range(pod_set.count)]
        return map(resized._template, pod_sets[len(pod_sets) * numbers.start // numbers.stop :])

    def may_own(self, pod: Pod) -> bool:
        """Its pods may belong to Jobs or StatefulSets of its own, so only their labels tell."""
        return True

    def immutable_change(self) -> str:
        was_mutable = isinstance(self.before, DescribedWorkload) and self.before.description.update is Update.RECREATE
        is_refused = self.rolls and self.description.update is Update.IMMUTABLE and not was_mutable
        return "a pod template" if is_refused else ""

    def new_pods(self, pods: Sequence[Pod]) -> NewPods:
        return [new for slot in self._slots(pods)[0] for new in slot.new]

    def controller(self, api: Api, pods: Sequence[Pod]) -> Controller:
        slots, surplus = self._slots(pods)
        update = self.description.update
        controller: Controller
        if not any(slot.old for slot in slots):
            controller = StartingController(api, pods, slots)
        elif isinstance(update, StagedUpdate):
            controller = StagedController(api, pods, slots, update)
        else:
            rolling = update if isinstance(update, RollingUpdate) else RollingUpdate(0, len(slots))
            surge = [self._whole(replica) for replica in self.description.surge_replicas]
            controller = RollingController(api, pods, slots, rolling, surge)
        for pod in surplus:
            controller.delete(pod)
        return controller

    def _slots(self, pods: Sequence[Pod]) -> tuple[list[Slot], list[Pod]]:
        """One for each replica, and the pods that are left over."""
        update, unclaimed = self.description.update, _Unclaimed(pods)
        partition = update.partition if isinstance(update, RollingUpdate) else 0
        free_names: dict[str, Iterator[str]] = {}
        is_only_set = sum(len(replica.pod_sets) for replica in self.description.replicas) == 1
        slots = []
        for index, replica in enumerate(self.description.replicas):
            replaces = self.rolls and update is not Update.ON_DELETE and index >= partition
            present: list[Pod] = []
            new: NewPods = []
            for pod_set in replica.pod_sets:
                own = unclaimed.claim(replace(pod_set, labels={}) if is_only_set else pod_set)
                present += own
                staying = set() if replaces else {pod.name for pod in own}
                if pod_set.fixed_names:
                    names: Iterator[str] = (name for name in pod_set.pod_names() if name not in staying)
                elif pod_set.name in free_names:
                    names = free_names[pod_set.name]
                else:
                    names = free_names[pod_set.name] = self.names.free(self, pod_set.name, pods, pod_set.first_index)
                new += (self._pod(pod_set, name) for name in itertools.islice(names, pod_set.count - len(staying)))
            new = self._as_gang(replica, new, [] if replaces else present)
            slots.append(Slot(replica, [] if replaces else present, present if replaces else [], new))
        return slots, list(unclaimed.left.values())

    def _whole(self, replica: Replica) -> NewPods:
        new = [self._pod(pod_set, name) for pod_set in replica.pod_sets for name in pod_set.pod_names()]
        return self._as_gang(replica, new, [])

    @cached_property
    def _revision_labels(self) -> dict[str, str]:
        """Rules can only ask whether two pods have the same revision, so any value that no old pod has will do."""
        if not (label := self.description.revision_label):
            return {}
        if self.rolls or not (live := self.live):
            return {label: "next" if self.rolls else "first"}
        newest = max(live, key=lambda pod: pod.created)
        return {label: newest.labels[label]} if label in newest.labels else {}

    @cached_property
    def _claims(self) -> dict[str, ClaimSpec]:
        return {claim.metadata.name: claim.spec for claim in self.description.claims}

    def _template(self, pod_set: PodSet) -> Template:
        key = id(pod_set.template), frozenset(pod_set.labels.items())
        if key not in self._templates:
            self._templates[key] = Template(
                self._as_made(pod_set.template),
                self.name,
                self.namespace,
                Owner(self.kind, self.name, self.written.metadata.uid),
                self.admission,
                pod_set.labels,
                revision=" revision" if self.rolls else "",
                shared_claims=self._claims,
            )
        return self._templates[key]

    def _as_made(self, template: PodTemplate) -> PodTemplate:
        described = self.description
        if self._revision_labels:
            template = with_labels(template, self._revision_labels)
        if self.rolls and described.avoids_old_pods:
            own_pods = LabelSelector(match_labels=dict(described.selector))
            old_pods = PodAffinityTerm(HOSTNAME, own_pods, mismatch_label_keys=(described.revision_label,))
            template = with_anti_affinity(template, old_pods)
        return template

    def _pod(self, pod_set: PodSet, name: str) -> tuple[Pod, Template]:
        template = self._template(pod_set)
        return template.pod(name, pod_set.own_labels(name)), template

    def _as_gang(self, replica: Replica, new: NewPods, present: Sequence[Pod]) -> NewPods:
        """A template that names a gang of its own keeps it."""
        needed = min(replica.min_members - len(present), len(new))
        if needed <= 0 or any(pod.gang for pod, _ in new):
            return new
        name = f"{replica.name}-new" if present or self.rolls else replica.name
        lacking = Counter(replica.min_per_task) - Counter(task_of(pod.labels, pod.annotations) for pod in present)

        def as_member(pod: Pod) -> Pod:
            gang = membership(name, needed, pod.labels, pod.annotations)
            gang = replace(gang, topology_key=replica.topology_key or gang.topology_key, min_of_role=lacking[gang.role])
            return replace(pod, gang=gang, unsupported=tuple(why for why in pod.unsupported if IN_NO_GANG not in why))

        return [(as_member(pod), template) for pod, template in new]
