"""The two ends of a pod's trace: the watcher sees the pod, and later sees it bound."""

from __future__ import annotations

import time
from collections.abc import Collection
from typing import NamedTuple

from berth.model.pod import Pod
from berth.telemetry import tracing


class OpenSpan(NamedTuple):
    name: str
    pod: Pod
    start: float


class PodSpans:
    """Each span runs from when a change was seen to when the store has it, and the other services can act on it."""

    def __init__(self, scheduler_names: Collection[str]) -> None:
        self._scheduler_names = scheduler_names
        self._unwritten: list[OpenSpan] = []

    @classmethod
    def if_tracing(cls, scheduler_names: Collection[str]) -> PodSpans | None:
        return cls(scheduler_names) if tracing.enabled() else None

    def pod_changed(self, old: Pod | None, new: Pod) -> None:
        if new.scheduler_name not in self._scheduler_names:
            return
        if old is None and new.pending:
            self._unwritten.append(OpenSpan("observe pod", new, time.time()))
        elif old and old.pending and new.node_name:
            self._unwritten.append(OpenSpan("confirm bind", new, time.time()))

    def take(self) -> list[OpenSpan]:
        """The spans of the changes that are about to be written."""
        spans, self._unwritten = self._unwritten, []
        return spans

    def end(self, spans: list[OpenSpan]) -> None:
        for name, pod, start in spans:
            tracing.record(name, [pod], start, attributes={"k8s.node.name": pod.node_name} if pod.node_name else None)
