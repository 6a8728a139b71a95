"""Calls to a running berth."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import Any, TypeVar

import grpc
import msgspec
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from berth.cli.options import Connection
from berth.client import Client
from berth.manifests.reader import Reader
from berth.model.config import Config, parse_config
from berth.model.errors import BadInput, NotFound
from berth.questions.answers import Cause, RecordedDecision
from berth.questions.server_settings import ServerSettings, SettingsOwner, add_served, note_unknown_workloads
from berth.rpc.addresses import is_local

T = TypeVar("T")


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


def read_server(reader: Reader, connection: Connection, *, with_workloads: bool) -> Config:
    config = Config()
    with calling(connection) as client:
        listing = client.workloads() if with_workloads else iter(())  # it runs while the snapshot is read
        for part in client.snapshot():
            reader.read(part.document.encode(), connection.server, existing=True)
            config = parse_config(json.loads(part.config)) if part.config else config
        try:
            add_served(reader, [part.document for part in listing])
        except grpc.RpcError as error:
            note_unknown_workloads(reader, _why_not(error))
    return config


def read_server_settings(connection: Connection, owner: SettingsOwner) -> ServerSettings:
    with calling(connection) as client:
        try:
            told = client.estimator_settings() if owner == "estimator" else client.rebalancer_settings()
        except grpc.RpcError as error:
            return ServerSettings.unknown(owner, _why_not(error))
    return from_message(told, ServerSettings)


def _why_not(error: grpc.RpcError) -> str:
    if error.code() is grpc.StatusCode.UNIMPLEMENTED:
        return "the server is of an older version; upgrade it, or give them with -f"
    return error.details() or error.code().name


def reported_troubles(connection: Connection) -> list[Cause]:
    with calling(connection) as client:
        try:
            return [Cause(trouble.reason, trouble.message) for trouble in client.troubles()]
        except grpc.RpcError as error:
            return [Cause("NotReported", f"the server does not say how its services are: {error.code().name}")]


def recorded_decision(connection: Connection, uid: str) -> RecordedDecision | None:
    with contextlib.suppress(NotFound), calling(connection) as client:
        return from_message(client.decision(uid), RecordedDecision)
    return None
