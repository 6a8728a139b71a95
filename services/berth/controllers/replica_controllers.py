"""The controllers of described workloads. One starts replicas, and two replace them: rolling, or in stages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from berth.controllers.adapters.description import Replica, RollingUpdate, StagedUpdate
from berth.controllers.controller import Api, Controller, Progress
from berth.controllers.template import Template
from berth.model.pod import Pod

NewPods = list[tuple[Pod, Template]]


class Slot(NamedTuple):
    """One replica: the pods that it has, and those that it is to get."""

    replica: Replica
    kept: list[Pod]
    old: list[Pod]  # which an update replaces
    new: NewPods


class _ReplicaController(Controller):
    def _make(self, new: NewPods) -> list[Pod]:
        for pod, template in new:
            self.create(pod, template)
        return [pod for pod, _ in new]

    def _is_available(self, replica: Sequence[Pod]) -> bool:
        return not any(pod.uid in self.unavailable for pod in replica)


class StartingController(_ReplicaController):
    """Makes what is missing. A replica that another waits for completes as soon as all its pods have run."""

    def __init__(self, api: Api, pods: Sequence[Pod], slots: Sequence[Slot]) -> None:
        super().__init__(api, pods)
        self._waiting = [slot for slot in slots if slot.replica.after and not slot.kept]
        awaited = {name for slot in self._waiting for name in slot.replica.after}
        self._incomplete = {slot.replica.name: slot for slot in slots if slot.replica.name in awaited}
        for slot in slots:
            if slot.kept or not slot.replica.after:
                self._make(slot.new)

    def sync(self) -> None:
        while self._waiting:
            waiting_names = {slot.replica.name for slot in self._waiting}
            for name, slot in list(self._incomplete.items()):
                pods = [*slot.kept, *(pod for pod, _ in slot.new)]
                if name not in waiting_names and self._is_available(pods):
                    del self._incomplete[name]
                    for pod in pods:
                        self.complete(pod)
            due = [slot for slot in self._waiting if self._incomplete.keys().isdisjoint(slot.replica.after)]
            if not due:
                return
            for slot in due:
                self._waiting.remove(slot)
                self._make(slot.new)

    def unmade(self) -> list[Pod]:
        return [pod for slot in self._waiting for pod, _ in slot.new]


class _UpdatingController(_ReplicaController):
    def __init__(self, api: Api, pods: Sequence[Pod], slots: Sequence[Slot]) -> None:
        super().__init__(api, pods)
        self._wanted = len(slots)
        self._old = [slot.old for slot in slots if slot.old]  # the last goes first
        self._unmade: list[NewPods] = []  # likewise
        self._starting: list[list[Pod]] = []  # new replicas that may not be available yet

    def _start(self, new: NewPods) -> None:
        self._starting.append(self._make(new))

    def _count_starting(self) -> int:
        self._starting = [replica for replica in self._starting if not self._is_available(replica)]
        return len(self._starting)

    def _delete_last_old(self) -> None:
        for pod in self._old.pop():
            self.delete(pod)

    def unmade(self) -> list[Pod]:
        return [pod for replica in reversed(self._unmade) for pod, _ in replica]

    def progress(self) -> Progress | None:
        if not (self._old or self.unavailable):
            return None
        old = {pod.uid for replica in self._old for pod in replica}
        return Progress(len(self.pods.keys() - old - self.unavailable.keys()), len(old))


class RollingController(_UpdatingController):
    """With surge replicas, as a LeaderWorkerSet has, those run for a while, and the others are replaced in place."""

    def __init__(
        self,
        api: Api,
        pods: Sequence[Pod],
        slots: Sequence[Slot],
        update: RollingUpdate,
        surge: Sequence[NewPods],
    ) -> None:
        super().__init__(api, pods, slots)
        self._update = update._replace(max_surge=0) if surge else update
        self._surge = list(surge)
        self._unmade = [slot.new for slot in slots if slot.old]
        for new in (*(slot.new for slot in slots if not slot.old), *surge):
            self._start(new)

    def sync(self) -> None:
        while self._old or self._unmade:
            replicas = self._wanted - len(self._unmade) + len(self._old)
            available = replicas + len(self._surge) - self._count_starting()
            if self._old and available > self._wanted - self._update.max_unavailable:
                self._delete_last_old()
            elif self._unmade and replicas < self._wanted + self._update.max_surge:
                self._start(self._unmade.pop())
            else:
                return
        while self._surge:
            for pod, _ in self._surge.pop():
                self.delete(pod)


class StagedController(_UpdatingController):
    def __init__(self, api: Api, pods: Sequence[Pod], slots: Sequence[Slot], update: StagedUpdate) -> None:
        super().__init__(api, pods, slots)
        self._stages = list(update.stages)
        self._unmade = [slot.new for slot in reversed(slots)]

    def sync(self) -> None:
        while self._stages:
            stage = self._stages[0]
            while self._unmade and self._wanted - len(self._unmade) < stage.new:
                self._start(self._unmade.pop())
            if self._count_starting():
                return
            while len(self._old) > stage.old:
                self._delete_last_old()
            del self._stages[0]
