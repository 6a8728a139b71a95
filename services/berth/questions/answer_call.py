"""Answers one question that came over gRPC: in a fork of a worker, or as the process that `calls` starts for it."""

from __future__ import annotations

import asyncio
import copy
import gc
import pickle
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from google.protobuf.json_format import MessageToDict, ParseDict

from berth.manifests.reader import IN_A_CALL, Reader
from berth.model.errors import BadInput, Unavailable
from berth.model.limits import MAX_OBJECTS
from berth.model.strict import convert
from berth.questions.answers import Answer
from berth.questions.calls import Job, failure
from berth.questions.peers import FromPeers, from_peers
from berth.questions.question import Call
from berth.questions.requests import Request
from berth.questions.size import AnswerTooLarge, check_bytes, check_text
from berth.rpc.objects import documents_of
from berth.store.opening import open_store
from berth.store.replica import Replica
from berth.v1.worker_pb2 import AskResponse

if TYPE_CHECKING:
    from berth.questions.world import Loaded


class Served(NamedTuple):
    position: int  # in the log
    taken_at: float
    from_peers: FromPeers
    loaded: Loaded | None = None


def request_of(job: Job) -> Request:
    """All but the objects. Raises BadInput."""
    message = copy.copy(job.request)
    for field in ("objects", "change"):
        message.subject.ClearField(field)
    fields = MessageToDict(message)
    fields |= fields.pop("subject", {}) | fields.pop("whatIf", {})
    fields["served"] = not fields.pop("isolated", False)
    request: Request = convert(fields, job.question.request)
    return request


def outcome_of(job: Job, read_served: Callable[[Reader], Served]) -> bytes:
    """`read_served` gives the reader the served cluster's own objects. It is not called for an isolated question."""
    try:
        return b"OK\n" + _response(job, read_served)
    except AnswerTooLarge as error:
        return f"RESOURCE_EXHAUSTED\n{error}".encode()
    except (BadInput, Unavailable) as error:
        return failure(error)


def _response(job: Job, read_served: Callable[[Reader], Served]) -> bytes:
    question, subject = job.question, job.request.subject
    objects, change = (documents_of(part) if job.brings_objects else [] for part in (subject.objects, subject.change))
    request, server_settings = request_of(job), job.server_settings
    reader = Reader(request.scope.default_namespace)
    if served := read_served(reader) if job.is_served else None:
        reader.taken_at, server_settings = served.taken_at, served.from_peers.server_settings
        served.from_peers.add_to(reader)
        reader.begin_change()
    if server_settings and question.with_settings:
        request = question.with_settings(request, server_settings)
    _read_brought(reader, objects, change)
    if question.prepare_call:
        request = question.prepare_call(request, Call(job.settings, reader, served=job.is_served))
    response = _as_message(question.ask(reader, job.settings.config, request, served and served.loaded), job)
    if served:
        response.snapshot.taken_at.FromMilliseconds(int(served.taken_at * 1000))
        response.snapshot.age_seconds, response.snapshot.position = time.time() - served.taken_at, served.position
    encoded: bytes = response.SerializeToString()
    check_bytes(len(encoded))
    return encoded


def _read_brought(reader: Reader, objects: list[bytes], change: list[bytes]) -> None:
    served = len(reader)
    for document in objects:
        reader.read(document, IN_A_CALL)
    reader.begin_change()
    for document in change:
        reader.read(document, IN_A_CALL)
    if len(reader) - served > MAX_OBJECTS:
        raise BadInput(f"one call may bring {MAX_OBJECTS:,} objects")


def _as_message(answer: Answer, job: Job) -> Any:
    check_text(answer)
    if job.response is AskResponse:
        return AskResponse(json=msgspec.json.encode(answer).decode())
    return ParseDict(msgspec.to_builtins(answer), job.response())


async def _load(job: Job, reader: Reader) -> Served:
    asking = asyncio.create_task(from_peers(job, request_of(job)))
    async with open_store(job.settings) as store:
        replica, taken_at = await Replica.load(store), time.time()
    reader.add_model(replica.contents(), "the cluster")
    return Served(replica.position, taken_at, await asking)


def main() -> None:
    gc.disable()
    job: Job = pickle.load(sys.stdin.buffer)
    channel, sys.stdout = sys.stdout.buffer, sys.stderr  # a plugin may print
    channel.write(outcome_of(job, lambda reader: asyncio.run(_load(job, reader))))
    channel.flush()


if __name__ == "__main__":
    main()
