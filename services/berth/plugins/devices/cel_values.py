"""Kubernetes' quantities and semantic versions in CEL.

The library cannot carry a Python object, so each is a CEL `bytes` with a letter for its type, spelt so that `==` means
what it should. A function raises ValueError, which CEL turns into an error value.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from berth.model.errors import BadInput
from berth.model.quantity import MAX_INT64, millis

_NUMBER = "(0|[1-9][0-9]{0,18})"
_IDENTIFIERS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_SEMVER = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_IDENTIFIERS}))?(?:\+{_IDENTIFIERS})?")
_NO_OVERLOAD = "no such overload"


def from_thousandths(thousandths: int) -> bytes:
    return b"q%d" % thousandths


def quantity(text: str) -> bytes:
    try:
        if text != text.strip() or text[:2] in ("--", "-+"):
            raise BadInput(f'"{text}" is not a quantity')
        return from_thousandths(-millis(text[1:]) if text.startswith("-") else millis(text))
    except BadInput as error:
        raise ValueError(str(error)) from None


def semver(text: str, normalize: bool = False) -> bytes:
    if normalize and (short := re.fullmatch(r"v?([0-9]{1,19}(?:\.[0-9]{1,19}){0,2})([-+].*)?", text)):
        numbers = [*map(int, short[1].split(".")), 0, 0][:3]
        text = ".".join(map(str, numbers)) + (short[2] or "")
    if not _SEMVER.fullmatch(text):
        raise ValueError(f'"{text}" is not a semantic version')
    return b"v" + text.partition("+")[0].encode()


def _thousandths(value: bytes | int) -> int:
    if isinstance(value, int):
        return 1000 * value
    if value[:1] != b"q":
        raise ValueError(_NO_OVERLOAD)
    return int(value[1:])


def _version(value: bytes) -> tuple[Any, ...]:
    """Ordered as the specification says: a release after its pre-releases, and in those numbers before words."""
    parts = _SEMVER.fullmatch(value[1:].decode()) if value[:1] == b"v" else None
    if not parts:
        raise ValueError(_NO_OVERLOAD)
    identifiers = parts[4].split(".") if parts[4] else []
    pre_release = [(0, int(word)) if word.isdigit() else (1, word) for word in identifiers]
    return int(parts[1]), int(parts[2]), int(parts[3]), not pre_release, pre_release


def _compare(left: bytes, right: bytes) -> int:
    read: Callable[[bytes], Any] = _version if left[:1] == b"v" else _thousandths
    first, second = read(left), read(right)
    return 0 if first == second else 1 if first > second else -1


def _is_integer(value: bytes) -> bool:
    whole, fraction = divmod(_thousandths(value), 1000)
    return not fraction and abs(whole) <= MAX_INT64


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("cannot convert value to integer")
    return _thousandths(value) // 1000


def _add(left: bytes, right: bytes | int) -> bytes:
    return from_thousandths(_thousandths(left) + _thousandths(right))


def _subtract(left: bytes, right: bytes | int) -> bytes:
    return from_thousandths(_thousandths(left) - _thousandths(right))


def _succeeds(parse: Callable[..., bytes]) -> Callable[..., bool]:
    def succeeds(*arguments: Any) -> bool:
        try:
            return bool(parse(*arguments))
        except ValueError:
            return False

    return succeeds


# Each overload: its name, the types of its parameters and of its result, and what it does.
Overload = tuple[str, str, str, Callable[..., Any]]
FUNCTIONS: list[Overload] = [
    ("quantity", "STRING", "BYTES", quantity),
    ("isQuantity", "STRING", "BOOL", _succeeds(quantity)),
    ("semver", "STRING", "BYTES", semver),
    ("semver", "STRING BOOL", "BYTES", semver),
    ("isSemver", "STRING", "BOOL", _succeeds(semver)),
    ("isSemver", "STRING BOOL", "BOOL", _succeeds(semver)),
    ("sign", "BYTES", "INT", lambda value: _compare(value, from_thousandths(0))),
    ("sets.contains", "LIST LIST", "BOOL", lambda whole, part: all(item in whole for item in part)),
    ("sets.intersects", "LIST LIST", "BOOL", lambda left, right: any(item in left for item in right)),
    ("sets.equivalent", "LIST LIST", "BOOL", lambda left, right: all(i in left and i in right for i in left + right)),
]
METHODS: list[Overload] = [
    ("compareTo", "BYTES BYTES", "INT", _compare),
    ("isGreaterThan", "BYTES BYTES", "BOOL", lambda left, right: _compare(left, right) > 0),
    ("isLessThan", "BYTES BYTES", "BOOL", lambda left, right: _compare(left, right) < 0),
    ("isInteger", "BYTES", "BOOL", _is_integer),
    ("asInteger", "BYTES", "INT", _as_integer),
    ("asApproximateFloat", "BYTES", "DOUBLE", lambda value: _thousandths(value) / 1000),
    ("sign", "BYTES", "INT", lambda value: _compare(value, from_thousandths(0))),
    ("add", "BYTES BYTES", "BYTES", _add),
    ("add", "BYTES INT", "BYTES", _add),
    ("sub", "BYTES BYTES", "BYTES", _subtract),
    ("sub", "BYTES INT", "BYTES", _subtract),
    ("major", "BYTES", "INT", lambda value: _version(value)[0]),
    ("minor", "BYTES", "INT", lambda value: _version(value)[1]),
    ("patch", "BYTES", "INT", lambda value: _version(value)[2]),
    ("isSorted", "LIST", "BOOL", lambda items: items == sorted(items)),
    ("sum", "LIST", "DYN", sum),
    ("min", "LIST", "DYN", min),
    ("max", "LIST", "DYN", max),
]
