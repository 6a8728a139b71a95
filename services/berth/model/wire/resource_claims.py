"""ResourceClaims and ResourceClaimTemplates."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field
from msgspec.structs import replace

from berth.model import resource_claims as claims
from berth.model.bulk import interner
from berth.model.devices import DeviceId
from berth.model.errors import BadInput
from berth.model.objects import Object
from berth.model.quantity import Quantity
from berth.model.wire.base import UNKNOWN_FIELDS, Condition, Json, Metadata, Resource, Wire, decode_loosely, seconds
from berth.model.wire.decoding import NotingParser
from berth.model.wire.devices import DeviceSelector, DriverConfig, amounts_of, expressions
from berth.model.wire.selectors import Name, NodeSelector

POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"
EXTENDED_RESOURCE_CLAIM = "resource.kubernetes.io/extended-resource-claim"

intern_spec = interner(claims.ClaimSpec)  # the claims that are made from one template


class TolerationJson(Wire):
    unread = ""

    key: str = ""
    operator: Literal["", "Equal", "Exists"] = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def toleration(self) -> claims.DeviceToleration:
        value = None if self.operator == "Exists" else self.value
        return claims.DeviceToleration(self.key, value, self.effect, self.toleration_seconds)


class CapacityRequests(Wire):
    unread = ""

    requests: dict[str, Quantity] = {}


class ExactJson(Wire):
    unread = ""

    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: Literal["", "ExactCount", "All"] = ""
    count: Annotated[int, Meta(ge=0, lt=2**62)] = 0
    admin_access: bool = False
    tolerations: tuple[TolerationJson, ...] = ()
    capacity: CapacityRequests = field(default_factory=CapacityRequests)

    def exact(self) -> claims.ExactRequest:
        if not self.device_class_name:
            raise BadInput("deviceClassName is required")
        return claims.ExactRequest(
            device_class=self.device_class_name,
            selectors=expressions(self.selectors),
            count=None if self.allocation_mode == "All" else self.count or 1,
            admin_access=self.admin_access,
            tolerations=tuple(toleration.toleration() for toleration in self.tolerations),
            capacity=amounts_of(self.capacity.requests, "capacity.requests"),
        )


class SubRequest(ExactJson, kw_only=True):
    name: Name


class RequestJson(SubRequest, kw_only=True):
    """In v1beta1 it has the fields of `exactly` itself."""

    exactly: ExactJson | None = None
    first_available: tuple[SubRequest, ...] = ()

    def request(self) -> claims.DeviceRequest:
        named: list[tuple[str, ExactJson]] = [(f"{self.name}/{sub.name}", sub) for sub in self.first_available]
        try:
            if named and self.exactly:
                raise BadInput("it has both exactly and firstAvailable")
            alternatives = [(name, written.exact()) for name, written in named or [(self.name, self.exactly or self)]]
        except BadInput as error:
            raise error.within(f"request {self.name}") from None
        return claims.DeviceRequest(self.name, tuple(alternatives))


class ConstraintJson(Wire):
    unread = ""

    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""

    def constraint(self) -> claims.DeviceConstraint:
        attribute = self.match_attribute or self.distinct_attribute
        if attribute and "/" not in attribute:
            raise BadInput(f'the attribute "{attribute}" needs its domain, as in example.com/numa', "constraints")
        return claims.DeviceConstraint(attribute, self.requests, distinct=not self.match_attribute)


class DeviceClaim(Wire):
    unread = ""

    requests: tuple[RequestJson, ...] = ()
    constraints: tuple[ConstraintJson, ...] = ()
    config: tuple[DriverConfig, ...] = ()


class SpecJson(Wire):
    unread = ""

    devices: DeviceClaim = field(default_factory=DeviceClaim)
    unknown_fields: tuple[str, ...] = field(default=(), name=UNKNOWN_FIELDS)

    def spec(self) -> claims.ClaimSpec:
        constraints = tuple(constraint.constraint() for constraint in self.devices.constraints)
        known = all(constraint.attribute for constraint in constraints)
        requests = tuple(request.request() for request in self.devices.requests)
        return intern_spec(claims.ClaimSpec(requests, constraints, "" if known else "a constraint of an unknown type"))


class ResultJson(Wire):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    share_id: str = field(default="", name="shareID")
    consumed_capacity: dict[str, Quantity] = {}
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()

    def result(self) -> claims.DeviceResult:
        return claims.DeviceResult(
            request=self.request,
            driver=self.driver,
            pool=self.pool,
            device=self.device,
            admin_access=self.admin_access,
            share_id=self.share_id,
            consumed=amounts_of(self.consumed_capacity, "consumedCapacity"),
            binding_conditions=self.binding_conditions,
            binding_failure_conditions=self.binding_failure_conditions,
        )


class Results(Wire):
    results: tuple[ResultJson, ...] = ()


class AllocationJson(Wire):
    devices: Results = field(default_factory=Results)
    node_selector: NodeSelector | None = None
    allocation_timestamp: datetime | None = None

    def allocation(self) -> claims.AllocationResult:
        results = tuple(result.result() for result in self.devices.results)
        return claims.AllocationResult(results, self.node_selector.terms() if self.node_selector else None)


class ConsumerJson(Wire):
    name: str = ""
    uid: str = ""
    resource: str = "pods"
    api_group: str = ""


class DeviceStatusJson(Wire):
    driver: str = ""
    pool: str = ""
    device: str = ""
    share_id: str = field(default="", name="shareID")
    conditions: tuple[Condition, ...] | None = None

    def status(self) -> claims.DeviceStatus:
        true = tuple(condition.type for condition in self.conditions or () if condition.status == "True")
        return claims.DeviceStatus(DeviceId(self.driver, self.pool, self.device), self.share_id, true)


class ClaimStatus(Wire):
    allocation: AllocationJson | None = None
    reserved_for: tuple[ConsumerJson, ...] = ()
    devices: tuple[DeviceStatusJson, ...] = ()


class ClaimMetadata(Metadata):
    unread = "selfLink generation deletionGracePeriodSeconds managedFields clusterName"

    finalizers: tuple[str, ...] = ()


class ClaimJson(Resource):
    unread = ""

    metadata: ClaimMetadata
    spec: SpecJson = field(default_factory=SpecJson)
    status: ClaimStatus = field(default_factory=ClaimStatus)


_decode_allocation = msgspec.json.Decoder(AllocationJson).decode


def _being_allocated(metadata: ClaimMetadata) -> claims.AllocationResult | None:
    """A binder writes the annotation together with the finalizer. One that it cannot have written means nothing."""
    annotation = (metadata.annotations or {}).get(claims.ALLOCATING_ANNOTATION)
    if not annotation or claims.CLAIM_FINALIZER not in metadata.finalizers:
        return None
    try:
        allocation = _decode_allocation(annotation).allocation()
    except (ValueError, RecursionError):
        return None
    return allocation if len(allocation.devices) <= claims.MAX_DEVICES_IN_A_CLAIM else None


def build_claim(written: ClaimJson) -> claims.ResourceClaim:
    metadata, status, owner = written.metadata, written.status, written.metadata.controller
    try:
        spec = written.spec.spec()
    except BadInput as error:
        raise error.within("spec.devices") from None
    return claims.ResourceClaim(
        name=metadata.name,
        namespace=metadata.namespace or "default",
        uid=metadata.uid,
        version=metadata.resource_version,
        spec=spec,
        unknown_fields=written.spec.unknown_fields,
        has_config=bool(written.spec.devices.config),
        owner_uid=owner.uid if owner else "",
        owner_name=owner.name if owner else "",
        finalizers=metadata.finalizers,
        terminating=metadata.deletion_timestamp is not None,
        is_from_a_template=POD_CLAIM_NAME in (metadata.annotations or {}),
        for_extended_resources=(metadata.annotations or {}).get(EXTENDED_RESOURCE_CLAIM) == "true",
        allocation=status.allocation.allocation() if status.allocation else None,
        allocated_at=seconds(status.allocation.allocation_timestamp) if status.allocation else 0.0,
        reserved_for=tuple(
            claims.Consumer(consumer.name, consumer.uid, consumer.resource, consumer.api_group)
            for consumer in status.reserved_for
        ),
        device_statuses=tuple(device.status() for device in status.devices),
        allocating=None if status.allocation else _being_allocated(metadata),
    )


class TemplateSpec(Wire):
    unread = "metadata"

    spec: SpecJson = field(default_factory=SpecJson)


class TemplateJson(Resource):
    unread = ""

    spec: TemplateSpec = field(default_factory=TemplateSpec)


def build_template(written: TemplateJson) -> claims.ResourceClaimTemplate:
    metadata = written.metadata
    try:
        spec = written.spec.spec.spec()
    except BadInput as error:
        raise error.within("spec.spec.devices") from None
    return claims.ResourceClaimTemplate(
        name=metadata.name,
        namespace=metadata.namespace or "default",
        spec=spec,
        unknown_fields=written.spec.spec.unknown_fields,
    )


parse_claim = NotingParser(ClaimJson, build_claim)
parse_template = NotingParser(TemplateJson, build_template)


def parse_claim_in_part(raw: Json) -> Object | None:
    """Without its spec. A claim that another scheduler has allocated still holds its devices."""
    try:
        claim = parse_claim(msgspec.json.encode({**decode_loosely(raw), "spec": {}}))
    except BadInput:
        return None
    return replace(claim, spec=claims.ClaimSpec(unsupported="a spec that cannot be read"))
