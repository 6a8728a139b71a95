"""What the API server's admission plugins would add to a pod: priority, overhead, default requests and limits."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from msgspec import field
from msgspec.structs import replace

from berth.controllers.limit_ranges import Limit, LimitRangeJson, with_defaults
from berth.model.quantity import Quantity
from berth.model.wire.base import Resource, Wire
from berth.model.wire.pod_schema import Int32, PodSpec, PreemptionPolicy
from berth.model.wire.rules import Toleration
from berth.model.wire.workloads import namespace_of

BUILT_IN_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


class PriorityClassJson(Resource):
    unread = "description"

    value: Int32 = 0
    global_default: bool = False
    preemption_policy: PreemptionPolicy | None = None


class Overhead(Wire):
    pod_fixed: dict[str, Quantity] | None = None


class Scheduling(Wire):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClassJson(Resource):
    unread = "handler"

    overhead: Overhead = field(default_factory=Overhead)
    scheduling: Scheduling = field(default_factory=Scheduling)


class Admission:
    def __init__(self, objects: Iterable[Any], warnings: list[str]) -> None:
        self._warnings = warnings
        self._priorities: dict[str, PriorityClassJson] = {}
        self._runtimes: dict[str, RuntimeClassJson] = {}
        self.limits: dict[str, list[Limit]] = {}  # of the LimitRanges, by namespace
        for obj in objects:
            if isinstance(obj, PriorityClassJson):
                self._priorities[obj.metadata.name] = obj
            elif isinstance(obj, RuntimeClassJson):
                self._runtimes[obj.metadata.name] = obj
            elif isinstance(obj, LimitRangeJson):
                self.limits.setdefault(namespace_of(obj), []).extend(obj.spec.limits)
        if defaults := [priority for priority in self._priorities.values() if priority.global_default]:
            self._priorities[""] = min(defaults, key=lambda priority: priority.value)
        self._affects_all = "" in self._priorities or bool(self.limits)

    def admit(self, spec: PodSpec, namespace: str) -> PodSpec:
        """A pod that has a priority has been through admission already."""
        if spec.priority is not None or not (self._affects_all or spec.priority_class_name or spec.runtime_class_name):
            return spec
        spec = self._with_runtime(self._with_priority(spec))
        if (limits := self.limits.get(namespace)) and not spec.node_name:
            return with_defaults(spec, limits)
        return spec

    def missing_classes(self, spec: PodSpec) -> list[str]:
        """Those that the pod names and the input lacks. If the cluster lacks one too, the pod is refused."""
        missing = []
        if spec.priority_class_name not in ("", *self._priorities, *BUILT_IN_PRIORITIES):
            missing.append(f'PriorityClass "{spec.priority_class_name}"')
        if spec.runtime_class_name not in ("", *self._runtimes):
            missing.append(f'RuntimeClass "{spec.runtime_class_name}"')
        return missing

    def _with_priority(self, spec: PodSpec) -> PodSpec:
        name = spec.priority_class_name
        if known := self._priorities.get(name):
            return replace(spec, priority=known.value, preemption_policy=known.preemption_policy)
        if name and name not in BUILT_IN_PRIORITIES:
            self._warnings.append(f'PriorityClass "{name}" is not in the input, so its pods have priority 0')
        return replace(spec, priority=BUILT_IN_PRIORITIES.get(name, 0))

    def _with_runtime(self, spec: PodSpec) -> PodSpec:
        if runtime := self._runtimes.get(spec.runtime_class_name):
            spec.overhead = spec.overhead or runtime.overhead.pod_fixed
            spec.node_selector = (spec.node_selector or {}) | runtime.scheduling.node_selector
            spec.tolerations += runtime.scheduling.tolerations
        elif spec.runtime_class_name and not spec.overhead:
            self._warnings.append(
                f'RuntimeClass "{spec.runtime_class_name}" is not in the input, so it adds no overhead'
            )
        return spec
