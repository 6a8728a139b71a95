"""gRPC servers and channels, set up alike at both ends."""

from __future__ import annotations

import ssl
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import grpc

from berth.model.errors import BadInput
from berth.model.files import read_file
from berth.model.limits import MAX_MESSAGE_BYTES

_BOTH_ENDS: list[tuple[str, Any]] = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
]
_SERVER = [
    *_BOTH_ENDS,
    ("grpc.so_reuseport", 0),  # or two servers would share a port unnoticed
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.max_connection_age_ms", 300_000),  # clients look up DNS again, and so find new replicas
]
CHANNEL_OPTIONS = [
    *_BOTH_ENDS,
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    ("grpc.dns_min_time_between_resolutions_ms", 1_000),
]
_PEER = [*CHANNEL_OPTIONS, ("grpc.lb_policy_name", "round_robin")]
_PING_MS = 6_000  # a server of any release hangs up on a client that pings more often than every 5 s
_SILENCE_MS = 4_000


def new_server(interceptors: Sequence[grpc.aio.ServerInterceptor] = ()) -> grpc.aio.Server:
    return grpc.aio.server(interceptors=interceptors, options=_SERVER)


def listen(server: grpc.aio.Server, address: str, tls: Path | None, *, mutual: bool) -> int:
    """Bind the server to the address, and return the port."""
    credentials = _server_credentials(tls, mutual) if tls else None
    try:
        return server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
    except RuntimeError:
        raise BadInput(f"cannot listen on {address}: it is in use, or not an address of this machine") from None


def peer_channel(address: str, tls: Path | None) -> grpc.aio.Channel:
    """A channel that spreads its calls over the replicas behind the address."""
    return _channel(address, tls, _PEER)


def impatient_channel(address: str, tls: Path | None) -> grpc.aio.Channel:
    """A peer channel for calls that a person waits for. It soon gives up on a replica that is frozen or cut off.

    gRPC's own threads answer pings, so a service that is only busy is waited for.
    """
    options = dict(_PEER) | {
        "grpc.keepalive_time_ms": _PING_MS,
        "grpc.keepalive_timeout_ms": _SILENCE_MS,
        "grpc.http2.ping_timeout_ms": _SILENCE_MS,  # without it, gRPC waits a minute whatever the line above says
        "grpc.min_reconnect_backoff_ms": _SILENCE_MS,  # despite its name, how long connecting may take
    }
    return _channel(address, tls, list(options.items()))


def provider_channel(address: str, tls: Path | None) -> grpc.aio.Channel:
    """Without keepalive pings, for which a Go server closes the connection unless it is told not to."""
    return _channel(address, tls, [option for option in CHANNEL_OPTIONS if "keepalive" not in option[0]])


def _channel(address: str, tls: Path | None, options: list[tuple[str, Any]]) -> grpc.aio.Channel:
    options = [*options, ("grpc.enable_http_proxy", 0)]
    if tls is None:
        return grpc.aio.insecure_channel(address, options)
    key, certificate = read_key_pair(tls)
    credentials = grpc.ssl_channel_credentials(read_file(tls / "ca.crt"), key, certificate)
    return grpc.aio.secure_channel(address, credentials, options)


def read_key_pair(folder: Path) -> tuple[bytes, bytes]:
    """The key and certificate in the folder, checked here because gRPC would only say that it failed to bind."""
    pair = read_file(folder / "tls.key"), read_file(folder / "tls.crt")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(folder / "tls.crt", folder / "tls.key", password="")
    except OSError as error:
        raise BadInput(f"tls.crt and tls.key are not a certificate and its key ({error})", str(folder)) from None
    return pair


def _server_credentials(folder: Path, mutual: bool) -> grpc.ServerCredentials:
    """Credentials that follow the files, so that a renewed certificate needs no restart."""

    def read() -> tuple[list[tuple[bytes, bytes]], bytes | None]:
        return [read_key_pair(folder)], read_file(folder / "ca.crt") if mutual else None

    current = read()

    def renewed() -> Any:
        """gRPC asks before each handshake. Taking a configuration while other handshakes begin can crash it."""
        nonlocal current
        try:
            latest = read()
        except BadInput:
            return None  # caught in the middle of a renewal: keep the certificate that we have
        if latest == current:
            return None
        current = latest
        return grpc.ssl_server_certificate_configuration(*latest)

    first = grpc.ssl_server_certificate_configuration(*current)
    return grpc.dynamic_ssl_server_credentials(first, renewed, require_client_authentication=mutual)
