"""Who may call what."""

from __future__ import annotations

import hashlib
import logging
import time
from pathlib import Path

import grpc

from berth.model.errors import BadInput
from berth.model.files import read_file
from berth.v1.access_pb2 import SCOPE_ADMIN, SCOPE_PLAN, SCOPE_READ

log = logging.getLogger(__name__)

SCOPES: dict[str, int] = {"read": SCOPE_READ, "plan": SCOPE_PLAN, "admin": SCOPE_ADMIN}  # each includes those before it
_SHORTEST_TOKEN = 16
_REREAD_SECONDS = 1.0


def scope_name(scope: int) -> str:
    return next(name for name, known in SCOPES.items() if known == scope)


class Denied(Exception):
    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class Access:
    """The file has lines `SCOPE TOKEN`, and is followed as it changes. Without one, every caller is an admin."""

    def __init__(self, tokens: Path | None) -> None:
        self._path = tokens
        self._scopes = _read(tokens) if tokens else {}
        self._read_at = time.monotonic()

    def check(self, needed: int, authorization: str) -> int:
        """Gives the scope that the caller holds."""
        if needed not in SCOPES.values():
            raise Denied(grpc.StatusCode.PERMISSION_DENIED, "this method is for berth's own services")
        if self._path is None:
            return SCOPE_ADMIN
        self._refresh(self._path)
        scheme, _, token = authorization.partition(" ")
        held = self._scopes.get(_digest(token)) if scheme.lower() == "bearer" else None
        if held is None:
            raise Denied(grpc.StatusCode.UNAUTHENTICATED, "give a valid token, as `authorization: Bearer TOKEN`")
        if held < needed:
            raise Denied(grpc.StatusCode.PERMISSION_DENIED, f"this needs a token with the scope {scope_name(needed)}")
        return held

    def _refresh(self, path: Path) -> None:
        if time.monotonic() > self._read_at + _REREAD_SECONDS:
            self._read_at = time.monotonic()
            try:
                self._scopes = _read(path)
            except BadInput as error:
                self._scopes = {}  # an edit that was meant to revoke a token must not leave it working
                log.error("refusing every token: %s", error)


def _digest(token: str) -> bytes:
    """Looking up a digest takes a time that says nothing about the token."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _read(path: Path) -> dict[bytes, int]:
    lines = read_file(path).decode(errors="replace").splitlines()
    scopes = {}
    for number, words in enumerate(map(str.split, lines), 1):
        if words and not words[0].startswith("#"):
            if len(words) != 2 or words[0] not in SCOPES or len(words[1]) < _SHORTEST_TOKEN:
                problem = f"expected read, plan or admin, then a token of at least {_SHORTEST_TOKEN} characters"
                raise BadInput(problem, str(path), f"line {number}")
            scopes[_digest(words[1])] = SCOPES[words[0]]
    return scopes
