"""Answers one question that came over gRPC. `berth.rpc.what_if` runs it as a process of its own."""

from __future__ import annotations

import asyncio
import gc
import pickle
import sys
import time
from typing import Any

from google.protobuf.json_format import MessageToDict, ParseDict

from berth.answers.question import Answer, Question
from berth.answers.size import AnswerTooLarge, check_bytes, check_outages, check_text
from berth.cli.asking import answer
from berth.manifests.assembly import assemble
from berth.manifests.reader import IN_A_CALL, Reader
from berth.model.errors import BadInput, Unavailable, status_of
from berth.model.limits import MAX_OBJECTS
from berth.model.strict import convert
from berth.rpc.objects import documents_of
from berth.rpc.what_if import Job
from berth.store.decisions import decision_json
from berth.store.opening import open_store
from berth.store.replica import Replica
from berth.telemetry import tracing


async def _respond(job: Job) -> bytes:
    request: Any = job.request
    settings, reader, live = job.settings, Reader(), not request.subject.isolated
    documents = documents_of(request.subject.objects)
    request.ClearField("subject")
    asked = MessageToDict(request)
    asked |= asked.pop("whatIf", {}) | {"limits": {**settings.limits, **asked.get("limits", {})}}
    asked |= {"served": live, "otherSchedulers": settings.other_schedulers, "inACall": True}
    question = convert(asked, Question)
    async with open_store(settings) as store:
        if live:
            replica, reader.taken_at = await Replica.load(store), time.time()
            reader.add_model(replica.contents(), "the cluster")
            if own_file := {"estimate": settings.node_groups, "rebalance": settings.policy}.get(job.verb):
                reader.read_path(own_file)
        served, taken_at = len(reader), reader.taken_at
        for document in documents:
            reader.read(document, IN_A_CALL)
        if len(reader) - served > MAX_OBJECTS:
            raise BadInput(f"one call may bring {MAX_OBJECTS:,} objects")
        if question.lose_each:
            check_outages(assemble(reader), question.lose_each, with_coming_nodes=job.verb == "estimate")
        found: Answer = answer(job.verb, reader, settings.config, question)
        if live and job.verb == "why" and found["node"]:
            found["recorded"] = await decision_json(store, found["uid"])
    check_text(found)
    response: Any = ParseDict(found, job.response())
    if live:
        response.snapshot.taken_at.FromMilliseconds(int(taken_at * 1000))
        response.snapshot.age_seconds, response.snapshot.position = time.time() - taken_at, replica.position
    message: bytes = response.SerializeToString()
    check_bytes(len(message))
    return message


def main() -> None:
    gc.disable()
    job: Job = pickle.load(sys.stdin.buffer)
    channel, sys.stdout = sys.stdout.buffer, sys.stderr  # a plugin may print
    if job.verb == "why":
        tracing.configure("worker")  # for the trace id
    try:
        channel.write(b"OK\n" + asyncio.run(_respond(job)))
    except AnswerTooLarge as error:
        channel.write(f"RESOURCE_EXHAUSTED\n{error}".encode())
    except (BadInput, Unavailable) as error:
        channel.write(f"{status_of(error)}\n{error}".encode())
    channel.flush()


if __name__ == "__main__":
    main()
