"""ResourceSlices, DeviceClasses and DeviceTaintRules."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import field

from berth.model import devices
from berth.model.bulk import interner
from berth.model.errors import BadInput
from berth.model.quantity import MAX_INT64, Quantity, millis
from berth.model.wire.base import UNKNOWN_FIELDS, Resource, Wire, seconds
from berth.model.wire.decoding import NotingParser
from berth.model.wire.selectors import Name, NodeSelector

_intern_device = interner(devices.Device)  # most nodes of a kind publish the same devices


def thousandths(quantity: Quantity, path: str) -> int:
    try:
        return min(millis(quantity), MAX_INT64)
    except BadInput as error:
        raise error.within(path) from None


def amounts_of(quantities: Mapping[str, Quantity], path: str) -> devices.Amounts:
    return tuple((name, thousandths(quantity, f"{path}.{name}")) for name, quantity in sorted(quantities.items()))


class Cel(Wire):
    unread = ""

    expression: Name


class DeviceSelector(Wire):
    unread = ""

    cel: Cel | None = None


def expressions(selectors: tuple[DeviceSelector, ...]) -> tuple[str, ...]:
    """A selector of a type that is added later becomes an empty expression, which fails when it is evaluated."""
    return tuple(selector.cel.expression if selector.cel else "" for selector in selectors)


class DriverConfig(Wire):
    """Its parameters are never decoded."""


class AttributeJson(Wire):
    unread = ""

    integer: int | None = field(default=None, name="int")
    boolean: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None

    def attribute(self, name: str) -> devices.Attribute | None:
        if self.string is not None:
            return devices.Attribute(name, "string", self.string)
        if self.integer is not None:
            return devices.Attribute(name, "int", self.integer)
        if self.boolean is not None:
            return devices.Attribute(name, "bool", self.boolean)
        return None if self.version is None else devices.Attribute(name, "version", self.version)


class ValidRange(Wire):
    unread = ""

    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity = 0


class PolicyJson(Wire):
    unread = ""

    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None

    def policy(self, path: str) -> devices.RequestPolicy:
        valid = self.valid_range
        return devices.RequestPolicy(
            default=None if self.default is None else thousandths(self.default, path),
            valid_values=tuple(sorted(thousandths(value, path) for value in self.valid_values)),
            minimum=thousandths(valid.min, path) if valid else None,
            maximum=thousandths(valid.max, path) if valid and valid.max is not None else None,
            step=thousandths(valid.step, path) if valid else 0,
        )


class CapacityJson(Wire):
    unread = ""

    value: Quantity
    request_policy: PolicyJson | None = None

    def capacity(self, name: str) -> devices.DeviceCapacity:
        path = f"capacity.{name}"
        policy = self.request_policy.policy(f"{path}.requestPolicy") if self.request_policy else None
        return devices.DeviceCapacity(name, thousandths(self.value, path), policy)


class Counter(Wire):
    unread = ""

    value: Quantity


def _counter_set(name: str, counters: dict[str, Counter]) -> devices.CounterSet:
    values = {counter_name: counter.value for counter_name, counter in counters.items()}
    return devices.CounterSet(name, amounts_of(values, "counters"))


class SharedCounters(Wire):
    unread = ""

    name: Name
    counters: dict[str, Counter] = {}


class CounterConsumption(Wire):
    unread = ""

    counter_set: Name
    counters: dict[str, Counter] = {}


class TaintJson(Wire):
    unread = "timeAdded"

    key: Name
    effect: str
    value: str = ""

    def taint(self) -> devices.DeviceTaint:
        return devices.DeviceTaint(self.key, self.effect, self.value)


class SelectsNodes(Wire):
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False

    def nodes(self) -> devices.NodeSelection | None:
        if self.node_name:
            return devices.NodeSelection(self.node_name)
        if self.node_selector:
            return devices.NodeSelection(node_terms=self.node_selector.terms())
        return devices.NodeSelection() if self.all_nodes else None


class DeviceFields(SelectsNodes):
    unread = ""

    attributes: dict[str, AttributeJson] = {}
    capacity: dict[str, CapacityJson] = {}
    allow_multiple_allocations: bool = False
    consumes_counters: tuple[CounterConsumption, ...] = ()
    taints: tuple[TaintJson, ...] = ()
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()


class DeviceJson(DeviceFields, kw_only=True):
    name: Name
    basic: DeviceFields | None = None  # where v1beta1 has the fields

    def device(self, driver: str) -> devices.Device:
        written = self.basic or self
        qualified = {name if "/" in name else f"{driver}/{name}": value for name, value in written.attributes.items()}
        attributes = [qualified[name].attribute(name) for name in sorted(qualified)]
        try:
            device = devices.Device(
                name=self.name,
                attributes=tuple(filter(None, attributes)),
                capacities=tuple(written.capacity[name].capacity(name) for name in sorted(written.capacity)),
                allows_multiple=written.allow_multiple_allocations,
                consumes=tuple(_counter_set(used.counter_set, used.counters) for used in written.consumes_counters),
                taints=tuple(taint.taint() for taint in written.taints),
                nodes=written.nodes(),
                binds_to_node=written.binds_to_node,
                binding_conditions=written.binding_conditions,
                binding_failure_conditions=written.binding_failure_conditions,
            )
        except BadInput as error:
            raise error.within(f"device {self.name}") from None
        return _intern_device(device)


def counter_sets(written: tuple[SharedCounters, ...]) -> tuple[devices.CounterSet, ...]:
    return tuple(_counter_set(shared.name, shared.counters) for shared in written)


class Pool(Wire):
    unread = ""

    name: Name
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(SelectsNodes, kw_only=True):
    unread = "partitionTypeAttribute"

    driver: Name
    pool: Pool
    per_device_node_selection: bool = False
    devices: tuple[DeviceJson, ...] = ()
    shared_counters: tuple[SharedCounters, ...] = ()
    unknown_fields: tuple[str, ...] = field(default=(), name=UNKNOWN_FIELDS)


class SliceJson(Resource, kw_only=True):
    unread = ""

    spec: SliceSpec


def build_slice(written: SliceJson) -> devices.ResourceSlice:
    spec = written.spec
    if spec.nodes() is None and not spec.per_device_node_selection:
        raise BadInput("one of nodeName, nodeSelector, allNodes and perDeviceNodeSelection is required", "spec")
    return devices.ResourceSlice(
        name=written.metadata.name,
        driver=spec.driver,
        pool=spec.pool.name,
        generation=spec.pool.generation,
        slice_count=spec.pool.resource_slice_count,
        nodes=spec.nodes(),
        devices=tuple(device.device(spec.driver) for device in spec.devices),
        counter_sets=counter_sets(spec.shared_counters),
        unknown_fields=spec.unknown_fields,
    )


class ClassSpec(Wire):
    unread = ""

    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[DriverConfig, ...] = ()
    extended_resource_name: str = ""
    unknown_fields: tuple[str, ...] = field(default=(), name=UNKNOWN_FIELDS)


class ClassJson(Resource):
    unread = ""

    spec: ClassSpec = field(default_factory=ClassSpec)


def build_class(written: ClassJson) -> devices.DeviceClass:
    return devices.DeviceClass(
        name=written.metadata.name,
        selectors=expressions(written.spec.selectors),
        extended_resource=written.spec.extended_resource_name,
        has_config=bool(written.spec.config),
        created=seconds(written.metadata.creation_timestamp),
        unknown_fields=written.spec.unknown_fields,
    )


class TaintSelector(Wire):
    unread = ""

    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()


class TaintRuleSpec(Wire):
    unread = ""

    taint: TaintJson
    device_selector: TaintSelector | None = None
    unknown_fields: tuple[str, ...] = field(default=(), name=UNKNOWN_FIELDS)


class TaintRuleJson(Resource, kw_only=True):
    unread = "status"

    spec: TaintRuleSpec


def build_taint_rule(written: TaintRuleJson) -> devices.DeviceTaintRule:
    selector = written.spec.device_selector or TaintSelector()
    return devices.DeviceTaintRule(
        name=written.metadata.name,
        taint=written.spec.taint.taint(),
        driver=selector.driver,
        pool=selector.pool,
        device=selector.device,
        device_class=selector.device_class_name,
        selectors=expressions(selector.selectors),
        unknown_fields=written.spec.unknown_fields,
    )


parse_slice = NotingParser(SliceJson, build_slice)
parse_class = NotingParser(ClassJson, build_class)
parse_taint_rule = NotingParser(TaintRuleJson, build_taint_rule)
