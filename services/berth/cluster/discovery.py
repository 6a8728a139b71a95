"""In which versions the API server serves a resource, and using whichever of them works."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

import msgspec

from berth.cluster.client import ApiClient
from berth.cluster.reading import decode
from berth.cluster.replies import ApiError
from berth.model.kinds import ApiResource

T = TypeVar("T")
Attempt = Callable[[str], Coroutine[Any, Any, T]]  # takes an apiVersion, and raises ApiError

_HEAD_START_SECONDS = 1.0


class _Version(msgspec.Struct, rename="camel"):
    group_version: str


class _Group(msgspec.Struct):
    name: str
    versions: list[_Version]  # the preferred one first


class _Groups(msgspec.Struct):
    groups: list[_Group]


class _Resource(msgspec.Struct):
    name: str


class _Resources(msgspec.Struct):
    resources: list[_Resource] | None = None


class Discovery:
    """All callers share one reading of the groups for `fresh_seconds`."""

    def __init__(self, api: ApiClient, *, seconds: float = 3.0, fresh_seconds: float = 1.0) -> None:
        self._api, self._seconds, self._fresh_seconds = api, seconds, fresh_seconds
        self._groups: dict[str, list[str]] | None = None
        self._fresh_until = 0.0
        self._asking = asyncio.Lock()
        self._resources: dict[str, tuple[float, set[str]]] = {}  # by apiVersion: until when they are fresh, and names

    async def versions(self, group: str) -> list[str] | None:
        """The group's apiVersions, the preferred one first, or None if discovery fails.

        The API server answers this by itself, even for an aggregated API that is down.
        """
        async with self._asking:
            if time.monotonic() >= self._fresh_until:
                self._groups = await self._read_groups()
                self._fresh_until = time.monotonic() + self._fresh_seconds
        return None if self._groups is None else self._groups.get(group, [])

    async def serving(self, source: ApiResource) -> list[str] | None:
        """Those of the group's versions that have the resource, or that cannot say."""
        versions = await self.versions(source.group)
        if not versions:
            return versions
        answers = await asyncio.gather(*(self._may_serve(version, source.plural) for version in versions))
        return [version for version, may_serve in zip(versions, answers, strict=True) if may_serve]

    async def has(self, api_version: str, resource: str) -> bool:
        """Whether a resource or subresource, such as `queues/status`, is served. Raises ApiError."""
        fresh_until, names = self._resources.get(api_version, (0.0, set()))
        if time.monotonic() >= fresh_until:
            names = await self._read_resources(api_version)
            self._resources[api_version] = time.monotonic() + self._fresh_seconds, names
        return resource in names

    async def read(
        self, source: ApiResource, attempt: Attempt[T], *, absent: bool = False, avoid: str = ""
    ) -> T | None:
        """`attempt` in a version that works, or None if the cluster lacks the resource. Raises ApiError.

        `absent` says that the cluster lacked it last time. The version to `avoid` is tried last.
        """
        if source.built_in:
            return await attempt(source.api_version)
        served = await self.serving(source)
        if absent and served == []:
            return None
        # A server that has just started may not tell of its CRDs yet, so only a request can show that one has gone.
        versions = served or list(dict.fromkeys(filter(None, (*source.known_versions, avoid))))
        try:
            return await in_any_version(sorted(versions, key=lambda version: version == avoid), attempt)
        except ApiError as error:
            # RBAC forbids a resource before anyone looks whether it exists.
            never_there = served == [] and error.reply.status == 403
            if error.reply.status == 404 or never_there or (absent and not served):
                return None
            raise

    async def _read_groups(self) -> dict[str, list[str]] | None:
        try:
            groups = decode("/apis", await self._api.get("/apis", seconds=self._seconds), _Groups).groups
        except ApiError:
            return None
        return {group.name: [version.group_version for version in group.versions] for group in groups}

    async def _may_serve(self, api_version: str, plural: str) -> bool:
        try:
            return plural in await self._read_resources(api_version)
        except ApiError as error:
            return error.reply.status != 404

    async def _read_resources(self, api_version: str) -> set[str]:
        path = f"/apis/{api_version}"
        resources = decode(path, await self._api.get(path, seconds=self._seconds), _Resources).resources
        return {resource.name for resource in resources or ()}


async def in_any_version(versions: Sequence[str], attempt: Attempt[T]) -> T:
    """The first attempt that succeeds. Each begins when the one before has failed, or has had its head start.

    If all fail, it raises the first error that is not a 404, or else a 404.
    """
    untried, attempts = list(versions), list[asyncio.Task[T]]()
    try:
        while untried or not all(task.done() for task in attempts):
            if untried:
                attempts.append(asyncio.create_task(attempt(untried.pop(0))))
            running = [task for task in attempts if not task.done()]
            head_start = _HEAD_START_SECONDS if untried else None
            await asyncio.wait(running, timeout=head_start, return_when=asyncio.FIRST_COMPLETED)
            for task in attempts:
                if task.done() and not isinstance(task.exception(), ApiError):
                    return task.result()
    finally:
        for task in attempts:
            task.cancel()
        await asyncio.gather(*attempts, return_exceptions=True)
    errors = [error for task in attempts if isinstance(error := task.exception(), ApiError)]
    raise min(errors, key=lambda error: error.reply.status == 404)
