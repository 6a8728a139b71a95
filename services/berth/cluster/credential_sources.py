"""Where credentials come from: a kubeconfig, or the pod that we run in."""

from __future__ import annotations

import os
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from berth.cluster.credentials import Credentials, CredentialSource
from berth.model.errors import BadInput
from berth.model.files import read_file

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_READ_AHEAD_SECONDS = 30.0  # a service that is restarted later than this reads for itself


class _ReadAhead(NamedTuple):
    credentials: Credentials
    at: float


_read_ahead: dict[tuple[Path, str], _ReadAhead] = {}


def source_for(kubeconfig: Path | None, context: str = "") -> CredentialSource:
    return partial(_from_kubeconfig, kubeconfig, context) if kubeconfig else from_pod


def read_before_forking(kubeconfig: Path | None, context: str) -> None:
    """Each child starts with these, so the `kubernetes` package is imported once and an exec plugin runs once."""
    credentials = source_for(kubeconfig, context)()
    if kubeconfig:
        _read_ahead[kubeconfig, context] = _ReadAhead(credentials, time.monotonic())


def in_a_pod() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST")) and (SERVICE_ACCOUNT / "token").is_file()


def from_pod(folder: Path | None = None) -> Credentials:
    folder = folder or SERVICE_ACCOUNT
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host:
        raise BadInput("KUBERNETES_SERVICE_HOST is not set, so this is not a pod; use --kubeconfig", "--in-cluster")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    token = read_file(folder / "token").decode().strip()
    namespace = os.environ.get("POD_NAMESPACE", "")
    if not namespace and (folder / "namespace").is_file():
        namespace = read_file(folder / "namespace").decode().strip()
    return Credentials(server, f"Bearer {token}" if token else "", read_file(folder / "ca.crt"), namespace=namespace)


def _from_kubeconfig(kubeconfig: Path, context: str) -> Credentials:
    if ahead := _read_ahead.pop((kubeconfig, context), None):
        age = time.monotonic() - ahead.at
        if age < min(_READ_AHEAD_SECONDS, ahead.credentials.good_for):
            return replace(ahead.credentials, good_for=ahead.credentials.good_for - age)
    from berth.cluster.kubeconfig import from_kubeconfig  # which is slow to import

    return from_kubeconfig(kubeconfig, context)
