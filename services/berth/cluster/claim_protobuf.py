"""Edits a ResourceClaim in Kubernetes' Protobuf, for the claims that no patch can change.

The API server keeps a driver's opaque parameters byte for byte, and compares them so. A patch goes through JSON, which
loses their spaces and the order of their keys. So if a client wrote them any other way than Go does, every patch seems
to change a field that is immutable. Here, whatever is not edited stays as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from berth.model.protobuf import Field, delimited, fields_of
from berth.model.resource_claims import Consumer

PROTOBUF = "application/vnd.kubernetes.protobuf"

_MAGIC = b"k8s\0"

# Field numbers.
_OBJECT = 2  # of the envelope
_METADATA, _STATUS = 1, 3
_RESOURCE_VERSION, _ANNOTATIONS, _FINALIZERS = 6, 12, 14
_RESERVED_FOR = 2
_KEY, _VALUE = 1, 2  # of a map's entry
_CONSUMER_FIELDS = {"api_group": 1, "resource": 3, "name": 4, "uid": 5}


def with_metadata(
    claim: bytes, version: str, finalizers: Sequence[str], annotations: Mapping[str, str | None]
) -> bytes:
    """An annotation that is None is removed. Raises ValueError, as all here do, if `claim` is not Protobuf."""
    changed_keys = {key.encode() for key in annotations}

    def is_replaced(field: Field) -> bool:
        if field.number == _ANNOTATIONS:
            return any(part.number == _KEY and part.content in changed_keys for part in fields_of(field.content))
        return field.number in (_RESOURCE_VERSION, _FINALIZERS)

    added = [_text(_RESOURCE_VERSION, version), *(_text(_FINALIZERS, name) for name in finalizers)]
    for key, value in annotations.items():
        if value is not None:
            added.append(delimited(_ANNOTATIONS, _text(_KEY, key) + _text(_VALUE, value)))
    return _edit_part(claim, _METADATA, is_replaced, added)


def with_consumers(claim: bytes, version: str, consumers: Sequence[Consumer]) -> bytes:
    """As its `reservedFor`."""
    added = [delimited(_RESERVED_FOR, _encoded(consumer)) for consumer in consumers]
    claim = _edit_part(claim, _STATUS, lambda field: field.number == _RESERVED_FOR, added)
    return _edit_part(
        claim, _METADATA, lambda field: field.number == _RESOURCE_VERSION, [_text(_RESOURCE_VERSION, version)]
    )


def _encoded(consumer: Consumer) -> bytes:
    return b"".join(_text(number, getattr(consumer, name)) for name, number in _CONSUMER_FIELDS.items())


def _edit_part(claim: bytes, part: int, is_replaced: Callable[[Field], bool], added: Sequence[bytes]) -> bytes:
    def edit(message: bytes) -> bytes:
        return b"".join([*(field.encoded for field in fields_of(message) if not is_replaced(field)), *added])

    if not claim.startswith(_MAGIC):
        raise ValueError("it is not Kubernetes' Protobuf")
    return _MAGIC + _edit_field(claim.removeprefix(_MAGIC), _OBJECT, lambda inner: _edit_field(inner, part, edit))


def _edit_field(message: bytes, number: int, edit: Callable[[bytes], bytes]) -> bytes:
    return b"".join(
        delimited(number, edit(field.content)) if field.number == number else field.encoded
        for field in fields_of(message)
    )


def _text(number: int, text: str) -> bytes:
    return delimited(number, text.encode())
