"""A workload as it is after the change: which pods it has, which it wants, and what is new about it."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from berth.controllers.admission import Admission
from berth.controllers.controller import Api, Controller
from berth.controllers.template import Template
from berth.model.digests import short_digest
from berth.model.errors import BadInput
from berth.model.objects import Object, group_of
from berth.model.pod import Owner, Pod
from berth.model.selectors import Selector
from berth.model.wire.pod_schema import PodTemplate
from berth.model.wire.selectors import selector
from berth.model.wire.workloads import namespace_of


class Timing(Enum):
    """When a workload's pods run. Those that run before or after the change end again."""

    BEFORE = auto()
    WITH_THE_CHANGE = auto()
    AFTER = auto()


class Bounds(NamedTuple):
    """An autoscaler's."""

    autoscaler: str
    least: int
    most: int
    is_new: bool  # the change brings the autoscaler

    def leaves_alone(self, replicas: int) -> bool:
        """Scaling to zero switches a HorizontalPodAutoscaler off, unless its own minimum is zero."""
        return replicas == 0 and self.least > 0 and self.autoscaler.startswith("HorizontalPodAutoscaler")


class Names:
    """Hands out pods' names. A workload gets the same ones each time that it asks, and never another's."""

    def __init__(self, pods: Collection[Pod]) -> None:
        self._pods = pods

    @cached_property
    def _holders(self) -> dict[str, str]:
        return dict.fromkeys((pod.key for pod in self._pods), "")

    def free(self, workload: Workload, prefix: str, in_use: Collection[Pod], first: int = 0) -> Iterator[str]:
        own, holder = {pod.name for pod in in_use}, workload.id
        for number in itertools.count(first):
            name = f"{prefix}-{number}"
            if name not in own and self._holders.setdefault(f"{workload.namespace}/{name}", holder) == holder:
                yield name


class Workload(ABC):
    selector: Selector
    timing = Timing.WITH_THE_CHANGE

    def __init__(self, written: Any, admission: Admission, names: Names) -> None:
        self.written, self.admission, self.names = written, admission, names
        self.kind: str = written.kind
        self.name: str = written.metadata.name
        self.namespace = namespace_of(written)
        self.id = f"{self.kind}/{self.namespace}/{self.name}"

        self.pods: list[Pod] = []  # its own among the input's
        self.before: Workload | None = None  # the version that it replaces
        self.rolls = False  # its template is not that of its pods
        self.changed = False  # the change makes it, or alters its template, its size or its way of updating
        self.active = False  # its controller has work to do. That of a live cluster has done what it can.
        self.bounds: Bounds | None = None
        self.not_understood: list[str] = []  # what could change a verdict
        self.warnings: list[str] = []

    @property
    @abstractmethod
    def wanted(self) -> int:
        """Pods."""

    @property
    @abstractmethod
    def templates(self) -> Sequence[Template]:
        """With none, it makes no pods."""

    @property
    @abstractmethod
    def settings(self) -> Hashable:
        """What its controller goes by, besides the templates."""

    @abstractmethod
    def new_pods(self, pods: Sequence[Pod]) -> list[tuple[Pod, Template]]:
        """All that it would make, given these live pods, if nothing stopped it."""

    @abstractmethod
    def controller(self, api: Api, pods: Sequence[Pod]) -> Controller:
        """For these live pods."""

    def templates_of_replicas(self, numbers: range) -> Iterator[Template]:
        """One for each pod that these replicas would have, also beyond its size. Only for a kind that is scalable."""
        return itertools.repeat(self.templates[-1], len(numbers))

    def may_own(self, pod: Pod) -> bool:
        """Of a pod that its selector matches."""
        return pod.owner is None or (pod.owner.kind, pod.owner.name) == (self.kind, self.name)

    def immutable_change(self) -> str:
        """The field for which the API server would refuse to update the earlier version, if there is one."""
        return ""

    def invalid_strategy(self) -> str:
        """What the API server has against its way of updating, once that is merged with the stored defaults."""
        return ""

    @property
    def refusal(self) -> str:
        """Why the API server would not take it, if it would not."""
        field = self.immutable_change()
        return f"{field} cannot be changed" if field else self.invalid_strategy()

    @property
    def new_objects(self) -> list[str]:
        """Those that the change makes besides pods and claims, each as RESOURCE.GROUP."""
        group = group_of(self.written.api_version)
        return [] if self.before or self.pods else [f"{self.kind.lower()}s.{group}"]

    def waits_for_deleted_pods(self) -> bool:
        """Whether it makes a pod only once the one before has gone for good."""
        return False

    def spread_by(self) -> Object | None:
        """The object by whose selector its new pods are spread by default."""
        return None

    def template_of(self, pod: Pod) -> Template | None:
        """Which of its templates a pod of its own is likely to be from."""
        fitting = (template for template in self.templates if template.labels.items() <= pod.labels.items())
        return next(fitting, self.templates[0] if self.templates else None)

    @property
    def doubts(self) -> list[str]:
        """All that could change a verdict on it."""
        doubts = list(self.not_understood)
        for template in self.templates:
            doubts += [f"{name} is not in the input" for name in self.admission.missing_classes(template.written.spec)]
            doubts += [f"the field {path} is unknown to berth" for path in template.sample.unknown_fields]
            if template.sample.node_name:
                doubts.append("its pods name their node, and berth does not check whether the kubelet would admit them")
        return list(dict.fromkeys(doubts))

    @property
    def notes(self) -> list[str]:
        """What the reader should know, and leaves a verdict as it is."""
        notes = list(self.warnings)
        if any(template.injected for template in self.templates):
            notes.append("its pods have containers that its template lacks, and new pods are taken to get those too")
        if self.refusal:
            notes.append(f"the API server would refuse the change, since {self.refusal}")
        return notes

    @property
    def live(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.active]


class AppsWorkload(Workload):
    """A Deployment, StatefulSet or DaemonSet: one template, whose revision a label on each pod names."""

    revision_label = "controller-revision-hash"
    restored_revision = ""  # that of its older pods, if the change brings their template back

    def __init__(self, written: Any, admission: Admission, names: Names) -> None:
        super().__init__(written, admission, names)
        self.spec = written.spec
        self.written_template = required_template(written.spec.template)
        if written.spec.selector is None:
            raise BadInput("a selector is required", "spec")
        self.selector = selector(written.spec.selector)
        if not self.selector.matches(self.written_template.metadata.labels):
            raise BadInput("it does not match the template's labels", "spec.selector")

    @property
    def wanted(self) -> int:
        return 1 if self.spec.replicas is None else int(self.spec.replicas)

    @property
    def templates(self) -> Sequence[Template]:
        return [self.template]

    @cached_property
    def template(self) -> Template:
        template = self._template()
        if injected := self._injected():
            template.injected = injected
        return template

    def _template(self) -> Template:
        labels = {self.revision_label: self.revision} if self.revision else {}
        claims, revision = self.spec.volume_claim_templates, " revision" if self.rolls else ""
        return Template(
            self.written_template, self.name, self.namespace, self.owner(), self.admission, labels, claims, revision
        )

    def owner(self) -> Owner:
        return Owner(self.kind, self.name, self.written.metadata.uid)

    @cached_property
    def revision(self) -> str:
        """Of the pods that need no update. It is empty if they have no such label."""
        if isinstance(self.before, AppsWorkload) and not self.rolls:
            return self.before.revision
        if self.restored_revision:
            return self.restored_revision
        if not self.rolls and (revision := self._revision_of_its_pods()) is not None:
            return revision
        return short_digest(msgspec.json.encode([self.written_template, self.rolls]), 5).hex()

    def _revision_of_its_pods(self) -> str | None:
        """None if no pod has the template yet, as when the rollout is paused or a quota refuses its first pod."""
        status, live = self.written.status, self.live
        if live and status.update_revision:
            return str(status.update_revision)
        updated = status.updated_replicas or status.updated_number_scheduled
        if not live or (status.observed_generation and not updated):
            return None
        images = {container.image for container in self.written_template.spec.containers}
        counts = Counter(map(self.revision_of, live))

        def likelihood(pod: Pod) -> tuple[bool, bool, float]:
            """Amid a rollout the newest pod may be an old one's replacement."""
            return images <= set(pod.shape.images), counts[self.revision_of(pod)] == updated, pod.created

        return self.revision_of(max(reversed(live), key=likelihood))

    @property
    def notes(self) -> list[str]:
        """Only a Deployment's ReplicaSets tell the templates of older pods."""
        notes = super().notes
        if self.rolls and not self.restored_revision and len(set(map(self.revision_of, self.live))) > 1:
            notes.append("it is amid a rollout, and all its pods are taken to be replaced, even by a rollback")
        return notes

    def revision_of(self, pod: Pod) -> str:
        return pod.labels.get(self.revision_label, "")

    def is_outdated(self, pod: Pod) -> bool:
        """A rollout that was under way already is left as it is, unless the change touches the workload."""
        return self.changed and self.has_another_revision(pod)

    def has_another_revision(self, pod: Pod) -> bool:
        return pod.labels.get(self.revision_label, "" if self.rolls else self.revision) != self.revision

    def immutable_change(self) -> str:
        changed = self.before and differ(self.before.written.spec.selector, self.spec.selector)
        return "spec.selector" if changed else ""

    def _injected(self) -> dict[str, int]:
        """What its pods request beyond their template, if they have more containers: a service mesh's, say."""
        running = self.before if isinstance(self.before, AppsWorkload) else self
        pod, spec = next(reversed(self.live), None), running.written_template.spec
        if pod is None or pod.shape.containers <= len(spec.containers) + len(spec.init_containers):
            return {}
        return dict(Counter(dict(pod.demand.requests)) - Counter(dict(running._template().sample.demand.requests)))


def differ(old: object, new: object) -> bool:
    """As they are written. The same fields may have been decoded as different classes."""
    return bool(msgspec.to_builtins(old) != msgspec.to_builtins(new))


def is_zero(count: int | str | None) -> bool:
    return count in (0, "0%")


def required_template(template: PodTemplate | None) -> PodTemplate:
    if template is None:
        raise BadInput("a template is required", "spec")
    return template
