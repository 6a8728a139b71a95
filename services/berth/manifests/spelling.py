"""Finds fields that Kubernetes does not have, such as `nodeselector`, which would otherwise be passed over."""

from __future__ import annotations

from functools import lru_cache
from typing import TypeVar

from berth.model.errors import BadInput, suggestion
from berth.model.wire.base import Json
from berth.model.wire.decoding import decode_leniently, decode_strictly, note, spell, unknown_fields

W = TypeVar("W")


def decode_checked(raw: Json, schema: type[W]) -> tuple[W, list[str]]:
    """Raise for a field that is nearly a known one. Others may come from a newer Kubernetes, so they only warn.

    The warnings are for those fields that the object does not carry into the model by itself.
    """
    if (written := decode_strictly(raw, schema)) is not None:
        return written, []
    unknown = unknown_fields(raw, schema)
    for field in unknown:
        if hint := _hint(field.name, field.known):
            raise BadInput(f'unknown field "{field.name}"{hint}', *filter(None, [spell(field.parent)]))
    written = decode_leniently(raw, schema)
    paths = (spell((*field.parent, field.name)) for field in note(written, unknown))
    return written, [f"the field {path} is unknown to berth, and was not taken into account" for path in paths]


@lru_cache(maxsize=1024)
def _hint(name: str, known: frozenset[str]) -> str:
    return suggestion(name, sorted(known), cutoff=0.8)
