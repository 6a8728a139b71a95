"""Edits a ResourceClaim in Kubernetes' Protobuf, for the claims that no patch can change.

The API server keeps a driver's opaque parameters byte for byte, and compares them so. A patch goes through JSON, which
loses their spaces and the order of their keys. So if a client wrote them any other way than Go does, every patch seems
to change a field that is immutable. Here, whatever is not edited stays as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from berth.model.resource_claims import Consumer

PROTOBUF = "application/vnd.kubernetes.protobuf"

_MAGIC = b"k8s\0"
_VARINT, _DELIMITED = 0, 2  # the only wire types in Kubernetes' objects
# Field numbers.
_OBJECT = 2  # of the envelope
_METADATA, _STATUS = 1, 3
_RESOURCE_VERSION, _ANNOTATIONS, _FINALIZERS = 6, 12, 14
_RESERVED_FOR = 2
_KEY, _VALUE = 1, 2  # of a map's entry
_CONSUMER_FIELDS = {"api_group": 1, "resource": 3, "name": 4, "uid": 5}


class _Field(NamedTuple):
    number: int
    content: bytes
    encoded: bytes  # with its tag and length


def with_metadata(
    claim: bytes, version: str, finalizers: Sequence[str], annotations: Mapping[str, str | None]
) -> bytes:
    """An annotation that is None is removed. Raises ValueError, as all here do, if `claim` is not Protobuf."""
    changed_keys = {key.encode() for key in annotations}

    def is_replaced(field: _Field) -> bool:
        if field.number == _ANNOTATIONS:
            return any(part.number == _KEY and part.content in changed_keys for part in _fields(field.content))
        return field.number in (_RESOURCE_VERSION, _FINALIZERS)

    added = [_text(_RESOURCE_VERSION, version), *(_text(_FINALIZERS, name) for name in finalizers)]
    for key, value in annotations.items():
        if value is not None:
            added.append(_delimited(_ANNOTATIONS, _text(_KEY, key) + _text(_VALUE, value)))
    return _edit_part(claim, _METADATA, is_replaced, added)


def with_consumers(claim: bytes, version: str, consumers: Sequence[Consumer]) -> bytes:
    """As its `reservedFor`."""
    added = [
        _delimited(
            _RESERVED_FOR, b"".join(_text(number, getattr(consumer, name)) for name, number in _CONSUMER_FIELDS.items())
        )
        for consumer in consumers
    ]
    claim = _edit_part(claim, _STATUS, lambda field: field.number == _RESERVED_FOR, added)
    return _edit_part(
        claim, _METADATA, lambda field: field.number == _RESOURCE_VERSION, [_text(_RESOURCE_VERSION, version)]
    )


def _edit_part(claim: bytes, part: int, is_replaced: Callable[[_Field], bool], added: Sequence[bytes]) -> bytes:
    def edit(message: bytes) -> bytes:
        return b"".join([*(field.encoded for field in _fields(message) if not is_replaced(field)), *added])

    if not claim.startswith(_MAGIC):
        raise ValueError("it is not Kubernetes' Protobuf")
    return _MAGIC + _edit_field(claim.removeprefix(_MAGIC), _OBJECT, lambda inner: _edit_field(inner, part, edit))


def _edit_field(message: bytes, number: int, edit: Callable[[bytes], bytes]) -> bytes:
    return b"".join(
        _delimited(number, edit(field.content)) if field.number == number else field.encoded
        for field in _fields(message)
    )


def _fields(message: bytes) -> Iterator[_Field]:
    end = 0
    while end < len(message):
        start = end
        tag, at = _read_varint(message, start)
        value, at = _read_varint(message, at)
        number, wire_type = divmod(tag, 8)
        end = at + value if wire_type == _DELIMITED else at
        if wire_type not in (_VARINT, _DELIMITED) or end > len(message):
            raise ValueError("its Protobuf is malformed")
        yield _Field(number, message[at:end], message[start:end])


def _read_varint(message: bytes, start: int) -> tuple[int, int]:
    """Returns the number, and where it ends."""
    number = 0
    for index, byte in enumerate(message[start : start + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, start + index + 1
    raise ValueError("its Protobuf is malformed")


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _delimited(number: int, content: bytes) -> bytes:
    return _varint(number * 8 + _DELIMITED) + _varint(len(content)) + content


def _text(number: int, text: str) -> bytes:
    return _delimited(number, text.encode())
