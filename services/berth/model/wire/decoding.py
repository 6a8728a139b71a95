"""Decoding that notices the fields that berth does not know: misspelt ones, and those of a newer Kubernetes.

Each schema has a strict twin, which lists the unread fields too and fails on any other. So ordinary input is read once,
and only an object that fails is searched. What is found in a pod, a template, a node or a PodGroup is noted in its
`spec.unknown_fields`, from where it reaches the model.
"""

from __future__ import annotations

import operator
import types
import typing
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, lru_cache, reduce
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from msgspec import structs

from berth.model.errors import BadInput
from berth.model.strict import convert
from berth.model.wire.base import Json, Parser, Wire, decode_loosely

W = TypeVar("W")
Path = tuple[str | int, ...]  # names as in the JSON, and places in lists

_NULL = msgspec.Raw(b"null")
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


class UnknownField(NamedTuple):
    parent: Path
    name: str
    known: frozenset[str]  # the fields that may be there
    is_null: bool  # which Kubernetes reads as absent


class NotingParser(Parser[W]):
    """For the kinds whose unknown fields are named in answers."""

    @cached_property
    def _decode(self) -> Callable[[Json], W]:
        return _strict_decoder(self.schema)  # type: ignore[arg-type]  # a class is hashable

    def decode(self, raw: Json) -> W:
        try:
            return self._decode(raw)
        except (ValueError, RecursionError):
            return _decode_and_note(raw, self.schema)


def decode(raw: Json, schema: type[W]) -> W:
    """Raises BadInput."""
    written = decode_strictly(raw, schema)
    return _decode_and_note(raw, schema) if written is None else written


def _decode_and_note(raw: Json, schema: type[W]) -> W:
    written = decode_leniently(raw, schema)
    note(written, unknown_fields(raw, schema))
    return written


def from_document(document: object, schema: type[W]) -> W:
    """Like `decode`, from dicts and lists. The result keeps nothing of the unread fields, so it may be saved."""
    written = convert(document, schema)
    note(written, unknown_fields(msgspec.json.encode(document), schema))
    return written


def decode_strictly(raw: Json, schema: type[W]) -> W | None:
    """An instance of a subclass of the schema. None if a field is unknown, or anything else is amiss."""
    try:
        written: W = _strict_decoder(schema)(raw)  # type: ignore[arg-type]  # a class is hashable
    except (ValueError, RecursionError):
        return None
    return written


@cache
def _strict_decoder(schema: Any) -> Callable[[Json], Any]:
    return msgspec.json.Decoder(_strict(schema)).decode


def decode_leniently(raw: Json, schema: type[W]) -> W:
    try:
        return msgspec.json.decode(raw, type=schema)
    except (ValueError, RecursionError):
        return convert(decode_loosely(raw), schema)  # which takes a null for an absent field, and locates a fault


def unknown_fields(raw: Json, schema: type) -> list[UnknownField]:
    """The JSON need not fit the schema otherwise."""
    try:
        return list(_in_object(raw, schema, ())) if _is_wire(schema) else []
    except RecursionError:
        raise BadInput("nested too deeply") from None


def note(written: Any, fields: Iterable[UnknownField]) -> list[UnknownField]:
    """Note each field on the innermost object around it that keeps such notes. Returns those that none keeps."""
    left = []
    for field in fields:
        if field.is_null:
            continue
        spec, path = _keeper(written, (*field.parent, field.name))
        if spec is None:
            left.append(field)
        elif (name := spell(path, numbered=False)) not in spec.unknown_fields:
            spec.unknown_fields += (name,)
    return left


def spell(path: Path, *, numbered: bool = True) -> str:
    """Without numbers, a field has one name in whichever container it is."""
    steps = (f".{step}" if isinstance(step, str) else f"[{step if numbered else ''}]" for step in path)
    return "".join(steps).removeprefix(".")


def _keeper(written: Any, path: Path) -> tuple[Any, Path]:
    """The spec that keeps the note, if any does, and the path from the object that has this spec."""
    keeper, rest = None, path
    for depth, step in enumerate(path):
        if hasattr(spec := getattr(written, "spec", None), "unknown_fields"):
            keeper, rest = spec, path[depth:]
        if depth < len(path) - 1:
            written = getattr(written, _attributes(type(written))[step]) if isinstance(written, Wire) else written[step]
    return keeper, rest


def _in_value(raw: Json, kind: Any, path: Path) -> Iterator[UnknownField]:
    origin, arguments = _taken_apart(kind)
    if origin is Wire:
        if decode_strictly(raw, kind) is None:
            yield from _in_object(raw, kind, path)
    elif origin in (tuple, list):
        for index, item in enumerate(_or_nothing(_decode_items, raw) or ()):
            yield from _in_value(item, arguments[0], (*path, index))
    elif origin is dict:
        for name, member in (_or_nothing(_decode_members, raw) or {}).items():
            yield from _in_value(member, arguments[1], (*path, name))
    else:
        for option in arguments:
            yield from _in_value(raw, option, path)


def _in_object(raw: Json, kind: type[Wire], path: Path) -> Iterator[UnknownField]:
    known, nested = _known(kind), _nested(kind)
    for name, member in (_or_nothing(_decode_members, raw) or {}).items():
        if name in nested:
            yield from _in_value(member, nested[name], (*path, name))
        elif name not in known and _may_matter(kind, name):
            yield UnknownField(path, name, known, member == _NULL)


def _or_nothing(decoder: Callable[[Json], W], raw: Json) -> W | None:
    try:
        return decoder(raw)
    except ValueError:
        return None


@lru_cache(maxsize=1024)
def _may_matter(kind: type[Wire], name: str) -> bool:
    return kind.unread is not None and kind.may_matter(name)


def _is_wire(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Wire)


@cache
def _taken_apart(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    return Wire if _is_wire(kind) else typing.get_origin(kind), typing.get_args(kind)


@cache
def _fields(kind: Any) -> tuple[structs.FieldInfo, ...]:
    return structs.fields(kind)


@cache
def _attributes(kind: type[Wire]) -> dict[str | int, str]:
    return {field.encode_name: field.name for field in _fields(kind)}


@cache
def _known(kind: type[Wire]) -> frozenset[str]:
    return frozenset([*(field.encode_name for field in _fields(kind)), *(kind.unread or "").split()])


@cache
def _nested(kind: type[Wire]) -> dict[str, Any]:
    """The types of those fields that have fields of their own."""
    return {field.encode_name: field.type for field in _fields(kind) if _strict(field.type) != field.type}


@cache
def _strict(kind: Any) -> Any:
    if _is_wire(kind):
        nested = _nested(kind)
        fields: list[Any] = [
            (field.name, _strict(field.type), _like(field)) for field in _fields(kind) if field.encode_name in nested
        ]
        if not fields and kind.unread is None:
            return kind
        fields += [
            (f"unread{index}", msgspec.Raw, msgspec.field(default=_NULL, name=name))
            for index, name in enumerate((kind.unread or "").split())
        ]
        return msgspec.defstruct(
            kind.__name__, fields, bases=(kind,), kw_only=True, forbid_unknown_fields=kind.unread is not None
        )
    origin, arguments = _taken_apart(kind)
    if origin is Annotated:
        return Annotated[(_strict(arguments[0]), *arguments[1:])]
    if origin in (types.UnionType, typing.Union):
        return reduce(operator.or_, map(_strict, arguments))
    return origin[tuple(map(_strict, arguments))] if origin in (tuple, list, dict) else kind


def _like(field: structs.FieldInfo) -> Any:
    if field.default_factory is not msgspec.NODEFAULT:
        return msgspec.field(default_factory=field.default_factory, name=field.encode_name)
    return msgspec.field(default=field.default, name=field.encode_name)
