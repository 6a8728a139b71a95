"""Questions over gRPC. Each gets a process of its own, at low priority, so that it cannot delay a bind or overrun."""

from __future__ import annotations

import asyncio
import contextlib
import os
import pickle
import sys
from typing import Any, NamedTuple, TypeVar

import grpc
from google.protobuf.message import Message

from berth.model.limits import WHAT_IF_SECONDS, WHAT_IFS_AT_ONCE
from berth.questions.question import Question
from berth.questions.server_settings import ServerSettings
from berth.rpc.errors import Context, abort
from berth.rpc.settings import Settings

M = TypeVar("M", bound=Message)
_CHILD = "berth.questions.answer_call"


class Job(NamedTuple):
    question: Question[Any, Any]
    request: Message
    response: type[Message]
    settings: Settings
    server_settings: ServerSettings | None  # None if they are another service's


class QuestionCalls:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._running = 0

    async def ask(
        self,
        question: Question[Any, Any],
        request: Message,
        response: type[M],
        context: Context,
        server_settings: ServerSettings | None = None,
    ) -> M:
        if self._running >= WHAT_IFS_AT_ONCE:
            message = f"{WHAT_IFS_AT_ONCE} questions are being answered; try again"
            await abort(context, grpc.StatusCode.RESOURCE_EXHAUSTED, message, "Busy")
        self._running += 1
        try:
            async with asyncio.timeout(WHAT_IF_SECONDS):
                status, body = await _answered(Job(question, request, response, self._settings, server_settings))
        except TimeoutError:
            status, body = (
                "DEADLINE_EXCEEDED",
                f"a question may take {WHAT_IF_SECONDS} s; ask this one with the CLI".encode(),
            )
        finally:
            self._running -= 1
        code, _, reason = status.partition(" ")
        if code != "OK":
            await abort(context, grpc.StatusCode[code], body.decode(), reason)
        return response.FromString(body)


async def _answered(job: Job) -> tuple[str, bytes]:
    """The child reads the job, and writes a line `CODE [REASON]`, then the response or the error's text."""
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(sys.executable, "-m", _CHILD, stdin=pipe, stdout=pipe)
    try:
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, child.pid, 19)
        status, _, body = (await child.communicate(pickle.dumps(job)))[0].partition(b"\n")
    finally:
        if child.returncode is None:
            child.kill()
    return (status.decode(), body) if child.returncode == 0 else ("INTERNAL", b"internal error; see the service's log")
