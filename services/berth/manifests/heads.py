"""What a document says of its kind and its name, read without decoding the rest."""

from typing import Any

import msgspec

from berth.model.wire.base import Json, decode_loosely
from berth.model.wire.selectors import Name


class Head(msgspec.Struct, rename="camel"):
    api_version: str | None = None
    kind: str | None = None
    items: list[msgspec.Raw] | dict[str, msgspec.Raw] | str | None = None


class _Name(msgspec.Struct, gc=False):
    name: Name
    namespace: str = ""
    uid: msgspec.Raw = msgspec.Raw()


class Named(msgspec.Struct, rename="camel", gc=False):
    metadata: _Name
    api_version: str = ""
    kind: str = ""
    items: msgspec.Raw = msgspec.Raw()

    def is_a_pod(self, lists_version: str, lists_kind: str) -> bool:
        return (self.kind or lists_kind) == "Pod" and (self.api_version or lists_version) == "v1"


_decode_head = msgspec.json.Decoder(Head).decode
decode_named = msgspec.json.Decoder(Named).decode
_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


def head_of(raw: Json) -> Head:
    is_array = bytes(memoryview(raw)[:1]) == b"["
    return Head(kind="List", items=_decode_items(raw)) if is_array else _decode_head(raw)


def head_of_only_document(data: bytes) -> Head | None:
    """A large input is mostly one JSON object in ASCII, which needs no scan for where its documents end."""
    try:
        return _decode_head(data) if data.isascii() else None
    except (msgspec.DecodeError, RecursionError):
        return None


def named_or_none(item: msgspec.Raw) -> Named | None:
    try:
        return decode_named(item)
    except (ValueError, RecursionError):
        return None


def metadata_in(raw: Json) -> dict[str, Any]:
    metadata = decode_loosely(raw).get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def name_in(raw: Json) -> str:
    """As much as a faulty object says of its name."""
    known = metadata_in(raw)
    return "/".join(str(known[key]) for key in ("namespace", "name") if known.get(key))
