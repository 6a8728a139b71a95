"""How many devices of each class the claims of each fair queue's pods ask for, counted as a ResourceQuota does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from berth.engine.state.extended_resources import ExtendedResources
from berth.engine.state.queue_tree import Account
from berth.model.devices import DeviceClass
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

    def __init__(self, moved: set[Account]) -> None:
        """`moved` gets each leaf whose use changes with a claim."""
        self._moved = moved
        self._specs: dict[_Source, ClaimSpec] = {}
        self._pods: dict[_Source, Counter[Account]] = {}  # how many each queue has
        self._classes: dict[str, DeviceClass] = {}
        self._extended_resources = ExtendedResources()

    def counted_as(self, resource: str) -> str:
        """A class and its extended resources are one limit, which has the name that a ResourceQuota gives it."""
        device_class = self._extended_resources.classes.get(resource)
        return device_class + QUOTA_SUFFIX if device_class else resource

    def asked(self, pod: Pod, account: Account | None) -> Counter[str]:
        """What placing the pod would add."""
        counts: Counter[str] = Counter()
        for source in _sources(pod):
            is_counted = account and not source.is_template and source in self._pods and self._pods[source][account]
            if not is_counted:
                counts.update(self._devices(source))
        return counts

    def set_class(self, name: str, device_class: DeviceClass | None) -> None:
        if device_class:
            self._classes[name] = device_class
        else:
            self._classes.pop(name, None)
        self._extended_resources.set_classes(self._classes.values())

    def set_spec(self, key: str, spec: ClaimSpec | None, *, is_template: bool) -> None:
        source = _Source(key, is_template)
        pods: Mapping[Account, int] = self._pods.get(source, {})
        for account, count in pods.items():
            self._add(source, account, -source.times(count))
        if spec is None:
            self._specs.pop(source, None)
        else:
            self._specs[source] = spec
        for account, count in pods.items():
            self._add(source, account, source.times(count))
            self._moved.add(account)

    def clear_use(self) -> None:
        self._pods.clear()

    def charge(self, pod: Pod, leaf: Account, sign: int) -> None:
        for source in _sources(pod):
            pods = self._pods.setdefault(source, Counter())
            for account in leaf.lineage:
                self._add(source, account, source.times(pods[account] + sign) - source.times(pods[account]))
                pods[account] += sign
            if not any(pods.values()):
                del self._pods[source]

    def _add(self, source: _Source, account: Account, times: int) -> None:
        for resource, count in self._devices(source).items() if times else ():
            account.used[resource] += times * count

    def _devices(self, source: _Source) -> dict[str, int]:
        if source not in self._specs:
            return {}
        return {name + QUOTA_SUFFIX: count for name, count in devices_by_class(self._specs[source]).items()}


def _sources(pod: Pod) -> list[_Source]:
    named = {entry.claim for entry in pod.resource_claims if entry.claim}
    templates = [entry.template for entry in pod.resource_claims if not (entry.claim or entry.unneeded)]
    return [
        *(_Source(f"{pod.namespace}/{name}", False) for name in named),
        *(_Source(f"{pod.namespace}/{name}", True) for name in templates),
    ]
