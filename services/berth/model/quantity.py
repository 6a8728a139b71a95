"""Kubernetes quantities: `500m`, `0.25`, `1.5Gi`, `129e6`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache

from berth.model.errors import BadInput

Quantity = str | int | float  # YAML leaves `cpu: 2` and `cpu: 0.5` as numbers

MAX_INT64 = 2**63 - 1

_BINARY: dict[str, int] = {f"{prefix}i": 1024**power for power, prefix in enumerate("KMGTPE", start=1)}
_EXPONENTS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_MILLIS_IN: dict[str, int] = {suffix: 1000 * factor for suffix, factor in _BINARY.items()}
_MILLIS_IN |= {suffix: 10 ** (exponent + 3) for suffix, exponent in _EXPONENTS.items() if exponent >= -3}
_SPELLING = re.compile(
    r"([+-]?)(?=\.?[0-9])([0-9]{0,64})(?:\.([0-9]{0,64}))?(?:([KMGTPE]i|[numkMGTPE]?)|[eE]([+-]?[0-9]{1,9}))"
)
_BEYOND_ANY_NUMBER = 100  # as a power of ten: larger exponents change nothing but the time that it takes


@lru_cache(maxsize=4096)
def millis(quantity: Quantity) -> int:
    """The quantity in thousandths, rounded up as the API server rounds it when it stores an object."""
    text = str(quantity)
    digits = text.rstrip("imkKMGTPE")
    factor = _MILLIS_IN.get(text[len(digits) :])
    if factor and len(digits) < 20 and digits.isascii() and digits.isdigit():
        return int(digits) * factor
    return _any_spelling(text.strip())


def _any_spelling(text: str) -> int:
    if not (parts := _SPELLING.fullmatch(text)):
        raise BadInput(f'"{text}" is not a quantity such as 500m, 2, 128Mi or 1.5Gi')
    sign, whole, fraction, suffix, written_exponent = parts.groups("")
    number = int(whole + fraction) * _BINARY.get(suffix, 1)
    if sign == "-" and number:
        raise BadInput(f'"{text}" is negative')
    exponent = (int(written_exponent) if written_exponent else _EXPONENTS.get(suffix, 0)) + 3 - len(fraction)
    scale: int = 10 ** min(abs(exponent), _BEYOND_ANY_NUMBER)
    return number * scale if exponent >= 0 else -(-number // scale)


def from_millis(resource: str, thousandths: int) -> int:
    """An amount as the scheduler counts it: CPU in millicores, all else in whole units, rounded up."""
    units = thousandths if resource == "cpu" else -(-thousandths // 1000)
    return units if units < MAX_INT64 else MAX_INT64


@lru_cache(maxsize=4096)
def amount(resource: str, quantity: Quantity) -> int:
    try:
        return from_millis(resource, millis(quantity))
    except BadInput as error:
        raise error.within(resource) from None


def amounts(quantities: Mapping[str, Quantity], *where: str) -> dict[str, int]:
    try:
        return {resource: amount(resource, quantity) for resource, quantity in quantities.items()}
    except BadInput as error:
        raise error.within(*where) from None


def spell(resource: str, units: int) -> str:
    """The shortest exact spelling of an amount, so that `amount(resource, spell(resource, n)) == n`."""
    if resource == "cpu":
        return f"{units}m" if units % 1000 else str(units // 1000)
    if units and (resource in ("memory", "storage", "ephemeral-storage") or resource.startswith("hugepages-")):
        decimal = {suffix: 10**exponent for suffix, exponent in _EXPONENTS.items() if exponent >= 0}
        exact = (f"{units // size}{suffix}" for suffix, size in (_BINARY | decimal).items() if not units % size)
        return min(exact, key=len)
    return str(units)


def spell_thousandths(thousandths: int) -> str:
    """For a quantity that may count anything, such as a device's capacity."""
    units, fraction = divmod(thousandths, 1000)
    return f"{thousandths}m" if fraction else spell("memory", units) if units >= 2**20 else str(units)
