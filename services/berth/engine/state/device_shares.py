"""How many devices of each class the claims of each fair queue's pods ask for, counted as a ResourceQuota does."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from berth.model.pod import Pod
from berth.model.resource_claims import QUOTA_SUFFIX, ClaimSpec, devices_by_class


class _Source(NamedTuple):
    key: str
    is_template: bool

    def times(self, pods: int) -> int:
        """A claim counts once however many pods share it. A template counts for each."""
        return pods if self.is_template else min(pods, 1)


class DeviceShares:
    """A claim may come after its pod or go before it, so pods are charged by name, and the counts follow."""

    def __init__(self) -> None:
        self.used: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by queue and class
        self._specs: dict[_Source, ClaimSpec] = {}
        self._pods: dict[_Source, Counter[str]] = {}  # how many each queue has
        self._classes: dict[str, str] = {}  # by extended resource

    def class_of(self, resource: str) -> str:
        """The class that a quota for the resource limits, if any."""
        if resource.endswith(QUOTA_SUFFIX):
            return resource.removesuffix(QUOTA_SUFFIX)
        return self._classes.get(resource, "")

    def extended_resources_of(self, device_class: str) -> list[str]:
        return [resource for resource, name in self._classes.items() if name == device_class]

    def asked(self, pod: Pod, queue: str) -> Counter[str]:
        """What placing the pod would add, by class."""
        counts: Counter[str] = Counter()
        for source in _sources(pod):
            is_counted = not source.is_template and source in self._pods and self._pods[source][queue]
            if source in self._specs and not is_counted:
                counts += devices_by_class(self._specs[source])
        return counts

    def set_classes(self, by_extended_resource: Mapping[str, str]) -> None:
        self._classes = dict(by_extended_resource)

    def set_spec(self, key: str, spec: ClaimSpec | None, *, is_template: bool) -> None:
        source = _Source(key, is_template)
        pods = self._pods.get(source, Counter())
        for queue, count in pods.items():
            self._add(source, queue, -source.times(count))
        if spec is None:
            self._specs.pop(source, None)
        else:
            self._specs[source] = spec
        for queue, count in pods.items():
            self._add(source, queue, source.times(count))

    def clear_use(self) -> None:
        self.used.clear()
        self._pods.clear()

    def charge(self, pod: Pod, queue: str, sign: int) -> None:
        for source in _sources(pod):
            pods = self._pods.setdefault(source, Counter())
            self._add(source, queue, source.times(pods[queue] + sign) - source.times(pods[queue]))
            pods[queue] += sign
            if not any(pods.values()):
                del self._pods[source]

    def _add(self, source: _Source, queue: str, times: int) -> None:
        if times and source in self._specs:
            for device_class, count in devices_by_class(self._specs[source]).items():
                self.used[queue][device_class] += times * count


def _sources(pod: Pod) -> list[_Source]:
    named = {entry.claim for entry in pod.resource_claims if entry.claim}
    templates = [entry.template for entry in pod.resource_claims if not (entry.claim or entry.unneeded)]
    return [
        *(_Source(f"{pod.namespace}/{name}", False) for name in named),
        *(_Source(f"{pod.namespace}/{name}", True) for name in templates),
    ]
