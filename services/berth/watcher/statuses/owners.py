"""Which schedulers the workload that owns a PodGroup asks for. Until its pods exist, nothing else can say."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec

from berth.cluster.client import ApiClient, resource_path
from berth.cluster.extras import extra_resources
from berth.cluster.reading import list_all
from berth.cluster.replies import ApiError, RequestOutcome
from berth.model.objects import group_of
from berth.watcher.statuses.observed import Observed

log = logging.getLogger(__name__)


@cache
def _plurals() -> dict[tuple[str, str], str]:
    return {(extra.group, extra.kind): extra.plural for extra in extra_resources()}


async def schedulers_of_owner(api: ApiClient, group: Observed) -> frozenset[str] | None:
    """Empty if the owner names none, is of a kind that berth does not know, or may not be read.

    None if the API server failed, so that it is worth asking again.
    """
    owner = group.owner
    if not (owner and (plural := _plurals().get((group_of(owner.api_version), owner.kind)))):
        return frozenset()
    path = resource_path(owner.api_version, plural, group.metadata.namespace)
    try:
        # A list of one, since berth may list workloads already.
        listed = await list_all(api, path, {"fieldSelector": f"metadata.name={owner.name}"})
        specs = [msgspec.json.decode(item).get("spec") for item in listed.items]
        return frozenset(name for spec in specs for name in schedulers_named_in(spec))
    except (ApiError, RecursionError) as error:
        log.warning("cannot tell which scheduler the owner of PodGroup %s asks for: %s", group.key, error)
        may_pass = isinstance(error, ApiError) and error.reply.outcome is not RequestOutcome.REFUSED
        return None if may_pass else frozenset()


def schedulers_named_in(part: Any, inherited: str = "") -> Iterator[str]:
    """That of each pod template in a spec. One that names none has the name above it, as in Volcano's Job."""
    if isinstance(part, dict):
        named = part.get("schedulerName")
        name = named if named and isinstance(named, str) else inherited
        if "containers" in part:
            yield from [name] if name else ()
            return
        part, inherited = list(part.values()), name
    for inner in part if isinstance(part, list) else ():
        yield from schedulers_named_in(inner, inherited)
