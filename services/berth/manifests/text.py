"""From the bytes of a file to its documents, each as JSON. The content decides the format."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator

import msgspec

from berth.model.errors import BadInput
from berth.model.wire.base import Json

_MARKS = (codecs.BOM_UTF32_LE, "utf-32"), (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16")
_DUMPED_LOGS = re.compile(rb"^==== START logs for .*?^==== END logs for [^\n]*$", re.MULTILINE | re.DOTALL)
_STARTS_AS_JSON = re.compile(rb'\s*(\{\s*["}]|\[)')
_SPACE = re.compile(r"\s*")


def documents(data: bytes) -> Iterator[Json]:
    data = _as_utf8(data)
    if not _STARTS_AS_JSON.match(data):
        yield from _yaml(data)
        return
    try:
        yield msgspec.json.decode(data, type=msgspec.Raw)
    except RecursionError:
        raise BadInput("nested too deeply") from None
    except msgspec.DecodeError:
        yield from _several(_DUMPED_LOGS.sub(b"", data))


def _as_utf8(data: bytes) -> bytes:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if not encoding and b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        if encoding:
            return data.decode(encoding).encode()
        if not data.isascii():
            data.decode()
    except UnicodeError as error:
        kind = "compressed, or not text" if data.startswith((b"\x1f\x8b", b"PK")) else "not UTF-8 or UTF-16"
        raise BadInput(f"the file is {kind} (byte {getattr(error, 'start', 0)})") from None
    return data.removeprefix(codecs.BOM_UTF8)


def _several(data: bytes) -> list[Json]:
    """JSON documents one after another, as `kubectl cluster-info dump` prints them."""
    import json  # only such a dump needs it

    text, found, at = data.decode(), list[Json](), 0
    decode = json.JSONDecoder().raw_decode
    try:
        while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            end = decode(text, at)[1]
            found.append(text[at:end].encode())
            at = end
    except RecursionError:
        raise BadInput("nested too deeply") from None
    except ValueError as error:
        if re.search(rb"^---", data, re.MULTILINE):
            return list(_yaml(data))
        raise BadInput(f"not valid JSON: {error}") from None
    return found


def _yaml(data: bytes) -> Iterator[Json]:
    from berth.manifests.yaml_text import yaml_documents  # PyYAML is slow to import

    return yaml_documents(_DUMPED_LOGS.sub(b"", data))
