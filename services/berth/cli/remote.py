"""Calls to a running berth."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

import grpc
import msgspec
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError
from google.protobuf.message import Message

from berth.cli.options import Connection
from berth.client import Client
from berth.model.errors import BadInput, NotFound
from berth.questions.answers import Cause, RecordedDecision, WhyAnswer
from berth.questions.question import A, Question, R
from berth.rpc.addresses import is_local
from berth.v1.worker_pb2 import AskRequest

T = TypeVar("T")
_FAULTS_OF_THE_QUESTION = {grpc.StatusCode.NOT_FOUND: NotFound, grpc.StatusCode.INVALID_ARGUMENT: BadInput}


@contextlib.contextmanager
def calling(connection: Connection) -> Iterator[Client]:
    # A token never leaves this machine in the clear.
    tls = bool(connection.token) and not is_local(connection.server)
    try:
        with Client(connection.server, token=connection.token, authority=connection.authority, tls=tls) as client:
            yield client
    except grpc.RpcError as error:
        kind = NotFound if error.code() is grpc.StatusCode.NOT_FOUND else BadInput
        raise kind(f"{error.code().name}: {error.details()}", connection.server) from None


def as_json(message: Message) -> dict[str, Any]:
    return MessageToDict(message, always_print_fields_with_no_presence=True)


def from_message(message: Message, kind: type[T]) -> T:
    return msgspec.convert(as_json(message), kind)


def ask_server(question: Question[R, A], request: R, connection: Connection) -> A | None:
    """None if the server is older or busy, if no worker answers, or if the token may only read."""
    scope = {name: getattr(request, name) for name in ("namespace", "all_namespaces", "selector")}
    asked = getattr(AskRequest(), question.name).DESCRIPTOR
    fields = {name: getattr(request, name) for name in asked.fields_by_name if name != "subject"}
    with calling(connection) as client:
        try:
            answered = client.ask(ParseDict({question.name: {"subject": scope, **fields}}, AskRequest()))
        except ParseError:  # a name that is no Unicode
            return None
        except grpc.RpcError as error:
            if fault := _FAULTS_OF_THE_QUESTION.get(error.code()):
                raise fault(error.details() or "") from None
            return None
    return msgspec.json.decode(answered.json, type=question.answer)


def reported_troubles(connection: Connection) -> list[Cause]:
    with calling(connection) as client:
        try:
            return [Cause(trouble.reason, trouble.message) for trouble in client.troubles()]
        except grpc.RpcError as error:
            return [Cause("NotReported", f"the server does not say how its services are: {error.code().name}")]


def add_recorded_decision(connection: Connection, answer: WhyAnswer) -> None:
    """A worker gives it. Without one, the rest of the answer still holds."""
    with calling(connection) as client:
        try:
            answer.recorded = from_message(client.decision(answer.uid), RecordedDecision)
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.NOT_FOUND:
                answer.warnings.append(f"the recorded decision is left out: {error.details() or error.code().name}")
