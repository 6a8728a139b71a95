"""Addresses as berth spells them: HOST:PORT, [IPV6]:PORT or unix:PATH."""

from __future__ import annotations

import ipaddress

from berth.model.errors import BadInput

UNIX = "unix:"


def split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not (port.isascii() and port.isdigit()) or int(port) > 65535:
        raise BadInput(f'expected HOST:PORT, got "{address}"')
    return host.strip("[]"), int(port)


def to_bind(address: str) -> tuple[str | None, int]:
    """For asyncio, to which :: is IPv6 alone. As in gRPC, it is here every address of each family that there is."""
    host, port = split(address)
    return None if host == "::" else host, port


def is_local(address: str) -> bool:
    """Whether only this machine can reach the address. A name other than localhost is not trusted to be."""
    if address.startswith(UNIX):
        return True
    host, _ = split(address)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
