"""Reading the cluster of a running berth, for a question that the command answers itself."""

from __future__ import annotations

import json

import grpc

from berth.cli.options import Connection
from berth.cli.remote import calling, from_message
from berth.manifests.reader import Reader
from berth.model.config import Config, parse_config
from berth.questions.server_settings import ServerSettings, SettingsOwner, add_served, note_unknown_workloads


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
