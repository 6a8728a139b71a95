"""Short digests that are the same in every process and release."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hashlib import blake2b


def short_digest(data: bytes, size: int) -> bytes:
    """BLAKE2b, of so many bytes."""
    return _blake2b()(data, digest_size=size).digest()


@cache
def _blake2b() -> type[blake2b]:
    from hashlib import blake2b  # it loads OpenSSL, and most commands need no digest

    return blake2b
