"""Listing the kinds that only questions need: workloads, autoscalers, quotas and admission rules."""

from __future__ import annotations

from typing import NamedTuple

import msgspec

from berth.cluster.client import ApiClient, resource_path
from berth.cluster.discovery import Discovery, in_any_version
from berth.cluster.reading import list_all
from berth.cluster.replies import ApiError
from berth.manifests.reader import EXTRAS
from berth.model.outage import Outage

TOO_SLOW = "the API server was too slow, or asked berth to wait"


class Listed(NamedTuple):
    items: list[msgspec.Raw]
    api_version: str


class ExtraResource(NamedTuple):
    name: str  # in EXTRAS: the kind, and its group if another has the same kind
    api_version: str
    plural: str

    @property
    def kind(self) -> str:
        return self.name.partition(".")[0]

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def resource(self) -> str:
        """As kubectl names it in full."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def outage(self, why: str) -> Outage:
        return Outage(name=self.resource, kind=self.name, why=why)


def extra_resources() -> list[ExtraResource]:
    return [ExtraResource(name, extra.api_version, extra.plural) for name, extra in EXTRAS.items() if extra.plural]


async def list_version(api: ApiClient, api_version: str, plural: str) -> Listed:
    return Listed((await list_all(api, resource_path(api_version, plural))).items, api_version)


async def list_extra(api: ApiClient, discovery: Discovery, extra: ExtraResource) -> Listed | None:
    """None if the cluster lacks the kind. Raises ApiError."""
    served = await discovery.versions(extra.group) if extra.group else None
    if served == []:  # RBAC would forbid the list before anyone looked whether the kind exists
        return None
    # The version that berth knows goes first.
    versions = sorted(served or [extra.api_version], key=lambda version: version != extra.api_version)
    try:
        return await in_any_version(versions, lambda version: list_version(api, version, extra.plural))
    except ApiError as error:
        if error.reply.status == 404:
            return None
        raise
