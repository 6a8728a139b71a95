"""The PriorityClasses that a running rebalancer's policy names. Scheduling needs none, so the store has none."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Awaitable, Callable, Collection, Mapping

import msgspec

from berth.cluster.client import ApiClient
from berth.cluster.extras import list_version
from berth.cluster.replies import ApiError
from berth.controllers.admission import BUILT_IN_PRIORITIES, PriorityClassJson
from berth.manifests.reader import Reader
from berth.model.errors import Unavailable
from berth.questions.moving import written_priorities
from berth.questions.peers import workloads_of_watcher
from berth.questions.server_settings import add_served
from berth.rpc.settings import Settings

log = logging.getLogger(__name__)

Listing = Callable[[], Awaitable[Mapping[str, int]]]  # the values, by name; raises Unavailable

_FRESH_SECONDS = 30.0


class PriorityClasses:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._values: Mapping[str, int] = {}
        self._listed_at = -math.inf

    async def values(self, names: Collection[str]) -> Mapping[str, int]:
        """A class's value cannot change, so those that were last listed do while listing fails."""
        wanted = set(names) - BUILT_IN_PRIORITIES.keys()
        if wanted and (wanted - self._values.keys() or time.monotonic() > self._listed_at + _FRESH_SECONDS):
            self._listed_at = time.monotonic()
            try:
                self._values = await self._listing()
            except Unavailable as error:
                log.warning("cannot list the PriorityClasses: %s", error)
        return self._values


async def from_api_server(api: ApiClient) -> Mapping[str, int]:
    try:
        listed = await list_version(api, "scheduling.k8s.io/v1", "priorityclasses")
    except ApiError as error:
        raise Unavailable(str(error)) from None
    classes = (msgspec.json.decode(item, type=PriorityClassJson) for item in listed.items)
    return {written.metadata.name: written.value for written in classes}


async def from_watcher(settings: Settings) -> Mapping[str, int]:
    """Without Kubernetes, it keeps those that were applied."""
    add_served(reader := Reader(), await workloads_of_watcher(settings))
    return written_priorities(reader)
