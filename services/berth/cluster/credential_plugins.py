"""A kubeconfig's exec plugin, run by the `kubernetes` package."""

from __future__ import annotations

import base64
import time
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from kubernetes.config import ConfigException
from kubernetes.config.exec_provider import ExecProvider

from berth.cluster.credentials import Credentials
from berth.model.errors import BadInput

_WITHOUT_EXPIRY_SECONDS = 600.0
_USED_SHARE_OF_LIFETIME = 0.8


class _Status(msgspec.Struct, rename="camel"):
    """An ExecCredential's."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


def with_exec_plugin(credentials: Credentials, plugin: Any, cluster: Any) -> Credentials:
    """`plugin` and `cluster` are the package's ConfigNodes."""
    if credentials.authority:  # for provideClusterInfo
        cluster.value["certificate-authority-data"] = base64.b64encode(credentials.authority).decode()
    try:
        status = _run(plugin, cluster)
    except BadInput as error:
        raise error.within(f'the exec plugin "{plugin.safe_get("command") or ""}"') from None
    if status.token:
        credentials = replace(credentials, authorization=f"Bearer {status.token}")
    if status.client_certificate_data and status.client_key_data:
        certificate, key = status.client_certificate_data.encode(), status.client_key_data.encode()
        credentials = replace(credentials, certificate=certificate, key=key)
    if status.expiration_timestamp is None:
        return replace(credentials, good_for=_WITHOUT_EXPIRY_SECONDS)
    lifetime = status.expiration_timestamp.timestamp() - time.time()
    return replace(credentials, good_for=max(1.0, _USED_SHARE_OF_LIFETIME * lifetime))


def _run(plugin: Any, cluster: Any) -> _Status:
    for field in ("command", "apiVersion"):
        if not plugin.safe_get(field):
            raise BadInput(f"{field} is missing")
    try:
        provider = ExecProvider(plugin, str(Path(plugin.path).parent), cluster)
    except (ConfigException, KeyError, TypeError):
        raise BadInput("args must be a list, and each entry of env needs a name and a value") from None
    try:
        status = msgspec.convert(provider.run(), _Status)
    except OSError as error:
        hint = plugin.safe_get("installHint")
        raise BadInput(f"{error.strerror}. {hint}" if hint else str(error.strerror)) from None
    except (ConfigException, msgspec.ValidationError, TypeError) as error:
        raise BadInput(str(error).removeprefix("exec: ")) from None
    except AttributeError:  # on a terminal, the package trips over the stderr that it did not capture
        raise BadInput("it failed; its own message is above") from None
    if not (status.token or (status.client_certificate_data and status.client_key_data)):
        raise BadInput("it gave neither a token nor a certificate with its key")
    return status
