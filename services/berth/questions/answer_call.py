"""Answers one question that came over gRPC. `berth.questions.calls` runs it as a process of its own."""

from __future__ import annotations

import asyncio
import gc
import pickle
import sys
import time
from typing import Any

import msgspec
from google.protobuf.json_format import MessageToDict, ParseDict
from msgspec.structs import replace

from berth.manifests.reader import IN_A_CALL, Reader
from berth.model.errors import BadInput, Unavailable, status_of
from berth.model.limits import MAX_OBJECTS
from berth.model.strict import convert
from berth.questions.answers import RecordedDecision, WhyAnswer
from berth.questions.calls import Job
from berth.questions.peers import settings_of, workloads_of_watcher
from berth.questions.question import Call
from berth.questions.requests import Request
from berth.questions.server_settings import add_served, note_unknown_workloads
from berth.questions.size import AnswerTooLarge, check_bytes, check_text
from berth.rpc.objects import documents_of
from berth.rpc.settings import Settings
from berth.store.decisions import decision_json
from berth.store.opening import open_store
from berth.store.replica import Replica
from berth.store.store import Store
from berth.telemetry import tracing


def _request_of(job: Job) -> Request:
    """Takes the objects out of the message."""
    message: Any = job.request
    for field in ("objects", "change", "isolated"):
        message.subject.ClearField(field)
    fields = MessageToDict(message)
    fields |= fields.pop("subject", {}) | fields.pop("whatIf", {})
    request: Request = convert(fields, job.question.request)
    return request


async def _read_served(reader: Reader, store: Store, settings: Settings, *, with_workloads: bool) -> Replica:
    listing = asyncio.create_task(workloads_of_watcher(settings)) if with_workloads else None
    replica, reader.taken_at = await Replica.load(store), time.time()
    reader.add_model(replica.contents(), "the cluster")
    try:
        add_served(reader, await listing if listing else ())
    except Unavailable as error:
        note_unknown_workloads(reader, str(error))
    return replica


async def _respond(job: Job) -> bytes:
    message: Any = job.request
    question, settings, subject, live = job.question, job.settings, message.subject, not message.subject.isolated
    objects, change = documents_of(subject.objects), documents_of(subject.change)
    brings_objects = any(part.items or part.manifests for part in (subject.objects, subject.change))
    request, server_settings = replace(_request_of(job), served=live), job.server_settings
    reader = Reader(request.scope.default_namespace)
    async with open_store(settings) as store:
        if live:
            with_workloads = brings_objects or question.needs_workloads(request)
            replica = await _read_served(reader, store, settings, with_workloads=with_workloads)
            if question.settings_from:
                server_settings = server_settings or await settings_of(settings, question.settings_from)
                server_settings.add_to(reader)
            reader.begin_change()
        if server_settings and question.with_settings:
            request = question.with_settings(request, server_settings)
        served, taken_at = len(reader), reader.taken_at
        for document in objects:
            reader.read(document, IN_A_CALL)
        reader.begin_change()
        for document in change:
            reader.read(document, IN_A_CALL)
        if len(reader) - served > MAX_OBJECTS:
            raise BadInput(f"one call may bring {MAX_OBJECTS:,} objects")
        if question.prepare_call:
            request = question.prepare_call(request, Call(settings, reader, served=live))
        answer = question.ask(reader, settings.config, request)
        if live and isinstance(answer, WhyAnswer) and answer.node:
            tracing.configure("worker")  # for the trace id
            answer.recorded = msgspec.convert(await decision_json(store, answer.uid), RecordedDecision | None)
    check_text(answer)
    response: Any = ParseDict(msgspec.to_builtins(answer), job.response())
    if live:
        response.snapshot.taken_at.FromMilliseconds(int(taken_at * 1000))
        response.snapshot.age_seconds, response.snapshot.position = time.time() - taken_at, replica.position
    encoded: bytes = response.SerializeToString()
    check_bytes(len(encoded))
    return encoded


def main() -> None:
    gc.disable()
    job: Job = pickle.load(sys.stdin.buffer)
    channel, sys.stdout = sys.stdout.buffer, sys.stderr  # a plugin may print
    try:
        channel.write(b"OK\n" + asyncio.run(_respond(job)))
    except AnswerTooLarge as error:
        channel.write(f"RESOURCE_EXHAUSTED\n{error}".encode())
    except (BadInput, Unavailable) as error:
        reason = error.reason if isinstance(error, BadInput) else ""
        channel.write(f"{status_of(error)} {reason}\n{error}".encode())
    channel.flush()


if __name__ == "__main__":
    main()
