"""Files that hold one document of settings."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from berth.manifests.text import documents
from berth.model.config import Config, parse_config
from berth.model.errors import BadInput
from berth.model.files import read_file
from berth.model.wire.base import decode_loosely


def one_document(data: bytes) -> Any:
    found = [decode_loosely(document) for document in documents(data)]
    if len(found) != 1:
        raise BadInput(f"expected one document, found {len(found)}")
    return found[0]


def read_document(path: Path) -> Any:
    data = read_file(path)
    try:
        return one_document(data)
    except BadInput as error:
        raise error.within(str(path)) from None


def read_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    document = read_document(path)
    try:
        return parse_config(document)
    except BadInput as error:
        raise error.within(str(path)) from None
