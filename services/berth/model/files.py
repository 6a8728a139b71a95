"""Files that a user names. One that cannot be read is bad input."""

from __future__ import annotations

from pathlib import Path

from berth.model.errors import BadInput


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise file_error(error, path) from None


def file_error(error: OSError, path: Path | str) -> BadInput:
    return BadInput(error.strerror or str(error), str(path))
