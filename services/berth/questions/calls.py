"""Questions over gRPC. Each gets a process of its own, at low priority, so that it cannot delay a bind or overrun.

The process gives back an *outcome*: a line `CODE [REASON]`, then the response or the error's text.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import pickle
import sys
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

import grpc
from google.protobuf.message import Message

from berth.model.errors import BadInput, Unavailable, status_of
from berth.model.limits import WHAT_IF_SECONDS, WHAT_IFS_AT_ONCE
from berth.questions.question import Question
from berth.questions.server_settings import ServerSettings
from berth.rpc.errors import Context, abort
from berth.rpc.settings import Settings

log = logging.getLogger(__name__)

M = TypeVar("M", bound=Message)
_CHILD = "berth.questions.answer_call"


class Job(NamedTuple):
    question: Question[Any, Any]
    request: Any  # a message that has a subject
    response: type[Message]
    settings: Settings
    server_settings: ServerSettings | None  # None if they are another service's

    @property
    def is_served(self) -> bool:
        return not self.request.subject.isolated

    @property
    def brings_objects(self) -> bool:
        subject = self.request.subject
        return any(part.items or part.manifests for part in (subject.objects, subject.change))


def failure(error: BadInput | Unavailable) -> bytes:
    reason = error.reason if isinstance(error, BadInput) else ""
    return f"{status_of(error)} {reason}\n{error}".encode()


async def in_a_new_process(job: Job) -> bytes | None:
    """The outcome. None if the process crashed."""
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(sys.executable, "-m", _CHILD, stdin=pipe, stdout=pipe)
    try:
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, child.pid, 19)
        outcome, _ = await child.communicate(pickle.dumps(job))
    finally:
        if child.returncode is None:
            child.kill()
    if child.returncode:
        log.error("the process for a question ended with %d", child.returncode)
        return None
    return outcome


class QuestionCalls:
    def __init__(self, settings: Settings, answer: Callable[[Job], Awaitable[bytes | None]] = in_a_new_process) -> None:
        self._settings, self._answer = settings, answer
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
            await context.send_initial_metadata(())  # tells the gateway that the question is being worked on
            async with asyncio.timeout(WHAT_IF_SECONDS):
                outcome = await self._answer(Job(question, request, response, self._settings, server_settings))
        except TimeoutError:
            outcome = f"DEADLINE_EXCEEDED\na question may take {WHAT_IF_SECONDS} s; ask this one with the CLI".encode()
        finally:
            self._running -= 1
        status, _, body = (outcome or b"INTERNAL\ninternal error; see the service's log").partition(b"\n")
        code, _, reason = status.decode().partition(" ")
        if code != "OK":
            await abort(context, grpc.StatusCode[code], body.decode(), reason)
        return response.FromString(body)
