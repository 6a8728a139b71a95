"""Follows a Kubernetes cluster into the store: list, watch, list again."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Iterable

import msgspec
from prometheus_client import Counter

from berth.cluster.client import ApiClient, resource_path
from berth.cluster.epoch_lease import EpochLease, Remembered
from berth.cluster.kubernetes import Kubernetes
from berth.cluster.reading import Event, pages, watch
from berth.cluster.replies import ApiError, Expired
from berth.model.kinds import KINDS, Source
from berth.model.objects import Object
from berth.model.pod import Pod
from berth.model.wire.base import Resource
from berth.rpc.settings import Settings
from berth.store.changes import key_of
from berth.store.leadership import first_to_end
from berth.store.replica import Replica
from berth.store.store import Actor, Store
from berth.watcher import salvage
from berth.watcher.epochs import resume_or_begin, while_standing
from berth.watcher.mirror import Mirror, as_stored

log = logging.getLogger(__name__)

DRIFT = Counter("berth_drift", "Objects that differed between the store and the cluster, and were mended.", ["kind"])

SOURCES = {source: name for name, kind in KINDS.items() for source in kind.sources if source.plural}
_PODS = KINDS["Pod"].sources[0]
_LINGER_SECONDS = 0.1  # for confirmations of binds, on which nothing waits
_FLOOD, _GATHER_SECONDS = 8, 0.025  # in a flood of them, batches are cheaper to read than single events
_CRD_POLL_SECONDS = 30.0
_WATCH_LAG_SECONDS = 5.0
_FENCES_AT_ONCE = 32


class KubernetesWatcher:
    def __init__(self, api: ApiClient, store: Store, actor: Actor, settings: Settings) -> None:
        self._api, self._store, self._actor, self._settings = api, store, actor, settings
        self._lease = EpochLease(api, settings.lease_namespace, settings.cluster_name)
        self._versions: dict[Source, str] = {}  # absent for a kind that the cluster does not serve
        self._keys: dict[Source, set[str]] = {}
        self._touched: set[str] | None = None
        self._stirred = asyncio.Event()
        self.mirror: Mirror | None = None

    async def run(self) -> None:
        """Returns when it should be run again, from the start."""
        try:
            self.mirror = mirror = await resume_or_begin(self._store, self._actor, self, os.urandom(8).hex(), time.time)
            watches = (self._follow(source, mirror) for source in SOURCES)
            await first_to_end(self._flush_now_and_then(mirror), while_standing(mirror), self._reconcile(), *watches)
        except ApiError as error:
            log.warning("waiting for the API server: %s", error)
            await asyncio.sleep(1)
        finally:
            self.mirror = None

    async def pause(self, mirror: Mirror, paused: tuple[str, ...]) -> None:
        """The store first: the stop must work even when the API server does not."""
        await mirror.set_paused(paused)
        if not self._settings.shadow:
            await self._lease.set_paused(paused)

    async def end_cleanly(self) -> None:
        """If no bind is on its way, the next start need not fence."""
        status = await self._store.status()
        if await self._store.lead(self._actor, 1) and await self._store.set_open(self._actor, status.epoch, False):
            await self._lease.set_epoch("")

    async def remembered(self) -> Remembered:
        return Remembered() if self._settings.shadow else await self._lease.read()

    async def remember(self, epoch: str) -> None:
        if not self._settings.shadow:
            await self._lease.set_epoch(epoch)

    async def fence_pending_pods(self) -> None:
        pending, _ = await self._list(_PODS, {"fieldSelector": "spec.nodeName="})
        names, cluster = self._settings.config.scheduler_names, Kubernetes(self._api, self._actor.holder)
        ours = iter([pod for pod in pending if isinstance(pod, Pod) and pod.scheduler_name in names and not pod.gates])

        async def fence_some() -> None:
            for pod in ours:
                while await cluster.fence(pod) is None:
                    log.warning("cannot fence a pod; no pod is bound until that works", extra={"pod": pod.key})
                    await asyncio.sleep(1)

        await asyncio.gather(*(fence_some() for _ in range(_FENCES_AT_ONCE)))

    async def list_everything(self) -> dict[str, Iterable[Object]]:
        by_kind: dict[str, list[Object]] = {kind: [] for kind in SOURCES.values()}
        for source, (objects, version) in zip(SOURCES, await asyncio.gather(*map(self._list, SOURCES)), strict=True):
            by_kind[SOURCES[source]] += objects
            self._versions[source], self._keys[source] = version, set(map(key_of, objects))
        return dict(by_kind)

    async def _list(self, source: Source, query: dict[str, str] | None = None) -> tuple[list[Object], str]:
        """The objects and the list's version, which is empty if the kind is a CRD that is not there for us."""
        objects, version = list[Object](), ""
        try:
            async for page in pages(self._api, resource_path(source.api_version, source.plural), query):
                objects += filter(None, (salvage.read(source, item) for item in page.items))
                version = page.version
        except ApiError as error:
            if error.reply.status not in (403, 404) or source.built_in:
                raise
            if error.reply.status == 403 and source not in self._versions:
                log.warning("%s are not taken into account: %s", source.plural, error.reply.message)
        return objects, version

    async def _follow(self, source: Source, mirror: Mirror) -> None:
        path, version = resource_path(source.api_version, source.plural), self._versions[source]
        while True:
            try:
                version = version or await self._relist(source, mirror)
                if not version:
                    continue
                async with contextlib.aclosing(watch(self._api, path, version, seconds=240)) as changes:
                    async for events, reached in changes:
                        self._take(source, events, mirror)
                        version = reached
                        if mirror.urgent:
                            await mirror.flush()
                        elif mirror:
                            self._stirred.set()
                            if len(mirror) > _FLOOD:
                                await asyncio.sleep(_GATHER_SECONDS)
            except Expired:
                version, self._versions[source] = "", "expired"
            except ApiError as error:
                log.info("watching again: %s", error)
                version = "" if error.reply.status in (404, 504) else version  # 504: the version is from the future
                await asyncio.sleep(0.5)

    async def _relist(self, source: Source, mirror: Mirror) -> str:
        if not self._versions[source]:
            await asyncio.sleep(_CRD_POLL_SECONDS)
        objects, self._versions[source] = await self._list(source)
        kind, self._keys[source] = SOURCES[source], set(map(key_of, objects))
        mirror.replace_all(
            kind, objects, (key for other in KINDS[kind].sources if other != source for key in self._keys[other])
        )
        await mirror.flush()
        return self._versions[source]

    def _take(self, source: Source, events: list[Event], mirror: Mirror) -> None:
        kind = SOURCES[source]
        for event in events:
            obj = salvage.read(source, event.object) if event.type != "DELETED" else None
            key = key_of(obj) if obj else _key(source, event.object)
            if obj:
                mirror.put(obj)
            else:
                mirror.remove(kind, key)
            if len(KINDS[kind].sources) > 1:
                (self._keys[source].add if obj else self._keys[source].discard)(key)
            if self._touched is not None:
                self._touched.add(key)

    async def _flush_now_and_then(self, mirror: Mirror) -> None:
        while True:
            await self._stirred.wait()
            await asyncio.sleep(_LINGER_SECONDS)
            self._stirred.clear()
            await mirror.flush()

    async def _reconcile(self) -> None:
        """Compare the store with a fresh list while the watches go on. Returning mends it: a start lists everything."""
        while True:
            await asyncio.sleep(self._settings.reconcile_seconds)
            touched = self._touched = set[str]()
            try:
                listed = await asyncio.gather(*map(self._list, SOURCES))
                await asyncio.sleep(min(_WATCH_LAG_SECONDS, self._settings.reconcile_seconds))
                stored = await Replica.load(self._store)
            except ApiError:
                continue
            finally:
                self._touched = None
            truth: dict[str, dict[str, Object]] = {kind: {} for kind in SOURCES.values()}
            for kind, (objects, _) in zip(SOURCES.values(), listed, strict=True):
                truth[kind] |= {key_of(x): as_stored(x) if isinstance(x, Pod) else x for x in objects}
            drift = {
                kind: sum(
                    table.get(key) != stored.tables[kind].get(key) for key in {*table, *stored.tables[kind]} - touched
                )
                for kind, table in truth.items()
            }
            if drifted := {kind: count for kind, count in drift.items() if count}:
                log.warning("the store has drifted from the cluster; mending it", extra={"objects": drifted})
                for kind, count in drifted.items():
                    DRIFT.labels(kind).inc(count)
                return


def _key(source: Source, raw: msgspec.Raw) -> str:
    metadata = msgspec.json.decode(raw, type=Resource).metadata
    if source is _PODS:
        return metadata.uid
    return f"{metadata.namespace}/{metadata.name}" if source.namespaced else metadata.name
