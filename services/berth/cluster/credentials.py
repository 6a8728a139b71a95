"""Where the API server is, and who we are to it: from a kubeconfig, or from the pod that we run in."""

from __future__ import annotations

import base64
import os
import ssl
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from berth.model.errors import BadInput

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_NEEDS_THE_PACKAGE = {"exec", "auth-provider", "username"}
_IMPERSONATION = {"as", "as-uid", "as-groups", "as-user-extra"}


@dataclass(frozen=True)
class Credentials:
    server: str
    authorization: str = field(default="", repr=False)
    authority: bytes = b""
    certificate: bytes = b""
    key: bytes = field(default=b"", repr=False)
    verify: bool = True
    server_name: str = ""
    proxy: str = ""
    # How long these may be used before they are read again. A 401 ends that at once.
    good_for: float = field(default=60.0, compare=False)

    def tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cadata=self.authority.decode("ascii", "ignore") or None)
        if not self.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if self.certificate:
            with tempfile.NamedTemporaryFile() as pair:  # the ssl module reads key pairs only from files
                pair.write(self.certificate + b"\n" + self.key)
                pair.flush()
                context.load_cert_chain(pair.name, password="")
        return context


# Reads the credentials afresh. It may block, and raises BadInput.
CredentialSource = Callable[[], Credentials]


def source_for(kubeconfig: Path | None, context: str = "") -> CredentialSource:
    return (lambda: from_kubeconfig(kubeconfig, context)) if kubeconfig else from_pod


def from_pod(folder: Path = SERVICE_ACCOUNT) -> Credentials:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host:
        raise BadInput("KUBERNETES_SERVICE_HOST is not set, so this is not a pod; use --kubeconfig", "--in-cluster")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Credentials(server, _bearer(_read(folder / "token")), _read(folder / "ca.crt"))


def from_kubeconfig(path: Path, context: str = "") -> Credentials:
    text = _read(path)
    try:
        cluster, user = _current_context(_parse(text) | ({"current-context": context} if context else {}))
        return _credentials(path, cluster, user)
    except BadInput as error:
        raise error.within(str(path)) from None
    except (AttributeError, TypeError, ValueError):
        raise BadInput("not a kubeconfig: a field has the wrong type or is not base64", str(path)) from None


def _credentials(path: Path, cluster: dict[str, Any], user: dict[str, Any]) -> Credentials:
    def inline_or_file(section: dict[str, Any], name: str) -> bytes:
        if data := section.get(f"{name}-data"):
            return base64.b64decode(data)
        return _read(path.parent / section[name]) if section.get(name) else b""

    server = cluster.get("server") or ""
    if not server.startswith(("https://", "http://")):
        raise BadInput(f'expected an http:// or https:// URL, got "{server}"', "server")
    if asked := sorted(_IMPERSONATION & user.keys()):
        raise BadInput("berth does not support impersonation", "user", asked[0])
    token = _read(path.parent / user["tokenFile"]) if user.get("tokenFile") else (user.get("token") or "").encode()
    static = Credentials(
        server.rstrip("/"),
        _bearer(token),
        inline_or_file(cluster, "certificate-authority"),
        inline_or_file(user, "client-certificate"),
        inline_or_file(user, "client-key"),
        verify=not cluster.get("insecure-skip-tls-verify"),
        server_name=cluster.get("tls-server-name") or "",
        proxy=cluster.get("proxy-url") or "",
    )
    if not any(user.get(name) for name in _NEEDS_THE_PACKAGE):
        return static
    from berth.cluster.credential_plugins import with_plugin

    return with_plugin(static, path)


def _parse(text: bytes) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        import yaml
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)  # the error's own text would quote the line, which may be a token
        raise BadInput("not YAML or JSON" + (f" at line {mark.line + 1}" if mark else "")) from None


def _current_context(document: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    def named(kind: str, name: object) -> dict[str, Any]:
        for entry in document.get(f"{kind}s") or ():
            if entry.get("name") == name:
                return dict(entry.get(kind) or {})
        raise BadInput(f'there is no {kind} named "{name}"')

    if not isinstance(document, dict) or not document.get("current-context"):
        raise BadInput("not a kubeconfig with a current-context")
    context = named("context", document["current-context"])
    return named("cluster", context.get("cluster")), named("user", context["user"]) if context.get("user") else {}


def _bearer(token: bytes) -> str:
    return f"Bearer {token.decode().strip()}" if token.strip() else ""


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BadInput(error.strerror or str(error), str(path)) from None
