"""Which proxy leads to the API server, by the rules of kubectl, which are those of Go's net/http."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

from berth.model.errors import BadInput

SOCKS_SCHEMES = ("socks5", "socks5h")  # in both, the proxy resolves the server's name


def proxy_for(server: URL, proxy_url: str, environment: Mapping[str, str]) -> URL | None:
    """None for a direct connection. A kubeconfig's `proxy_url` wins over the environment, NO_PROXY included."""
    if proxy_url:
        return _parse(proxy_url, "proxy-url")
    variable = "HTTPS_PROXY" if server.scheme == "https" else "HTTP_PROXY"
    proxy = _either_case(environment, variable)
    if not proxy or _is_exempt(server, _either_case(environment, "NO_PROXY")):
        return None
    return _parse(proxy if "://" in proxy else f"http://{proxy}", variable)


def _either_case(environment: Mapping[str, str], variable: str) -> str:
    return environment.get(variable) or environment.get(variable.lower()) or ""


def _parse(text: str, origin: str) -> URL:
    with contextlib.suppress(ValueError):
        proxy = URL(text)
        if proxy.host and proxy.scheme in ("http", "https", *SOCKS_SCHEMES):
            return proxy
    raise BadInput("expected an http://, https:// or socks5:// URL", origin)  # the text may hold a password


def _is_exempt(server: URL, no_proxy: str) -> bool:
    host = server.raw_host or ""
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    return any(_matches(entry.strip().lower(), host, server.port) for entry in no_proxy.split(","))


def _matches(entry: str, host: str, port: int | None) -> bool:
    """An entry is `*`, a CIDR, or an address or a domain with an optional port. Names are never resolved."""
    if entry == "*":
        return True
    address = _address(host)
    if "/" in entry:
        try:
            return address is not None and address in ip_network(entry, strict=False)
        except ValueError:
            return False
    name, only_port = _split_port(entry)
    if not name or only_port not in ("", str(port)):
        return False
    if address:
        return address == _address(name)
    if name.startswith((".", "*.")):  # only subdomains
        return host.endswith(name.removeprefix("*"))
    return host == name or host.endswith(f".{name}")


def _split_port(entry: str) -> tuple[str, str]:
    if entry.startswith("[") and "]:" in entry:
        name, _, port = entry[1:].partition("]:")
        return name, port
    if entry.count(":") == 1:  # more make it an IPv6 address
        name, _, port = entry.partition(":")
        return name, port
    return entry, ""


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
