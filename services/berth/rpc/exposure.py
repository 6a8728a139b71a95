"""The rule for listening beyond this machine: prove who may call, or say --insecure."""

from __future__ import annotations

from berth.model.errors import BadInput
from berth.rpc.addresses import is_local
from berth.rpc.settings import Settings


def check_exposure(name: str, settings: Settings, address: str) -> None:
    if is_local(address) or settings.insecure:
        return
    if name == "gateway" and not (settings.tls and settings.tokens):
        raise BadInput(f"listening on {address} needs --tls and --tokens, or an explicit --insecure")
    if name != "gateway" and not settings.peer_tls:
        raise BadInput(f"listening on {address} needs --peer-tls, or an explicit --insecure")
