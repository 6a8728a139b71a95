"""Sums up the fields that were not taken into account: one entry for each, however many objects have it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from berth.model.devices import DeviceClass, DeviceTaintRule, ResourceSlice
from berth.model.node import Node
from berth.model.objects import Object
from berth.model.pod import Pod
from berth.model.resource_claims import ResourceClaim, ResourceClaimTemplate
from berth.model.workloads import DaemonSet, PodGroup

_EXAMPLES = 3


class UnknownFieldUse(Struct):
    path: str
    users: dict[str, list[str]] = {}  # names, by what they are, such as "pod"

    @property
    def names(self) -> list[str]:
        return [name for names in self.users.values() for name in names]

    @property
    def problem(self) -> str:
        counts = " and ".join(f"{len(names):,} {noun}(s)" for noun, names in self.users.items())
        return f"the field {self.path} is unknown to berth, and was not taken into account in {counts}"

    @property
    def warning(self) -> str:
        return f"{self.problem}, such as {', '.join(self.names[:_EXAMPLES])}"


def unknown_field_uses(
    pods: Iterable[Pod], objects: Iterable[Object], templates: Mapping[str, Pod]
) -> list[UnknownFieldUse]:
    """`templates` has a pod of each workload, by the workload's name."""
    uses: dict[str, UnknownFieldUse] = {}
    for noun, name, paths in _users(pods, objects, templates):
        for path in paths:
            if path not in uses:
                uses[path] = UnknownFieldUse(path)
            uses[path].users.setdefault(noun, []).append(name)
    return list(uses.values())


def _users(
    pods: Iterable[Pod], objects: Iterable[Object], templates: Mapping[str, Pod]
) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    for pod in pods:
        if pod.unknown_fields and not pod.finished:
            yield "pod", pod.key, pod.unknown_fields
    for obj in objects:
        if isinstance(obj, Node):
            yield "node", obj.key, obj.unknown_fields
        elif isinstance(
            obj, PodGroup | ResourceSlice | DeviceClass | DeviceTaintRule | ResourceClaim | ResourceClaimTemplate
        ):
            yield type(obj).__name__, obj.key, obj.unknown_fields
        elif isinstance(obj, DaemonSet):
            yield "pod template", f"daemonset/{obj.key}", obj.template.unknown_fields
    for name, template in templates.items():
        yield "pod template", name, template.unknown_fields
