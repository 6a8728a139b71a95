"""The API server's version."""

from __future__ import annotations

import msgspec

from berth.cluster.client import ApiClient
from berth.cluster.reading import decode
from berth.cluster.replies import ApiError


class _Version(msgspec.Struct, rename="camel"):
    git_version: str = ""


async def read_server_version(api: ApiClient) -> str:
    """Empty if the server does not say, since nothing must wait for it."""
    try:
        return decode("/version", await api.get("/version", seconds=10), _Version).git_version
    except ApiError:
        return ""
