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

from berth.manifests.reader import IN_A_CALL, Reader
from berth.model.errors import BadInput, Unavailable, status_of
from berth.model.limits import MAX_OBJECTS
from berth.model.strict import convert
from berth.questions.answers import RecordedDecision, WhyAnswer
from berth.questions.calls import Job
from berth.questions.question import Call
from berth.questions.size import AnswerTooLarge, check_bytes, check_text
from berth.rpc.objects import documents_of
from berth.store.decisions import decision_json
from berth.store.opening import open_store
from berth.store.replica import Replica
from berth.telemetry import tracing


async def _respond(job: Job) -> bytes:
    message: Any = job.request
    question, settings, reader, live = job.question, job.settings, Reader(), not message.subject.isolated
    documents = documents_of(message.subject.objects)
    message.subject.ClearField("objects")
    message.subject.ClearField("isolated")
    fields = MessageToDict(message)
    fields |= fields.pop("subject", {}) | fields.pop("whatIf", {})
    request = convert(fields, question.request)
    async with open_store(settings) as store:
        if live:
            replica, reader.taken_at = await Replica.load(store), time.time()
            reader.add_model(replica.contents(), "the cluster")
            if question.served_file and (path := question.served_file(settings)):
                reader.read_path(path)
        served, taken_at = len(reader), reader.taken_at
        for document in documents:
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
        channel.write(f"{status_of(error)}\n{error}".encode())
    channel.flush()


if __name__ == "__main__":
    main()
