"""What came of a request to the API server."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

import msgspec


class RequestOutcome(Enum):
    DONE = "done"
    # The server considered the request and did not act on it: a 4xx.
    REFUSED = "refused"
    # The request was never considered, and cannot land later: no connection, throttled, or not signed in. Try again.
    DEFERRED = "deferred"
    # It may have landed, or may yet: a timeout, a cut connection or a 5xx.
    UNKNOWN = "unknown"


class _Cause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct):
    causes: list[_Cause] = []


class Status(msgspec.Struct):
    kind: str = ""
    code: int = 0
    message: str = ""
    details: _Details | None = None


class Reply(NamedTuple):
    outcome: RequestOutcome
    status: int  # 0 if no answer came; the body then says why
    body: bytes
    seconds: float = 0.0  # the round trip of a request that succeeded, if it was timed
    met_overload: bool = False  # the server's flow control turned this request away, at least once
    held_back: bool = False  # it waited for the Retry-After of a 429, which may have been another request's

    @classmethod
    def of(cls, status: int, body: bytes, seconds: float = 0.0) -> Reply:
        if 200 <= status < 300:
            return cls(RequestOutcome.DONE, status, body, seconds)
        if status >= 500 or status == 408:
            return cls(RequestOutcome.UNKNOWN, status, body)
        refusal = cls(RequestOutcome.REFUSED, status, body)
        throttled = status == 429 and "DisruptionBudget" not in refusal.causes
        return cls(RequestOutcome.DEFERRED, status, body) if throttled or status == 401 else refusal

    @property
    def ok(self) -> bool:
        return self.outcome is RequestOutcome.DONE

    @property
    def message(self) -> str:
        """Never empty."""
        return self._status().message or self.body[:300].decode(errors="replace").strip() or "no reason was given"

    @property
    def summary(self) -> str:
        """Short enough for a pod's condition."""
        return f"{self.status or 'no answer'}: {self.message[:300]}"

    @property
    def is_from_flow_control(self) -> bool:
        """Priority and Fairness answers in plain text. A Status comes from behind it: from a webhook, or storage."""
        return self.status == 429 and self._status().kind != "Status"

    @property
    def causes(self) -> list[str]:
        details = self._status().details
        return [cause.reason for cause in details.causes] if details else []

    def _status(self) -> Status:
        try:
            return msgspec.json.decode(self.body, type=Status)
        except msgspec.DecodeError:
            return Status()


class ApiError(Exception):
    """A request that failed, where the caller cannot go on without it."""

    def __init__(self, path: str, reply: Reply, verb: str = "read") -> None:
        super().__init__(f"cannot {verb} {path}: {reply.status or 'no answer'}: {reply.message}")
        self.reply = reply


class Expired(ApiError):
    """The server no longer has the version that a list or watch goes on from. List again."""


def read_error(path: str, reply: Reply) -> ApiError:
    return Expired(path, reply) if reply.status == 410 else ApiError(path, reply)
