"""Listing the kinds that only questions need: workloads, autoscalers, quotas and admission rules."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from typing import NamedTuple

import msgspec

from berth.cluster.client import ApiClient, resource_path
from berth.cluster.discovery import Discovery
from berth.cluster.reading import PAGE_SIZE, list_all, pages
from berth.cluster.replies import ApiError
from berth.manifests.extras import EXTRAS
from berth.model.objects import group_of
from berth.model.outage import Outage

TOO_SLOW = "the API server was too slow, or asked berth to wait"


class Listed(NamedTuple):
    items: list[msgspec.Raw]
    api_version: str


class ExtraResource(NamedTuple):
    name: str  # in EXTRAS: the kind, and its group if another has the same kind
    api_version: str
    plural: str
    namespace: str = ""  # the one to list; empty for all

    @property
    def kind(self) -> str:
        return self.name.partition(".")[0]

    @property
    def group(self) -> str:
        return group_of(self.api_version)

    @property
    def resource(self) -> str:
        """As kubectl names it in full."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def outage(self, why: str) -> Outage:
        return Outage(name=self.resource, kind=self.name, why=why)


def extra_resources(namespace: str = "") -> list[ExtraResource]:
    return [
        ExtraResource(name, extra.api_version, extra.plural, namespace if extra.namespaced else "")
        for name, extra in EXTRAS.items()
        if extra.plural
    ]


async def list_version(api: ApiClient, api_version: str, plural: str) -> Listed:
    return Listed((await list_all(api, resource_path(api_version, plural))).items, api_version)


async def list_extra(api: ApiClient, discovery: Discovery, extra: ExtraResource) -> Listed | None:
    """None if the cluster lacks the kind. Raises ApiError."""
    whole = [page async for page in pages_of_extra(api, discovery, extra)]
    return Listed([item for page in whole for item in page.items], whole[0].api_version) if whole else None


async def pages_of_extra(
    api: ApiClient, discovery: Discovery, extra: ExtraResource, size: int = PAGE_SIZE
) -> AsyncGenerator[Listed]:
    """In the version that berth knows, or else in another. No page if the cluster lacks the kind. Raises ApiError."""
    served = await discovery.versions(extra.group) if extra.group else None
    # A group that is not served is not asked for: RBAC would forbid the list before anyone looked whether it exists.
    versions = [extra.api_version] if served is None else served
    failure: ApiError | None = None
    for version in sorted(versions, key=lambda version: version != extra.api_version):
        has_begun = False
        try:
            async for page in pages(api, resource_path(version, extra.plural, extra.namespace), size=size):
                has_begun = True
                yield Listed(page.items, version)
            return
        except ApiError as error:
            if has_begun:
                raise
            if error.reply.status != 404:
                failure = failure or error
    if failure:
        raise failure
