"""Deployments."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from functools import cached_property

from msgspec.structs import replace

from berth.controllers.adapters.description import RollingUpdate
from berth.controllers.controller import Api, Controller, Progress
from berth.controllers.scale_down_order import ScaleDownOrder
from berth.controllers.template import Template
from berth.controllers.workload import AppsWorkload, is_zero
from berth.model.pod import Owner, Pod
from berth.model.selectors import Selector
from berth.model.workloads import ReplicaSet


class Deployment(AppsWorkload):
    revision_label = "pod-template-hash"

    @cached_property
    def rolling_update(self) -> RollingUpdate | None:
        """None for Recreate."""
        if self.spec.strategy.type == "Recreate":
            return None
        steps = self.spec.strategy.rolling_update
        surge, unavailable = ("25%" if step is None else step for step in (steps.max_surge, steps.max_unavailable))
        return RollingUpdate.as_a_deployment(surge, unavailable, self.wanted)

    @property
    def doubts(self) -> list[str]:
        doubts = super().doubts
        if self.spec.paused and self.rolls:
            doubts.append("it is paused, so its rollout does not begin; berth played it as if it were resumed")
        return doubts

    @property
    def settings(self) -> Hashable:
        return self.wanted, self.rolling_update, self.spec.paused

    def invalid_strategy(self) -> str:
        steps = self.spec.strategy.rolling_update
        if self.rolling_update is None and (steps.max_surge, steps.max_unavailable) != (None, None):
            return "spec.strategy.rollingUpdate may not be set with the type Recreate"
        if is_zero(steps.max_surge) and is_zero(steps.max_unavailable):
            return "maxSurge and maxUnavailable may not both be 0"
        return ""

    @property
    def new_objects(self) -> list[str]:
        """An old ReplicaSet is only pruned once the rollout is done."""
        own = super().new_objects
        return [*own, "replicasets.apps"] if own or (self.rolls and not self.restored_revision) else []

    def is_outdated(self, pod: Pod) -> bool:
        """A paused one is only scaled."""
        return super().is_outdated(pod) and (self.rolls or not self.spec.paused)

    def may_own(self, pod: Pod) -> bool:
        """A ReplicaSet's name is its Deployment's and a hash, which tells apart two whose selectors overlap."""
        if pod.owner is None:
            return True
        revision = pod.labels.get(self.revision_label, "")
        is_anothers = pod.owner.name.endswith(f"-{revision}") and pod.owner.name != f"{self.name}-{revision}"
        return pod.owner.kind == "ReplicaSet" and not is_anothers

    def owner(self) -> Owner:
        current = (pod.owner for pod in self.live if pod.owner and not self.has_another_revision(pod))
        return next(current, Owner("ReplicaSet", f"{self.name}-{self.revision}" if self.revision else self.name))

    def waits_for_deleted_pods(self) -> bool:
        return self.rolls and self.rolling_update is None

    def spread_by(self) -> ReplicaSet:
        chosen = self.selector & Selector.of(self.template.labels)
        return ReplicaSet(name=self.template.owner.name, namespace=self.namespace, selector=chosen)

    def new_pods(self, pods: Sequence[Pod]) -> list[tuple[Pod, Template]]:
        current = sum(not self.is_outdated(pod) for pod in pods)
        names = itertools.islice(self.names.free(self, self.name, pods), max(0, self.wanted - current))
        return [(self.template.pod(name), self.template) for name in names]

    def controller(self, api: Api, pods: Sequence[Pod]) -> Controller:
        return DeploymentController(self, api, pods)


class DeploymentController(Controller):
    """The Deployment controller and its ReplicaSets' in one. As there, a pod that a quota refuses counts as made."""

    def __init__(self, deployment: Deployment, api: Api, pods: Sequence[Pod]) -> None:
        super().__init__(api, pods)
        self._deployment, self._wanted = deployment, deployment.wanted
        self._old = ScaleDownOrder(self, filter(deployment.is_outdated, pods))
        self._unmade = [pod for pod, _ in reversed(deployment.new_pods(pods))]
        current = ScaleDownOrder(self, itertools.filterfalse(deployment.is_outdated, pods))
        current.delete(len(current) - self._wanted)
        if deployment.before and deployment.before.wanted != self._wanted and len(self._old) == len(pods):
            self._scale_old(deployment.before.templates[0])

    def _scale_old(self, template: Template) -> None:
        """A new size takes effect before a new template does, so the old pods may take what the surge needs."""
        self._old.delete(len(self._old) - self._wanted)
        like = next(iter(self._old.pods.values()), None)
        if like is None or self._deployment.rolling_update is None:
            return
        for number in range(self._wanted - len(self._old)):
            pod = template.pod(f"{self._deployment.name}-old-{number}")
            pod = replace(pod, labels=like.labels, owner=like.owner, demand=like.demand)
            self._old.pods[pod.uid] = pod
            self.create(pod, template)

    def sync(self) -> None:
        update = self._deployment.rolling_update
        if update is None:
            self._old.delete(len(self._old))
            self._make(len(self._unmade))
            return
        least_available = self._wanted - update.max_unavailable
        while True:
            before = len(self._old), len(self._unmade)
            self._make(self._wanted + update.max_surge - len(self.pods))
            if self._old:
                new_unavailable = len(self.unavailable) - len(self._old.unavailable())
                if (spare := len(self.pods) - new_unavailable - least_available) > 0:
                    self._old.delete(spare, only_unavailable=True)
                    self._old.delete(len(self.pods) - len(self.unavailable) - least_available)
            if before == (len(self._old), len(self._unmade)):
                return

    def _make(self, count: int) -> None:
        for _ in range(min(count, len(self._unmade))):
            self.create(self._unmade.pop(), self._deployment.template)

    def unmade(self) -> list[Pod]:
        return self._unmade[::-1]

    def has_pods_to_delete(self) -> bool:
        return bool(self._old)

    def progress(self) -> Progress | None:
        if not (self._old or (self._deployment.rolls and self.unavailable)):
            return None
        running = sum(uid not in self.unavailable and uid not in self._old.pods for uid in self.pods)
        return Progress(running, len(self._old))
