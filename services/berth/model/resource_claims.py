"""Claims for devices, and what has been allocated to them. Every quantity here is in thousandths."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache

import msgspec

from berth.model.devices import Amounts, DeviceId, DeviceTaint
from berth.model.objects import Object, Value
from berth.model.pod import Allocation
from berth.model.selectors import NodeTerm

DEVICES = "DynamicResources"  # the plugin that allocates them
CLAIM_FINALIZER = "resource.kubernetes.io/delete-protection"
ALLOCATING_ANNOTATION = "berth.dev/allocating"  # `plugins.device_pre_bind` says what it is for
MAX_DEVICES_IN_A_CLAIM = 32
MAX_CONSUMERS_OF_A_CLAIM = 256
QUOTA_SUFFIX = ".deviceclass.resource.k8s.io/devices"  # after a class's name, in a quota


class DeviceToleration(Value, frozen=True):
    key: str = ""  # empty: every key
    value: str | None = None  # None: every value, which is the operator Exists
    effect: str = ""  # empty: every effect
    seconds: int | None = None

    def tolerates(self, taint: DeviceTaint) -> bool:
        return self.key in ("", taint.key) and self.value in (None, taint.value) and self.effect in ("", taint.effect)


class ExactRequest(Value, frozen=True):
    """What a request or one of its subrequests asks for. It has no name, so that equal ones share their work."""

    device_class: str
    selectors: tuple[str, ...] = ()  # CEL expressions
    count: int | None = 1  # None: all that match
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    capacity: Amounts = ()


class DeviceRequest(Value, frozen=True):
    name: str
    # In order of preference, each with the name that a result gives it: `request`, or `request/subrequest`.
    alternatives: tuple[tuple[str, ExactRequest], ...]


class DeviceConstraint(Value, frozen=True):
    attribute: str
    requests: tuple[str, ...] = ()  # empty: all
    distinct: bool = False  # the devices must differ in the attribute, instead of agreeing

    def covers(self, alternative: str) -> bool:
        return not self.requests or alternative in self.requests or alternative.partition("/")[0] in self.requests


class ClaimSpec(Value, frozen=True):
    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[DeviceConstraint, ...] = ()
    unsupported: str = ""  # why berth cannot allocate it

    def asked_by(self, result: DeviceResult) -> ExactRequest | None:
        alternatives = (alternative for request in self.requests for alternative in request.alternatives)
        return next((exact for name, exact in alternatives if name == result.request), None)


def devices_by_class(spec: ClaimSpec) -> Counter[str]:
    """As a ResourceQuota counts them: the most that the claim might get of each class."""
    counts: Counter[str] = Counter()
    for request in spec.requests:
        most: Counter[str] = Counter()
        for _, exact in request.alternatives:
            most |= Counter({exact.device_class: exact.count or MAX_DEVICES_IN_A_CLAIM})
        counts += most
    return counts


class DeviceResult(Value, frozen=True):
    """One device, or a share of one, for one request."""

    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    share_id: str = ""  # only on a device that allows multiple allocations
    consumed: Amounts = ()  # likewise
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()

    @property
    def device_id(self) -> DeviceId:
        return DeviceId(self.driver, self.pool, self.device)


class AllocationResult(Value, frozen=True):
    """A claim's `status.allocation`, without the drivers' parameters."""

    devices: tuple[DeviceResult, ...] = ()
    node_terms: tuple[NodeTerm, ...] | None = None  # where the claim can be used; None: anywhere


class Consumer(Value, frozen=True):
    """An entry of `status.reservedFor`."""

    name: str
    uid: str = ""
    resource: str = "pods"
    api_group: str = ""

    @property
    def is_pod(self) -> bool:
        return self.resource == "pods" and not self.api_group


class DeviceStatus(Value, frozen=True):
    device_id: DeviceId
    share_id: str = ""
    true_conditions: tuple[str, ...] = ()


class ResourceClaim(Object, frozen=True, kw_only=True):
    uid: str = ""
    version: str = ""
    spec: ClaimSpec = ClaimSpec()
    has_config: bool = False  # the drivers' parameters may hold secrets, so the binder reads them when it needs them
    owner_uid: str = ""
    owner_name: str = ""
    finalizers: tuple[str, ...] = ()
    terminating: bool = False
    is_from_a_template: bool = False
    for_extended_resources: bool = False  # a scheduler made it for its owner's extended resources
    unknown_fields: tuple[str, ...] = ()

    allocation: AllocationResult | None = None
    allocated_at: float = 0.0
    reserved_for: tuple[Consumer, ...] = ()
    device_statuses: tuple[DeviceStatus, ...] = ()
    # Only while it has no allocation: a write of this one may still land, so these devices are taken.
    allocating: AllocationResult | None = None

    def binding_has_failed(self, *, allocated_before: float) -> bool:
        """Whether a driver has set a failure condition, or a device that was allocated so long ago is not ready."""
        is_overdue = 0 < self.allocated_at < allocated_before
        for result in self.allocation.devices if self.allocation else ():
            statuses = (status for status in self.device_statuses if status.device_id == result.device_id)
            met = {condition for status in statuses for condition in status.true_conditions}
            if met.intersection(result.binding_failure_conditions):
                return True
            if is_overdue and not met.issuperset(result.binding_conditions):
                return True
        return False


class ResourceClaimTemplate(Object, frozen=True, kw_only=True):
    spec: ClaimSpec = ClaimSpec()
    unknown_fields: tuple[str, ...] = ()


class ClaimUse(Value, frozen=True):
    """The value of a pod's Allocation for one of its claims, whose key is the claim's.

    It has the whole result even if the claim was allocated before, so each pod of a shared claim holds the devices
    by itself, whichever is bound first.
    """

    result: AllocationResult
    claim_uid: str = ""
    implied: bool = False  # there is no such claim: it stands for one that would be made for this pod alone
    # For an implied claim for extended resources: the class of each request, which is named after its resource.
    extended_classes: tuple[tuple[str, str], ...] = ()

    def as_allocation(self, claim_key: str) -> Allocation:
        return Allocation(DEVICES, claim_key, msgspec.json.encode(self).decode())


@lru_cache(maxsize=16_384)
def claim_use(allocation: Allocation) -> ClaimUse:
    return msgspec.json.decode(allocation.value, type=ClaimUse)
