"""How long a pod waits before a write is tried again."""

from __future__ import annotations

import asyncio

LOG_LAG_SECONDS = 30.0  # for the log to show what a write made, or ran into. After that the write is tried again

_LONGEST_SECONDS = 30.0
_RETRIES_A_SECOND = 20


def now() -> float:
    """The binder's only clock, so that it can run in virtual time."""
    return asyncio.get_running_loop().time()


def backoff_seconds(failures: int, failing_pods: int) -> float:
    """It doubles from a second to half a minute, or further if so many pods fail that they would still be a flood."""
    return min(2.0 ** min(failures - 1, 20), max(_LONGEST_SECONDS, failing_pods / _RETRIES_A_SECOND))
