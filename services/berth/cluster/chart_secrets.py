"""The chart's Job: fills the release's Secrets where they are empty, and never changes one that is not.

python -m berth.cluster.chart_secrets RELEASE PEER,PEER,... GATEWAY_NAME,GATEWAY_NAME,...
"""

from __future__ import annotations

import asyncio
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec

from berth.cluster.client import MERGE_PATCH, ApiClient, connect, resource_path
from berth.cluster.replies import ApiError

Files = dict[str, bytes]


async def fill_secrets(api: ApiClient, namespace: str, release: str, peers: list[str], gateway: list[str]) -> None:
    """Raises ApiError."""
    makers: dict[str, Callable[[], Files]] = {
        f"{release}-tls": partial(_certificate, peers),
        f"{release}-gateway-tls": partial(_certificate, gateway),
        f"{release}-access": _access,  # last, since it is what the pods wait for
    }
    for name, make in makers.items():
        path = resource_path("v1", "secrets", namespace, name)
        secret = msgspec.json.decode(await api.get(path))
        if secret.get("data"):
            print(f"kept {name}")
            continue
        # With its version as a precondition, so that two Jobs at once cannot both fill it.
        patch = {"metadata": {"resourceVersion": secret["metadata"]["resourceVersion"]}, "data": make()}
        reply = await api.send("PATCH", path, msgspec.json.encode(patch), content_type=MERGE_PATCH)
        if not reply.ok:
            raise ApiError(path, reply, "write")
        print(f"filled {name}")


def _certificate(names: list[str]) -> Files:
    """It is its own authority."""
    alternatives = ",".join(["IP:127.0.0.1", "IP:::1", *(f"DNS:{name}" for name in names)])
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "3650", "-subj", "/CN=berth"]
    with tempfile.TemporaryDirectory() as folder:
        key = Path(folder, "tls.key")
        command += ["-addext", f"subjectAltName={alternatives}", "-keyout", str(key)]
        certificate = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        return {"tls.crt": certificate, "tls.key": key.read_bytes(), "ca.crt": certificate}


def _access() -> Files:
    tokens = "".join(f"{scope} {secrets.token_hex(20)}\n" for scope in ("read", "plan", "admin"))
    return {"tokens": tokens.encode(), "redis-password": secrets.token_hex(20).encode()}


async def _main(release: str, peers: str, gateway: str) -> None:
    async with connect(None) as api:
        await fill_secrets(api, api.credentials.namespace, release, peers.split(","), gateway.split(","))


if __name__ == "__main__":
    try:
        asyncio.run(_main(*sys.argv[1:]))
    except ApiError as error:
        sys.exit(str(error))
