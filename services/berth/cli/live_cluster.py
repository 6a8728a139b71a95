"""Reading a whole cluster through a kubeconfig."""

from __future__ import annotations

import asyncio
import os
import time
from pathlib import Path

from berth.cluster.client import ApiClient, connect, resource_path
from berth.cluster.reading import list_all
from berth.cluster.replies import ApiError
from berth.manifests.reader import EXTRAS, Reader
from berth.model.errors import BadInput
from berth.model.kinds import KINDS

_ESSENTIAL = ("Node", "Pod")


def default_kubeconfig() -> Path:
    return Path(os.environ.get("KUBECONFIG", "").split(os.pathsep)[0] or Path.home() / ".kube/config")


def read_cluster(reader: Reader, kubeconfig: Path) -> None:
    asyncio.run(_read(reader, kubeconfig))


async def _read(reader: Reader, kubeconfig: Path) -> None:
    wanted = [(each.api_version, each.kind, each.plural) for kind in KINDS.values() for each in kind.sources]
    wanted += [(extra.api_version, kind, extra.plural) for kind, extra in EXTRAS.items()]
    reader.taken_at = time.time()
    async with connect(kubeconfig, read_only=True) as api:
        for api_version, kind, plural in wanted:
            if plural:
                await _read_kind(reader, api, api_version, kind, plural)


async def _read_kind(reader: Reader, api: ApiClient, api_version: str, kind: str, plural: str) -> None:
    try:
        reader.add_existing(
            (await list_all(api, resource_path(api_version, plural))).items, api_version, kind, api.server
        )
    except ApiError as error:
        if kind in _ESSENTIAL or error.reply.status not in (403, 404):
            raise BadInput(str(error), api.server) from None
        if error.reply.status == 403:
            reader.warnings.append(f"{plural} were not taken into account: listing them is forbidden")
