"""Who must wait after a 429.

A 429 may come from one kind's watch cache, or from one namespace's webhook, and then says nothing about other requests.
So Retry-After holds for the request's scope. Only when the server itself turns away one new scope after another, and
serves nothing in between, is it overloaded: then every request waits.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

from berth.cluster.replies import Reply

SPREAD_SECONDS = 1.0  # of the writes that one 429 has held back, or together they would cause the next

_SHORTEST_WAIT, _DEFAULT_WAIT, _LONGEST_WAIT = 0.1, 1.0, 60.0
_SCOPES_THAT_MEAN_OVERLOAD = 3
_FORGET_SECONDS = 60.0


class Scope(NamedTuple):
    method: str
    api: str  # the group and version
    namespace: str
    resource: str  # with its subresource


class Wait(NamedTuple):
    until: float  # on the monotonic clock
    reply: Reply  # the 429 that asked for it


def scope_of(method: str, path: str) -> Scope:
    parts = path.strip("/").split("/")
    api_length = 2 if parts[0] == "api" else 3
    api, rest = "/".join(parts[:api_length]), parts[api_length:]
    namespace = ""
    if len(rest) > 2 and rest[0] == "namespaces":
        namespace, rest = rest[1], rest[2:]
    without_name = rest[:1] + rest[2:]
    return Scope(method, api, namespace, "/".join(without_name))


class Throttle:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._waits: dict[Scope, Wait] = {}  # kept for a while after they end, to tell a new scope from a known one
        self._overload: Wait | None = None
        self._new_scopes_in_a_row = 0
        self._tidied_at = clock()

    def wait_for(self, method: str, path: str) -> Wait | None:
        """What holds such a request back now, if anything does."""
        if not (self._waits or self._overload):
            return None
        now = self._clock()
        self._tidy(now)
        waits = self._waits.get(scope_of(method, path)), self._overload
        return max((wait for wait in waits if wait and wait.until > now), key=lambda wait: wait.until, default=None)

    def served(self) -> None:
        """The server has looked at a request."""
        self._new_scopes_in_a_row = 0

    def throttled(self, method: str, path: str, reply: Reply, retry_after: str) -> None:
        now, scope = self._clock(), scope_of(method, path)
        asked = float(retry_after) if retry_after.isascii() and retry_after.isdecimal() else _DEFAULT_WAIT
        seconds = min(max(asked, _SHORTEST_WAIT), _LONGEST_WAIT)
        earlier = self._waits.get(scope)
        self._waits[scope] = _longer(earlier, Wait(now + seconds, reply))
        if earlier or not reply.is_from_flow_control:
            return
        self._new_scopes_in_a_row += 1
        if self._new_scopes_in_a_row >= _SCOPES_THAT_MEAN_OVERLOAD:
            # A second more for each further sign, so that a few throttled kinds cost the others little.
            pause = min(seconds, self._new_scopes_in_a_row - _SCOPES_THAT_MEAN_OVERLOAD + 1)
            self._overload = _longer(self._overload, Wait(now + pause, reply))

    def _tidy(self, now: float) -> None:
        if self._overload and self._overload.until <= now:
            self._overload = None
        if now > self._tidied_at + _FORGET_SECONDS:
            self._waits = {scope: wait for scope, wait in self._waits.items() if wait.until + _FORGET_SECONDS > now}
            self._tidied_at = now


def _longer(earlier: Wait | None, new: Wait) -> Wait:
    return earlier if earlier and earlier.until > new.until else new
