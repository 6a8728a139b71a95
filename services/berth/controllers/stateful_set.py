"""StatefulSets. A pod's ordinal gives it its name and its volumes, so a new pod can only follow the old one."""

from __future__ import annotations

import heapq
from collections.abc import Hashable, Sequence
from functools import cached_property

from berth.controllers.controller import Api, Controller, Progress
from berth.controllers.template import Template, new_claim
from berth.controllers.workload import AppsWorkload
from berth.model import workloads
from berth.model.counts import count_of
from berth.model.pod import Pod
from berth.model.storage import VolumeClaim


class StatefulSet(AppsWorkload):
    @cached_property
    def ordinals(self) -> range:
        return range(self.spec.ordinals.start, self.spec.ordinals.start + self.wanted)

    @cached_property
    def updated_ordinals(self) -> range:
        """Those whose pods a rolling update replaces."""
        strategy = self.spec.update_strategy
        return range(0) if strategy.type == "OnDelete" else self.ordinals[strategy.rolling_update.partition :]

    @property
    def is_ordered(self) -> bool:
        return bool(self.spec.pod_management_policy != "Parallel")

    @property
    def max_unavailable(self) -> int:
        written = self.spec.update_strategy.rolling_update.max_unavailable
        return max(1, count_of(written or 1, self.wanted, round_up=False))

    @property
    def settings(self) -> Hashable:
        return self.ordinals, self.updated_ordinals, self.max_unavailable

    def ordinal_of(self, pod: Pod) -> int:
        """-1 for a pod that has none."""
        number = pod.name.removeprefix(f"{self.name}-")
        return int(number) if number.isascii() and number.isdigit() and len(number) < 11 else -1

    def keeps_old_template(self, ordinal: int) -> bool:
        """Whether even a pod that is made anew is not updated, since it is below the partition."""
        return self.spec.update_strategy.type != "OnDelete" and ordinal not in self.updated_ordinals

    def pod(self, ordinal: int) -> tuple[Pod, Template]:
        is_old = self.rolls and self.keeps_old_template(ordinal)
        template = self.before.templates[0] if self.before and is_old else self.template
        name = f"{self.name}-{ordinal}"
        labels = {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(ordinal)}
        return template.pod(name, labels), template

    def new_pods(self, pods: Sequence[Pod]) -> list[tuple[Pod, Template]]:
        ordinals = ((self.ordinal_of(pod), pod) for pod in pods)
        stay = {
            ordinal for ordinal, pod in ordinals if not (ordinal in self.updated_ordinals and self.is_outdated(pod))
        }
        return [self.pod(ordinal) for ordinal in self.ordinals if ordinal not in stay]

    def immutable_change(self) -> str:
        if not isinstance(self.before, StatefulSet):
            return ""
        if self.before.is_ordered != self.is_ordered:
            return "spec.podManagementPolicy"
        if self.before._claims() != self._claims():
            return "spec.volumeClaimTemplates"
        if self.before.spec.service_name not in ("", self.spec.service_name):  # an older snapshot has none
            return "spec.serviceName"
        return super().immutable_change()

    def invalid_strategy(self) -> str:
        strategy = self.spec.update_strategy
        if strategy.type == "OnDelete" and strategy.rolling_update.partition is not None:
            return "with the type OnDelete, spec.updateStrategy.rollingUpdate must be set to null"
        return ""

    def _claims(self) -> list[tuple[VolumeClaim, dict[str, str]]]:
        """Each with its labels."""
        return [
            (new_claim(claim.metadata.name, self.namespace, claim.spec), claim.metadata.labels)
            for claim in self.spec.volume_claim_templates
        ]

    def waits_for_deleted_pods(self) -> bool:
        return True

    def spread_by(self) -> workloads.StatefulSet:
        return workloads.StatefulSet(name=self.name, namespace=self.namespace, selector=self.selector)

    def controller(self, api: Api, pods: Sequence[Pod]) -> Controller:
        return StatefulSetController(self, api, pods)


class StatefulSetController(Controller):
    """It makes the missing pods, then deletes the surplus ones, then updates from the highest ordinal down. Under
    OrderedReady each step waits for the pods below it, and the last two for all of them, to be ready.
    """

    def __init__(self, stateful_set: StatefulSet, api: Api, pods: Sequence[Pod]) -> None:
        super().__init__(api, pods)
        self._set = stateful_set
        by_ordinal = {stateful_set.ordinal_of(pod): pod for pod in pods}
        self._missing: list[int] = []  # a heap of ordinals
        self._replacements: dict[int, Pod] = {}  # for the missing pods that are made again as they were
        self._surplus: list[Pod] = []
        self._outdated: dict[int, Pod] = {}  # in rising order
        if stateful_set.active:
            self._missing = [ordinal for ordinal in stateful_set.ordinals if ordinal not in by_ordinal]
            surplus = (pod for pod in pods if stateful_set.ordinal_of(pod) not in stateful_set.ordinals)
            self._surplus = sorted(surplus, key=stateful_set.ordinal_of)
            updated = (ordinal for ordinal in stateful_set.updated_ordinals if ordinal in by_ordinal)
            self._outdated = {
                ordinal: by_ordinal[ordinal] for ordinal in updated if stateful_set.is_outdated(by_ordinal[ordinal])
            }

    def sync(self) -> None:
        self._make_missing()
        if self._set.is_ordered and (self._missing or self._unavailable_ordinals()):
            return
        while self._surplus:
            if self._set.is_ordered and self._surplus[-1].uid in self.unavailable and len(self.unavailable) > 1:
                return  # of the pods that are not ready, only the lowest may go
            self.delete(self._surplus.pop())
        while self._outdated and self._may_update(ordinal := next(reversed(self._outdated))):
            self.delete(self._outdated.pop(ordinal))
            heapq.heappush(self._missing, ordinal)
            self._make_missing()

    def _unavailable_ordinals(self) -> list[int]:
        ordinals = map(self._set.ordinal_of, self.unavailable.values())
        return [ordinal for ordinal in ordinals if ordinal in self._set.ordinals]

    def _make_missing(self) -> None:
        while self._missing:
            if self._set.is_ordered and any(lower < self._missing[0] for lower in self._unavailable_ordinals()):
                return
            ordinal = heapq.heappop(self._missing)
            if pod := self._replacements.pop(ordinal, None):
                self.pods[pod.uid] = pod
                super().lost(pod)
            else:
                self.create(*self._set.pod(ordinal))

    def _may_update(self, ordinal: int) -> bool:
        unavailable = self._unavailable_ordinals()
        if self._set.max_unavailable > 1:
            return len(unavailable) + len(self._missing) < self._set.max_unavailable
        return all(other <= ordinal for other in unavailable)

    def lost(self, pod: Pod) -> None:
        ordinal = self._set.ordinal_of(pod)
        self._forget(pod)
        self._outdated.pop(ordinal, None)
        if pod in self._surplus:
            self._surplus.remove(pod)
        elif ordinal < 0:
            self.pods[pod.uid] = pod
            super().lost(pod)
        else:
            heapq.heappush(self._missing, ordinal)
            if self._set.keeps_old_template(ordinal) or not self._set.has_another_revision(pod):
                self._replacements[ordinal] = pod

    def unmade(self) -> list[Pod]:
        ordinals = [*sorted(self._missing), *reversed(self._outdated)]
        return [self._replacements.get(ordinal) or self._set.pod(ordinal)[0] for ordinal in ordinals]

    def has_pods_to_delete(self) -> bool:
        return bool(self._outdated or self._surplus)

    def progress(self) -> Progress | None:
        if not (self._outdated or (self._set.rolls and self._set.updated_ordinals and self.unavailable)):
            return None
        old = sum(map(self._set.is_outdated, self.pods.values()))
        running = sum(uid not in self.unavailable and not self._set.is_outdated(pod) for uid, pod in self.pods.items())
        return Progress(running, old)
