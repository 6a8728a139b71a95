"""Reading a whole cluster through a kubeconfig. Only Pods and Nodes can fail a question, or hold it up for long."""

from __future__ import annotations

import asyncio
import time
from pathlib import Path
from typing import NamedTuple

import msgspec

from berth.cluster.client import ApiClient, connect, resource_path
from berth.cluster.discovery import Discovery
from berth.cluster.reading import finish_in_time, list_all
from berth.cluster.replies import ApiError
from berth.cluster.server_version import read_server_version
from berth.manifests.reader import EXTRAS, Reader
from berth.model.errors import BadInput
from berth.model.kinds import SOURCES, ApiResource
from berth.model.outage import Outage

_ESSENTIAL = ("Node", "Pod")
_PATIENCE_SECONDS = 5.0


class _Listed(NamedTuple):
    items: list[msgspec.Raw]
    api_version: str


def read_cluster(reader: Reader, kubeconfig: Path, patience: float = _PATIENCE_SECONDS, *, context: str = "") -> None:
    asyncio.run(_read(reader, kubeconfig, context, patience))


async def _read(reader: Reader, kubeconfig: Path, context: str, patience: float) -> None:
    reader.taken_at = time.time()
    async with connect(kubeconfig, context, read_only=True) as api:
        lists = _Lists(api)
        await finish_in_time(
            [lists.read_source(source) for source in SOURCES if source.kind in _ESSENTIAL],
            [
                *(lists.read_source(source) for source in SOURCES if source.kind not in _ESSENTIAL),
                *(lists.read_extra(kind) for kind, extra in EXTRAS.items() if extra.plural),
                lists.read_version(),
            ],
            patience,
        )
    reader.server_version = lists.server_version
    wanted = [(source.resource, source.kind, model_kind) for source, model_kind in SOURCES.items()]
    wanted += [(extra.plural, kind, kind) for kind, extra in EXTRAS.items() if extra.plural]
    for resource, kind, model_kind in wanted:
        if listed := lists.listed.get(resource):
            reader.add_existing(listed.items, listed.api_version, kind, api.server)
        elif resource not in lists.listed:
            outage = Outage(name=resource, kind=model_kind, why=lists.why_not(resource))
            reader.add_model(iter([outage]), api.server)


class _Lists:
    def __init__(self, api: ApiClient) -> None:
        self._api, self._discovery = api, Discovery(api)
        self.listed: dict[str, _Listed | None] = {}  # by resource; None if the cluster lacks it
        self._errors: dict[str, ApiError] = {}
        self.server_version = ""

    async def read_version(self) -> None:
        self.server_version = await read_server_version(self._api)

    async def read_source(self, source: ApiResource) -> None:
        try:
            self.listed[source.resource] = await self._discovery.read(
                source, lambda api_version: self._list(api_version, source.plural)
            )
        except ApiError as error:
            if source.kind in _ESSENTIAL:
                raise BadInput(str(error), self._api.server) from None
            self._errors[source.resource] = error

    async def read_extra(self, kind: str) -> None:
        extra = EXTRAS[kind]
        try:
            self.listed[extra.plural] = await self._list(extra.api_version, extra.plural)
        except ApiError as error:
            if error.reply.status == 404:
                self.listed[extra.plural] = None
            self._errors[extra.plural] = error

    def why_not(self, resource: str) -> str:
        if resource in self._errors:
            return self._errors[resource].reply.summary
        return "the API server was too slow, or asked berth to wait"

    async def _list(self, api_version: str, plural: str) -> _Listed:
        return _Listed((await list_all(self._api, resource_path(api_version, plural))).items, api_version)
