"""Which of the input's bound pods count as ready."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

from berth.manifests.budgets import stated_status
from berth.manifests.reader import Found
from berth.model.pod import Pod

_STARTING = {"ContainerCreating", "PodInitializing"}


class Readiness:
    """A pod is ready unless the input says otherwise. Files and a standalone berth often have no status at all."""

    def __init__(self, pods: Sequence[Pod], found: Mapping[str, Found]) -> None:
        self._pods, self._found = pods, found

    def __call__(self, pod: Pod) -> bool:
        if not pod.runs:
            return False
        if pod.ready:
            return True
        if pod.phase == "Pending":  # it is taken to get there, unless it has a trouble such as ImagePullBackOff
            return _STARTING.issuperset((*pod.reasons, *pod.init_reasons))
        found = self._found.get(pod.key)
        if found and not len(found.raw):  # from a snapshot, which may have been made of files
            return pod.phase == "Running" and not (self._some_pod_is_ready or pod.reasons)
        return pod.phase == "Running" and not stated_status(pod, found).conditions

    @cached_property
    def _some_pod_is_ready(self) -> bool:
        return any(pod.ready for pod in self._pods)
