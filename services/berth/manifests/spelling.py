"""Finds fields that Kubernetes does not have, such as `nodeselector`, which would otherwise be passed over."""

from __future__ import annotations

import operator
import types
import typing
from collections.abc import Callable, Iterator
from functools import cache, reduce
from typing import Annotated, Any

import msgspec
from msgspec import structs

from berth.model.errors import BadInput, suggestion
from berth.model.wire.base import Json, Wire, decode_loosely

_NOTHING = msgspec.Raw(b"null")


@cache
def strict_decoder(schema: type) -> Callable[[Json], Any]:
    """Decodes to a subclass of the schema, and fails on any unknown field. So clean input is read only once."""
    return msgspec.json.Decoder(_strict(schema)).decode


def _is_wire(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Wire)


@cache
def _fields(kind: Any) -> tuple[structs.FieldInfo, ...]:
    return structs.fields(kind)


@cache
def _strict(kind: Any) -> Any:
    if _is_wire(kind):
        fields: list[Any] = [
            (
                field.name,
                twin,
                _like(field),
            )
            for field in _fields(kind)
            if (twin := _strict(field.type)) != field.type
        ]
        unread = (kind.unread or "").split()
        fields += [
            (f"unread{i}", msgspec.Raw, msgspec.field(default=_NOTHING, name=name)) for i, name in enumerate(unread)
        ]
        return msgspec.defstruct(
            kind.__name__, fields, bases=(kind,), kw_only=True, forbid_unknown_fields=kind.unread is not None
        )
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        return Annotated[(_strict(arguments[0]), *arguments[1:])]
    if origin in (types.UnionType, typing.Union):
        return reduce(operator.or_, map(_strict, arguments))
    return origin[tuple(map(_strict, arguments))] if origin in (tuple, dict) else kind


def _like(field: structs.FieldInfo) -> Any:
    if field.default_factory is not msgspec.NODEFAULT:
        return msgspec.field(default_factory=field.default_factory, name=field.encode_name)
    return msgspec.field(default=field.default, name=field.encode_name)


def check_spelling(raw: Json, schema: type) -> list[str]:
    """Raise for a field that is nearly a known one. Others may come from a newer Kubernetes, so they only warn."""
    warnings = []
    for path, name, known in _unknown(decode_loosely(raw), schema, ""):
        if hint := suggestion(name, known, cutoff=0.8):
            raise BadInput(f'unknown field "{name}"{hint}', *filter(None, [path]))
        warnings.append(f"the field {path}{'.' * bool(path)}{name} is unknown to berth, and was not taken into account")
    return warnings


def _unknown(value: Any, kind: Any, path: str) -> Iterator[tuple[str, str, list[str]]]:
    if _is_wire(kind):
        fields = {field.encode_name: field.type for field in _fields(kind)}
        known = [*fields, *(kind.unread or "").split()]
        for name, inner in value.items() if isinstance(value, dict) else ():
            if name in fields:
                yield from _unknown(inner, fields[name], f"{path}.{name}".lstrip("."))
            elif kind.unread is not None and name not in known:
                yield path, name, known
    elif typing.get_origin(kind) is tuple:
        for index, inner in enumerate(value) if isinstance(value, list) else ():
            yield from _unknown(inner, typing.get_args(kind)[0], f"{path}[{index}]")
    elif typing.get_origin(kind) is dict:
        for name, inner in value.items() if isinstance(value, dict) else ():
            yield from _unknown(inner, typing.get_args(kind)[1], f"{path}.{name}")
    else:
        for option in typing.get_args(kind):
            yield from _unknown(value, option, path)
