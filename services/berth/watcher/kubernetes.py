"""Follows a Kubernetes cluster into the store: begin or resume an epoch, then keep every feed going."""

from __future__ import annotations

import asyncio
import gc
import logging
import os
import time
from collections.abc import Iterable

from berth.cluster.client import ApiClient
from berth.cluster.epoch_lease import EpochLease, Remembered
from berth.cluster.kubernetes import Kubernetes
from berth.cluster.port import ObservedPod
from berth.cluster.replies import ApiError
from berth.cluster.server_version import read_server_version
from berth.model.kinds import KINDS
from berth.model.objects import Object
from berth.model.pod import Pod
from berth.model.versions import newer_server_warning
from berth.rpc.settings import Settings
from berth.store.leadership import first_to_end
from berth.store.store import Actor, Store
from berth.telemetry.trouble import Trouble
from berth.watcher.drift import until_drift
from berth.watcher.epochs import resume_or_begin, until_epoch_ends
from berth.watcher.feed import Compact, Timing, list_objects
from berth.watcher.fencing import keep_fencing
from berth.watcher.heartbeat import keep_beating
from berth.watcher.intake import Intake
from berth.watcher.mirror import Mirror
from berth.watcher.queued_namespaces import keep_in_lease
from berth.watcher.spans import PodSpans
from berth.watcher.statuses.keeper import StatusKeeper

log = logging.getLogger(__name__)

_PODS = KINDS["Pod"].sources[0]
_RETRY_SECONDS = 1.0
_VERSION_SECONDS = 300.0


class KubernetesWatcher:
    def __init__(
        self, api: ApiClient, store: Store, actor: Actor, settings: Settings, timing: Timing | None = None
    ) -> None:
        self._api, self._store, self._actor, self._settings = api, store, actor, settings
        self._timing = timing or Timing()
        self._lease = EpochLease(api, settings.lease_namespace, settings.cluster_name)
        self._queued_namespaces: tuple[str, ...] = ()  # as the Lease had them at the start
        self._cannot_start = Trouble(stops_scheduling=True)
        self._unfenced: dict[str, str] | None = None  # None until it is known
        self.mirror: Mirror | None = None
        self.server_version = ""

    async def run(self) -> None:
        """Returns when it should be run again, from the start."""
        try:
            while True:
                try:
                    return await self._follow()
                except ApiError as error:
                    self._cannot_start.report("api_server", str(error))
                await asyncio.sleep(_RETRY_SECONDS)
        finally:
            self._cannot_start.clear()  # a standby has no such trouble

    async def _follow(self) -> None:
        api, store, settings = self._api, self._store, self._settings
        self._intake = Intake(api, store, self._timing, lambda obj: obj)
        if self._unfenced is not None:
            gc.collect()  # the last run's copy of the cluster, before another is made
        self._unfenced = None
        try:
            spans = PodSpans.if_tracing(settings.config.scheduler_names)
            epoch = os.urandom(8).hex()
            wanted = settings.pod_conditions or bool(settings.policy)  # whose file may ask for them at any time
            self.mirror = mirror = await resume_or_begin(
                store, self._actor, self, epoch, time.time, spans, settings.config, keeps_conditions=wanted
            )
            self._unfenced = mirror.unfenced
            loops = [
                self._intake.follow(mirror),
                until_epoch_ends(mirror),
                keep_beating(store, self._intake.feeds),
                self._follow_server_version(),
                keep_fencing(mirror, self.fence),
                until_drift(api, mirror, self._intake, settings.reconcile_seconds, self._timing),
            ]
            if not settings.shadow:
                loops.append(keep_in_lease(self._lease, mirror.known, self._queued_namespaces, self._timing.discovery))
                ours = settings.config.scheduler_names
                loops.append(StatusKeeper(api, mirror, self._intake.feeds, ours, self._timing).run())
            await first_to_end(*loops)
        finally:
            self.mirror = None
            await self._intake.close()

    async def _follow_server_version(self) -> None:
        while True:
            version = await read_server_version(self._api) or self.server_version
            if version != self.server_version and (warning := newer_server_warning(version)):
                log.warning("%s", warning)
            self.server_version = version
            await asyncio.sleep(_VERSION_SECONDS)

    async def pause(self, mirror: Mirror, paused: tuple[str, ...]) -> None:
        """The store first: the stop must work even when the API server does not."""
        await mirror.set_paused(paused)
        if not self._settings.shadow:
            await self._lease.set_paused(paused)

    async def end_cleanly(self) -> None:
        """If no bind is on its way, the next start need not fence."""
        if self._unfenced != {}:
            return
        status = await self._store.status()
        if await self._store.lead(self._actor, 1) and await self._store.set_open(self._actor, status.epoch, False):
            await self._lease.set_epoch("")

    async def remembered(self) -> Remembered:
        return Remembered() if self._settings.shadow else await self._lease.read()

    async def remember(self, epoch: str) -> None:
        if not self._settings.shadow:
            await self._lease.set_epoch(epoch)

    async def bindable_pods(self) -> list[Pod]:
        listing = await list_objects(self._api, _PODS, _PODS.api_version, {"fieldSelector": "spec.nodeName="})
        ours = self._settings.config.scheduler_names
        return [pod for pod in listing.objects if isinstance(pod, Pod) and pod.scheduler_name in ours and not pod.gates]

    async def fence(self, pod: Pod) -> ObservedPod | None:
        return await Kubernetes(self._api, self._actor.holder).fence(pod)

    async def list_everything(self, compact: Compact) -> dict[str, Iterable[Object]]:
        """By kind. For a kind that is out: an Outage, and the objects that the store has."""
        # A new epoch lists again after a resumption that Redis had no memory for, and an intake lists only once.
        await self._intake.close()
        self._intake = Intake(self._api, self._store, self._timing, compact)
        if not self._settings.shadow:
            self._queued_namespaces = await self._lease.queued_namespaces()
        self._cannot_start.clear()  # from here on, each feed tells of its own trouble
        return await self._intake.first_lists(self._queued_namespaces)
