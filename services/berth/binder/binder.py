"""A binder: it follows the log, and acts on the pods that fall to it among the binders that are alive."""

from __future__ import annotations

import asyncio
import contextlib
import zlib
from collections.abc import Coroutine
from typing import Any

from prometheus_client import Gauge

from berth.binder.binding import Binding
from berth.binder.claim_upkeep import ClaimUpkeep
from berth.binder.cluster_access import BinderParts
from berth.binder.conditions import Conditions
from berth.binder.health import Write, WriteHealth
from berth.binder.preemptions import Preemptions
from berth.binder.steps import BindSteps
from berth.binder.subscribers import Subscribers
from berth.binder.waiting import Waiting
from berth.cluster.events import EventQueue
from berth.cluster.port import ClusterPort
from berth.cluster.work_queue import WorkQueue
from berth.extenders.client import ExtenderClient
from berth.model.config import Config
from berth.model.objects import Object
from berth.model.pod import Pod
from berth.model.reservation import Reservation
from berth.model.resource_claims import ResourceClaim
from berth.plugins.catalogue import PRE_BIND_STEPS
from berth.plugins.registry import build_profiles
from berth.store.changes import Assumed, Refused
from berth.store.follower import LogFollower
from berth.store.leadership import LEASE_SECONDS
from berth.store.link import StoreDown
from berth.store.replica import Listener, Replica
from berth.store.store import Actor, Store

ASSUMPTIONS = Gauge("berth_assumptions", "Pods that are assumed, and whose bind is not confirmed.")
CONCURRENCY_LIMIT = Gauge("berth_concurrency_limit", "How many writes a binder may have in flight now.", ["write"])

_BEAT_SECONDS = 0.5
_DRAIN_SECONDS = 5


class Binder(Listener):
    def __init__(self, store: Store, identity: str) -> None:
        self._actor = Actor(identity, "binder")
        self._members: list[str] = []
        watched_by_plugins = [kind for step in PRE_BIND_STEPS.values() for kind in step.watches]
        self.follower = LogFollower(store, self, (Reservation, ResourceClaim, *watched_by_plugins))
        self.subscribers = Subscribers()
        self._waiting = Waiting()
        ASSUMPTIONS.set_function(lambda: len(self.follower.replica.assumptions))

    def connect(self, config: Config, cluster: ClusterPort, extender: ExtenderClient | None) -> None:
        follower = self.follower
        self._health = health = WriteHealth(follower)
        self._events = events = EventQueue(
            cluster,
            binds_flow=lambda namespace: self.binding.requests.is_flowing(namespace),
            on_reply=lambda pod, reply: health.note(Write.EVENTS, pod, reply),
        )
        parts = BinderParts(follower, self._waiting, cluster, events, health)
        steps = BindSteps(build_profiles(config, evaluating=False), parts, extender)
        self.binding = Binding(follower, cluster, steps, events, self._mine)
        self._conditions = Conditions(follower, cluster, events, health, lambda: self.binding.requests.saturated)
        self._preemptions = Preemptions(follower, cluster, events, health, self._mine)
        self._claim_upkeep = ClaimUpkeep(follower, cluster, config.scheduler_names, self._mine)
        self._queues: dict[Write, WorkQueue[Any]] = {
            Write.BINDS: self.binding.requests,
            Write.CONDITIONS: self._conditions.queue,
            Write.PREEMPTIONS: self._preemptions.queue,
            Write.EVENTS: self._events.queue,
        }

    def loops(self) -> list[Coroutine[Any, Any, None]]:
        return [
            self.binding.requests.run(),
            self.binding.settlements.run(),
            self._conditions.queue.run(),
            self._preemptions.queue.run(),
            self._claim_upkeep.queue.run(),
            self._events.run(),
            self._health.run(self._queues),
        ]

    def _mine(self, uid: str) -> bool:
        members = self._members
        return bool(members) and members[zlib.crc32(uid.encode()) % len(members)] == self._actor.holder

    async def attend(self) -> None:
        while True:
            with contextlib.suppress(StoreDown):
                self._members = await self.follower.store.attend(self._actor, LEASE_SECONDS)
                self._review()
            for write, queue in self._queues.items():
                queue.limit.replicas = max(1, len(self._members))
                CONCURRENCY_LIMIT.labels(write.value).set(queue.limit.value)
            await asyncio.sleep(_BEAT_SECONDS)

    async def leave(self) -> None:
        """Hand our share to the others at once, and finish what is on its way."""
        self._members = []
        self.binding.leaving = True
        with contextlib.suppress(StoreDown, TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await self.follower.store.attend(self._actor, 0)
                while self.binding.requests or self._events:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)

    def _review(self) -> None:
        if self.follower.current:
            self.binding.review()
            self._conditions.review()
            self._preemptions.review()
            self._claim_upkeep.review()
            for uid in self.follower.replica.refusals:
                self._offer_refused(uid)

    def _offer_refused(self, uid: str) -> None:
        if self._mine(uid):
            self._conditions.offer(uid)
            self._preemptions.offer(uid)

    def reset(self, replica: Replica) -> None:
        self.subscribers.abort()
        self._waiting.wake_all()
        self._claim_upkeep.reset()
        self._preemptions.gangs.reset()
        self._review()

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old:
            self._waiting.wake(old.uid)
        if (new and new.gang) or (old and old.gang):
            self._preemptions.gangs.member_changed(old, new)
        if new and new.node_name and not (old and old.node_name):
            self.subscribers.tell(new)
        elif new and new.uid in self.follower.replica.refusals:
            self._offer_refused(new.uid)

    def object_changed(self, old: Object | None, new: Object | None) -> None:
        if changed := new or old:
            self._waiting.wake(changed.key)
        if isinstance(changed, Reservation):
            self._preemptions.gangs.nominations_changed()
        if isinstance(new, ResourceClaim):
            self._claim_upkeep.claim_changed(new)

    def released(self, pod: Pod) -> None:
        self._waiting.wake(pod.uid)

    def assumed(self, pod: Pod, assumption: Assumed) -> None:
        self.binding.offer(pod.uid)

    def refused(self, pod: Pod, refusal: Refused) -> None:
        self._offer_refused(pod.uid)
