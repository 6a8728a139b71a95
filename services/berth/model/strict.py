"""Decoding of settings that people write by hand, in which an unknown field is a mistake."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TypeVar

import msgspec
from msgspec import inspect

from berth.model.errors import BadInput, suggestion

T = TypeVar("T")


class Strict(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """Settings with camelCase names in the file, and no fields but the declared ones."""


def convert(document: object, kind: type[T]) -> T:
    """Decode a document, or raise BadInput that names the field and suggests a known one."""
    try:
        return msgspec.convert(_without_nulls(document), kind)
    except RecursionError:
        raise BadInput("nested too deeply") from None
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        path = path.strip("`.")
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem):
            known = _fields_at(inspect.type_info(kind), re.findall(r"(?:^|\.)(\w+)", path))
            problem = f'unknown field "{unknown[1]}"{suggestion(unknown[1], known)}'
        raise BadInput(problem, *filter(None, [path])) from None


def _without_nulls(document: object) -> object:
    """Kubernetes reads a null field as an absent one."""
    if isinstance(document, dict):
        return {name: _without_nulls(value) for name, value in document.items() if value is not None}
    return [_without_nulls(item) for item in document] if isinstance(document, list) else document


def _fields_at(kind: inspect.Type, path: list[str]) -> Iterator[str]:
    match kind:
        case inspect.StructType(fields=fields):
            for field in fields:
                if not path:
                    yield field.encode_name
                elif field.encode_name == path[0]:
                    yield from _fields_at(field.type, path[1:])
        case inspect.UnionType(types=types):
            for member in types:
                yield from _fields_at(member, path)
        case inspect.CollectionType(item_type=inner) | inspect.DictType(value_type=inner):
            yield from _fields_at(inner, path)
