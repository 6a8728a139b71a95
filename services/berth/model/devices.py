"""What drivers publish for Dynamic Resource Allocation: devices, their classes, and their taints.

Every quantity here is in thousandths.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from berth.model.objects import Object, Value
from berth.model.selectors import NodeTerm

Amounts = tuple[tuple[str, int], ...]  # sorted by name


class DeviceId(NamedTuple):
    driver: str
    pool: str
    device: str

    def __str__(self) -> str:
        return "/".join(self)


class Attribute(Value, frozen=True):
    name: str  # always with its domain
    type: Literal["string", "int", "bool", "version"]
    value: str | int | bool


class RequestPolicy(Value, frozen=True):
    """How much of a capacity one request may consume. It has valid values, or a range, or neither."""

    default: int | None = None
    valid_values: tuple[int, ...] = ()  # ascending
    minimum: int | None = None
    maximum: int | None = None
    step: int = 0


class DeviceCapacity(Value, frozen=True):
    name: str  # as the driver wrote it, which is how requests and results name it
    value: int
    policy: RequestPolicy | None = None

    def consumed_by(self, requested: int | None) -> int | None:
        """What a request for this much consumes, once rounded up. None if the policy allows no such request."""
        policy = self.policy
        if policy is None:
            return self.value if requested is None else requested
        if requested is None:
            return self.value if policy.default is None else policy.default
        if policy.valid_values:
            return next((value for value in policy.valid_values if value >= requested), None)
        if policy.minimum is None:
            return requested
        above_minimum = max(0, requested - policy.minimum)
        rounded = policy.minimum + (-(-above_minimum // policy.step) * policy.step if policy.step else above_minimum)
        return rounded if policy.maximum is None or rounded <= policy.maximum else None


class CounterSet(Value, frozen=True):
    """What the partitions of a device share, or what one partition consumes of that."""

    name: str
    counters: Amounts = ()


class DeviceTaint(Value, frozen=True):
    key: str
    effect: str
    value: str = ""

    @property
    def blocks_allocation(self) -> bool:
        """`None`, and any effect that is added later, only informs."""
        return self.effect in ("NoSchedule", "NoExecute")


class NodeSelection(Value, frozen=True):
    """The nodes from which a device can be used: the one that is named, those that match the terms, or else all."""

    node_name: str = ""
    node_terms: tuple[NodeTerm, ...] | None = None


class Device(Value, frozen=True):
    name: str
    attributes: tuple[Attribute, ...] = ()  # sorted by name
    capacities: tuple[DeviceCapacity, ...] = ()  # likewise
    allows_multiple: bool = False  # several requests may share it, each consuming some of its capacity
    consumes: tuple[CounterSet, ...] = ()
    taints: tuple[DeviceTaint, ...] = ()
    nodes: NodeSelection | None = None  # only in a slice with `perDeviceNodeSelection`
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()


class ResourceSlice(Object, frozen=True, kw_only=True):
    driver: str
    pool: str
    generation: int = 0
    slice_count: int = 1  # in this generation of the pool
    nodes: NodeSelection | None = None  # None if each device has its own
    devices: tuple[Device, ...] = ()
    counter_sets: tuple[CounterSet, ...] = ()
    unknown_fields: tuple[str, ...] = ()


class DeviceClass(Object, frozen=True, kw_only=True):
    selectors: tuple[str, ...] = ()  # CEL expressions
    extended_resource: str = ""
    has_config: bool = False  # the drivers' parameters may hold secrets, so the binder reads them when it needs them
    created: float = 0.0
    unknown_fields: tuple[str, ...] = ()


class DeviceTaintRule(Object, frozen=True, kw_only=True):
    """Taints the devices that it selects. An empty field selects any, and so, in kube-scheduler, does no selector."""

    taint: DeviceTaint
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class: str = ""
    selectors: tuple[str, ...] = ()
    unknown_fields: tuple[str, ...] = ()
