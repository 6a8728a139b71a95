"""Protobuf's wire format, for the few messages for which no Python classes are at hand."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

_VARINT, _DELIMITED = 0, 2
_FIXED_LENGTHS = {1: 8, 5: 4}  # by wire type
_LONGEST_VARINT = 10
_MALFORMED = "its Protobuf is malformed"


class Field(NamedTuple):
    number: int
    content: bytes
    encoded: bytes  # with its tag and length


def fields_of(message: bytes) -> Iterator[Field]:
    """Raises ValueError."""
    end = 0
    while end < len(message):
        start = end
        tag, content_start = read_varint(message, start)
        number, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            _, end = read_varint(message, content_start)
        elif wire_type == _DELIMITED:
            length, content_start = read_varint(message, content_start)
            end = content_start + length
        elif wire_type in _FIXED_LENGTHS:
            end = content_start + _FIXED_LENGTHS[wire_type]
        else:
            raise ValueError(_MALFORMED)
        if end > len(message):
            raise ValueError(_MALFORMED)
        yield Field(number, message[content_start:end], message[start:end])


def read_varint(message: bytes, start: int = 0) -> tuple[int, int]:
    """The number, and where it ends. Raises ValueError."""
    number = 0
    for index, byte in enumerate(message[start : start + _LONGEST_VARINT]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, start + index + 1
    raise ValueError(_MALFORMED)


def delimited(number: int, content: bytes) -> bytes:
    """An encoded field that holds a string or a message."""
    return _varint(number * 8 + _DELIMITED) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
