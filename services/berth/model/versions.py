"""Which releases of Kubernetes berth knows."""

from __future__ import annotations

import re

NEWEST_KNOWN = (1, 38)


def newer_server_warning(server_version: str) -> str:
    """Empty unless the version, such as `v1.39.2-gke.100`, is of a later release than berth knows."""
    release = re.match(r"v?([0-9]{1,9})\.([0-9]{1,9})", server_version)
    if not release or (int(release[1]), int(release[2])) <= NEWEST_KNOWN:
        return ""
    major, minor = NEWEST_KNOWN
    return (
        f"the API server is {server_version}, and berth knows Kubernetes up to {major}.{minor}: "
        "it names the fields that it does not know, but cannot see other changes to scheduling"
    )
