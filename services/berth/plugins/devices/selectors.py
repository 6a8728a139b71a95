"""CEL selectors. The library is loaded when the first one is compiled."""

from __future__ import annotations

import re
from collections.abc import Hashable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from berth.model.devices import Device
from berth.plugins.devices import cel_values
from berth.plugins.devices.cel_analysis import Analysis, analyse

if TYPE_CHECKING:
    from cel_expr_python import cel

MAX_LENGTH = 10 * 1024  # as in Kubernetes
MAX_COST = 1_000_000  # likewise
_MOST_RESULTS_KEPT = 65_536
_MISSING_KEY = re.compile(r'Key not found in map : "?([^"]*)')
_STATUS = re.compile(r"^[A-Z_]+: (ERROR: <input>:)?| \[[A-Z_]+\]$")

Result = bool | str  # or else what went wrong


class Selector:
    """One expression. It runs once for all devices that agree in what it reads, whatever their serial numbers."""

    def __init__(self, expression: str) -> None:
        self._results: dict[Hashable, Result] = {}
        self._analysis = Analysis(0, frozenset(), True)
        self.compile_error = ""
        try:
            self._program = self._compile(expression)
        except (RuntimeError, ValueError, TypeError) as error:
            self.compile_error = f"CEL compile error: {_first_line(str(error))}"

    def _compile(self, expression: str) -> cel.Expression:
        if not expression:
            raise ValueError("the selector has no CEL expression")
        if len(expression) > MAX_LENGTH:
            raise ValueError(f"the expression is longer than {MAX_LENGTH} characters")
        program = _environment().compile(expression)
        if (result := program.return_type().name()) not in ("BOOL", "DYN"):
            raise ValueError(f"must evaluate to bool, not {result.lower()}")
        analysis = analyse(program.serialize())
        if analysis.cost > MAX_COST:
            raise ValueError(f"the expression is too complex: its cost may exceed the limit of {MAX_COST:,}")
        self._analysis = analysis
        return program

    @property
    def cost(self) -> int:
        return self._analysis.cost

    def inputs(self, driver: str, device: Device) -> tuple[Any, ...]:
        """All that the result depends on."""
        attributes, capacities = device.attributes, device.capacities
        if self._analysis.reads_only_strings:
            read = self._analysis.strings
            # The domains are part of it, since `in` can tell whether a device has one.
            domains = frozenset([attribute.name.partition("/")[0] for attribute in attributes])
            attributes = tuple([attribute for attribute in attributes if attribute.name.partition("/")[2] in read])
            return driver, device.allows_multiple, attributes, capacities, domains
        return driver, device.allows_multiple, attributes, capacities

    def matches(self, driver: str, device: Device) -> Result:
        if self.compile_error:
            return self.compile_error
        inputs = self.inputs(driver, device)
        if (result := self._results.get(inputs)) is None:
            if len(self._results) > _MOST_RESULTS_KEPT:
                self._results.clear()
            try:
                result = self._evaluate(_variable(driver, device))
            except (RuntimeError, ValueError) as error:
                result = f"CEL runtime error: {_first_line(str(error))}"
            self._results[inputs] = result
        return result

    def _evaluate(self, device: dict[str, Any]) -> bool:
        """A domain that the device lacks is an empty map when looked up, yet is not `in` the device's.

        The library has no map with a default, so such domains are added only once a lookup has failed.
        """
        added: set[str] = set()
        while True:
            outcome = self._program.eval(data={"device": device})
            value = outcome.value()
            if isinstance(value, bool):
                return value
            if outcome.type().name() != "ERROR":
                raise ValueError(f"the result is of type {outcome.type().name().lower()}, not bool")
            if not (missing := _MISSING_KEY.search(value)):
                raise ValueError("no such overload" if "No matching overloads" in value else value)
            domains = {missing[1]} - added or self._analysis.strings - added
            if not domains:
                raise ValueError(f"no such key: {missing[1]}")
            added |= domains
            for name in ("attributes", "capacity"):
                device[name] = {domain: {} for domain in domains} | device[name]


@lru_cache(maxsize=1024)
def compiled(expression: str) -> Selector:
    return Selector(expression)


def _variable(driver: str, device: Device) -> dict[str, Any]:
    attributes: dict[str, dict[str, Any]] = {}
    for attribute in device.attributes:
        domain, _, name = attribute.name.partition("/")
        value = cel_values.semver(str(attribute.value)) if attribute.type == "version" else attribute.value
        attributes.setdefault(domain, {})[name] = value
    capacities: dict[str, dict[str, bytes]] = {}
    for capacity in device.capacities:
        domain, _, name = capacity.name.rpartition("/")
        capacities.setdefault(domain or driver, {})[name] = cel_values.from_thousandths(capacity.value)
    return {
        "driver": driver,
        "attributes": attributes,
        "capacity": capacities,
        "allowMultipleAllocations": device.allows_multiple,
    }


def _first_line(message: str) -> str:
    return _STATUS.sub("", message.partition("\n")[0])


@cache
def _environment() -> cel.Env:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

    def type_named(name: str) -> cel.Type:
        return cel.Type.List(cel.Type.DYN) if name == "LIST" else getattr(cel.Type, name)

    overloads: dict[str, list[cel.Overload]] = {}
    for is_method, table in ((False, cel_values.FUNCTIONS), (True, cel_values.METHODS)):
        for name, parameters, result, function in table:
            types = [type_named(parameter) for parameter in parameters.split()]
            overload = cel.Overload(f"{name} {is_method} {parameters}", type_named(result), types, is_method, function)
            overloads.setdefault(name, []).append(overload)
    extensions = ext_bindings.ExtBindings(), ext_lists.ExtLists(), ext_optional.ExtOptional(), ext_strings.ExtStrings()
    return cel.NewEnv(
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        extensions=extensions,
        functions=[cel.FunctionDecl(name, declared) for name, declared in overloads.items()],
    )
