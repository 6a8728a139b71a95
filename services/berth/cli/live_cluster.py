"""Reading a whole cluster through a kubeconfig. Only Pods and Nodes can fail a question, or hold it up for long."""

from __future__ import annotations

import asyncio
import time
from pathlib import Path

from berth.cluster.client import ApiClient, connect
from berth.cluster.discovery import Discovery
from berth.cluster.extras import TOO_SLOW, ExtraResource, Listed, extra_resources, list_extra, list_version
from berth.cluster.reading import finish_in_time
from berth.cluster.replies import ApiError
from berth.cluster.server_version import read_server_version
from berth.manifests.reader import Reader
from berth.model.errors import BadInput
from berth.model.kinds import SOURCES, ApiResource
from berth.model.outage import Outage

_ESSENTIAL = ("Node", "Pod")
_PATIENCE_SECONDS = 5.0


def read_cluster(
    reader: Reader, kubeconfig: Path | None, patience: float = _PATIENCE_SECONDS, *, context: str = ""
) -> str:
    """With None, the cluster that this pod runs in. Returns the context's namespace, if it has one."""
    return asyncio.run(_read(reader, kubeconfig, context, patience))


async def _read(reader: Reader, kubeconfig: Path | None, context: str, patience: float) -> str:
    reader.taken_at = time.time()
    watched = {source.resource for source in SOURCES}
    extras = [extra for extra in extra_resources() if extra.resource not in watched]
    async with connect(kubeconfig, context, read_only=True) as api:
        lists = _Lists(api)
        await finish_in_time(
            [lists.read_source(source) for source in SOURCES if source.kind in _ESSENTIAL],
            [
                *(lists.read_source(source) for source in SOURCES if source.kind not in _ESSENTIAL),
                *map(lists.read_extra, extras),
                lists.read_version(),
            ],
            patience,
        )
    reader.server_version = lists.server_version
    wanted = [(source.resource, source.kind, model_kind) for source, model_kind in SOURCES.items()]
    wanted += [(extra.resource, extra.kind, extra.name) for extra in extras]
    for resource, kind, model_kind in wanted:
        if listed := lists.listed.get(resource):
            reader.add_existing(listed.items, listed.api_version, kind, api.server)
        elif resource not in lists.listed:
            outage = Outage(name=resource, kind=model_kind, why=lists.why_not(resource))
            reader.add_model(iter([outage]), api.server)
    return api.credentials.namespace


class _Lists:
    def __init__(self, api: ApiClient) -> None:
        self._api, self._discovery = api, Discovery(api)
        self.listed: dict[str, Listed | None] = {}  # by resource; None if the cluster lacks it
        self._errors: dict[str, ApiError] = {}
        self.server_version = ""

    async def read_version(self) -> None:
        self.server_version = await read_server_version(self._api)

    async def read_source(self, source: ApiResource) -> None:
        try:
            self.listed[source.resource] = await self._discovery.read(
                source, lambda api_version: list_version(self._api, api_version, source.plural)
            )
        except ApiError as error:
            if source.kind in _ESSENTIAL:
                raise BadInput(str(error), self._api.server) from None
            self._errors[source.resource] = error

    async def read_extra(self, extra: ExtraResource) -> None:
        try:
            self.listed[extra.resource] = await list_extra(self._api, self._discovery, extra)
        except ApiError as error:
            self._errors[extra.resource] = error

    def why_not(self, resource: str) -> str:
        return self._errors[resource].reply.summary if resource in self._errors else TOO_SLOW
